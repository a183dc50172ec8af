"""A supervised job's objects in the cluster, and the commands that are run in its pods."""

from __future__ import annotations

import base64
import json
import time
from collections.abc import Iterable
from typing import TypedDict, cast

from tfrun.backends import home
from tfrun.backends.base import Tell
from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.storage import Place
from tfrun.backends.kubernetes.supervised.templates import SUPERVISOR, TASKS, runtime_command, supervisor_name
from tfrun.core.errors import BackendError
from tfrun.core.units import format_duration
from tfrun.kube import marks, pods, waiting
from tfrun.kube.client import Kube, Object, unless_status
from tfrun.kube.pod_status import container_state
from tfrun.kube.remote import run_in_pod
from tfrun.runtime.net.wire import Message
from tfrun.runtime.record.documents import JOB_FILE, parse_document
from tfrun.runtime.record.job_document import JOB_FORMAT, upgraded
from tfrun.runtime.retry import Backoff

# A pod that starts well does so within this, and is not asked why it has not.
_USUAL_START_S = 3.0
_REMOVAL_S = 60.0


class Listing(TypedDict, total=False):
    """The fields of JobStatus by which jobs are chosen from a list. They are needed before a supervisor runs."""

    project: str
    labels: dict[str, str]
    sweep: str
    best: str
    params: dict[str, str]
    lane: int


class _OptionalAbout(TypedDict, total=False):
    listing: Listing
    # The id of the hold whose pods run its tasks.
    hold: str


class About(_OptionalAbout):
    """What the verbs need without the Secret, which not everyone may read. See PodDocument for most keys."""

    run_id: str
    created_at: float
    store: Place | None
    outputs: str
    keep_s: float | None
    # The `--python` that was named.
    python: str | None
    # Each role's count.
    roles: dict[str, int]


class JobObjects:
    def __init__(self, kube: Kube, owner: Object) -> None:
        self.kube, self.owner = kube, owner
        self.name: str = owner["metadata"]["labels"][marks.JOB_LABEL]
        self.owner_name: str = owner["metadata"]["name"]
        # In format 1 the supervisor's Job has the job's own name, and no Job shows the verdict.
        self.is_format_1 = self.name == self.owner_name
        self.about = cast(About, marks.read_about(owner))
        self.run_id, self.hold_id = self.about["run_id"], self.about.get("hold")

    @classmethod
    def find(cls, kube: Kube, name: str) -> JobObjects | None:
        for owner in filter(None, (kube.get("jobs", each) for each in (supervisor_name(name), name))):
            labels = owner["metadata"].get("labels", {})
            if (labels.get(marks.JOB_LABEL), labels.get(marks.PART_LABEL)) == (name, SUPERVISOR):
                return cls(kube, owner)
        return None

    @classmethod
    def all(cls, kube: Kube) -> list[JobObjects]:
        return [cls(kube, owner) for owner in kube.items("jobs", f"{marks.PART_LABEL}={SUPERVISOR}")]

    def refresh(self) -> None:
        """Read the supervisor's Job again. Raises NoSuchJob if it has gone."""
        owner = self.kube.get("jobs", self.owner_name)
        if owner is None or owner["metadata"]["uid"] != self.owner["metadata"]["uid"]:
            raise home.no_such_job(self.name)
        self.owner = owner

    def items(self, resource: str, part: str, fields: str = "", most: int | None = None) -> list[Object]:
        """List one part's objects. A held job's TASKS are the hold's, and may run another job once it has ended."""
        run_id = self.hold_id if self.hold_id and part == TASKS else self.run_id
        return self.kube.items(resource, marks.selector(run_id, part), fields, most)

    def newest_pod(self) -> Object | None:
        return _newest(self.items("pods", SUPERVISOR))

    def running_supervisor(self) -> str | None:
        pod = self.newest_pod()
        return pod["metadata"]["name"] if pod and "running" in container_state(pod) else None

    def has_live_supervisor(self) -> bool:
        """Whether its pod is running, though its container may be between two starts."""
        return bool((self.newest_pod() or {}).get("status", {}).get("phase") == "Running")

    def secret(self) -> dict[str, bytes]:
        secret = next(iter(self.items("secrets", SUPERVISOR)), None)
        if secret is None:
            raise BackendError(f"the Secret of {self.name} has been deleted, and its settings with it.")
        return {key: base64.b64decode(value) for key, value in secret["data"].items()}

    def document(self) -> layout.PodDocument:
        content = parse_document(self.secret()[JOB_FILE], f"the Secret of {self.name}", JOB_FORMAT)
        return cast(layout.PodDocument, upgraded(content))

    def ask(self, request: Message) -> Message:
        pod = self.running_supervisor()
        if pod is None:
            raise BackendError(f"the supervisor of {self.name} is not running. `tfrun why {self.name}` says why.")
        data = json.dumps(request).encode()
        return dict(json.loads(self.run_command(pod, "ask", str(len(data)), stdin=[data])))

    def run_command(self, pod: str, *arguments: str, stdin: Iterable[bytes] | None = None) -> bytes:
        command = runtime_command(self.about["python"], layout.COMMANDS, *arguments)
        return run_in_pod(self.kube, pod, pods.CONTAINER, command, stdin)


