"""The Job that has the job's own name. Its condition is the verdict, and outlives every pod."""

from __future__ import annotations

import re

from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.supervised.objects import JobObjects, end_of
from tfrun.backends.kubernetes.supervised.templates import VERDICT
from tfrun.core.errors import BackendError
from tfrun.core.ledger import FINAL_STATES, SUCCEEDED
from tfrun.core.lost_supervisor import Gone
from tfrun.core.status import JobStatus
from tfrun.kube import marks, pods, waiting
from tfrun.kube.client import Object
from tfrun.kube.pod_status import container_state, has_ended, seconds
from tfrun.runtime.debug import suppress
from tfrun.runtime.retry import Backoff

_STATES = {code: state for state, code in layout.VERDICT_CODES.items() if state in FINAL_STATES}


def spec_fields() -> Object:
    """Fail the Job on a verdict's exit code. After any other exit, as in an eviction, the pod is replaced."""
    codes = sorted(filter(None, layout.VERDICT_CODES.values()))
    rule = {"action": "FailJob", "onExitCodes": {"containerName": pods.CONTAINER, "operator": "In", "values": codes}}
    # Indexed, since only then can `show` lower its completions.
    return {"completionMode": "Indexed", "podFailurePolicy": {"rules": [rule]}, "podReplacementPolicy": "Failed"}


def read(job: JobObjects) -> JobStatus | Gone | None:
    """The final status while its pod is there, and then the state alone. None before the end."""
    end = end_of(_find(job) or {})
    code = re.search(r"exit code (\d+)", end.get("message", ""))
    state = SUCCEEDED if end.get("type") == "Complete" else _STATES.get(int(code[1])) if code else None
    if state is None:
        return None
    messages = (container_state(pod).get("terminated", {}).get("message") for pod in job.items("pods", VERDICT))
    gone = Gone("its record went with its pods", seconds(end["lastTransitionTime"]), ended_as=state)
    return next(filter(None, map(marks.read_final, messages)), gone)


def show(job: JobObjects, state: str, timeout_s: float) -> None:
    """End the Job as `state`, unless its pod does so in time. That may have no node, or no supervisor to ask."""
    if job.is_format_1:
        return
    for _ in Backoff(0.2, timeout_s=timeout_s):
        found = job.items("pods", VERDICT)
        if any(container_state(pod).get("terminated", {}).get("exitCode") in _STATES for pod in found):
            return
        staying = [pod for pod in found if not pod["metadata"].get("deletionTimestamp") and not has_ended(pod)]
        if not staying or waiting.wait_in_status(staying[0]):
            break
    own = _find(job)
    if own and not end_of(own):
        # `edit` may not write a status, so the Job controller is led to it.
        spec = {"completions": 0, "parallelism": 0} if state == SUCCEEDED else {"activeDeadlineSeconds": 1}
        job.kube.patch("jobs", job.name, {"spec": spec})
        # No Job ends while it has a pod on a dead node.
        job.kube.delete("pods", labels=marks.selector(job.run_id, VERDICT), grace_s=0)
        with suppress(BackendError):
            job.ask({"type": layout.VERDICT_SHOWN_REQUEST})


def _find(job: JobObjects) -> Object | None:
    return None if job.is_format_1 else next(iter(job.items("jobs", VERDICT)), None)