def end_of(job: Object) -> Object:
    """The condition by which a Job has ended. Empty before that."""
    conditions = job.get("status", {}).get("conditions", ())
    return next(
        (each for each in conditions if each["type"] in ("Complete", "Failed") and each["status"] == "True"), {}
    )


def await_running(kube: Kube, name: str, run_id: str, part: str, timeout_s: float, tell: Tell) -> str:
    """Return the name of a part's pod once it has started. Raises BackendError if it will not."""
    started, told, pause_s = time.monotonic(), "", 0.1
    while True:
        pod, waited_s = _newest(kube.items("pods", marks.selector(run_id, part))), time.monotonic() - started
        state = container_state(pod)
        is_up = pod and "running" in state and (part != SUPERVISOR or _has_started(kube, pod))
        if pod and (is_up or state.get("terminated", {}).get("exitCode") == 0):
            return str(pod["metadata"]["name"])
        wait = None
        if waited_s > _USUAL_START_S or (state and state.get("waiting", {}).get("reason") != "ContainerCreating"):
            job, pause_s = next(iter(kube.items("jobs", marks.selector(run_id, part))), None), 0.5
            if job is None:
                raise BackendError(f"{name} was deleted while it was starting.")
            wait = waiting.pod_wait(kube, pod) if pod else waiting.job_wait(kube, job)
        if wait and wait.hopeless:
            raise BackendError(f"{name} cannot start: {wait}")
        if waited_s > timeout_s:
            raise BackendError(
                f"the {part}'s pod did not start in {format_duration(timeout_s)}: {wait or 'no reason given.'}"
            )
        if wait and (wait.advice or str(wait)) != told:
            told = wait.advice or str(wait)
            tell(f"Waiting for the {part}'s pod: {wait}")
        time.sleep(pause_s)


def _has_started(kube: Kube, pod: Object) -> bool:
    """A container shows as running for a moment even if it has no Python. A supervisor starts with a header."""
    with unless_status(400, 404, 500):
        lines = kube.log_lines(pod["metadata"]["name"], pods.CONTAINER, limitBytes=4096)
        return any(line.startswith(b'{"type":"header"') for line in lines)
    return False


def _newest(found: list[Object]) -> Object | None:
    staying = [pod for pod in found if not pod["metadata"].get("deletionTimestamp")]
    return max(staying, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)


def remove_run(kube: Kube, run_id: str) -> None:
    """Delete every object, and wait until the pods are gone, so that the name can be used again at once."""
    labels = marks.selector(run_id)
    # First, because deleting a Job gives its pods their whole grace period, which cannot be cut short after that.
    kube.delete("pods", labels=labels, grace_s=1)
    for resource in ("jobs", "secrets"):
        kube.delete(resource, labels=labels)
    for service in kube.items("services", labels):
        kube.delete("services", service["metadata"]["name"])
    for _ in Backoff(0.3, timeout_s=_REMOVAL_S):
        if not kube.items("pods", labels, most=1):
            return
        # Repeated, because a Job's controller may be creating a pod just as the Job goes.
        kube.delete("pods", labels=labels, grace_s=1)
