"""Telling the supervisor of the faults that show only in a pod's status, which it has no right to read."""

from __future__ import annotations

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator

from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.supervised.job_state import task_of
from tfrun.backends.kubernetes.supervised.objects import JobObjects
from tfrun.backends.kubernetes.supervised.templates import TASKS
from tfrun.core.errors import TfrunError
from tfrun.core.serialization import to_plain
from tfrun.kube import pod_status
from tfrun.kube.client import Object
from tfrun.runtime.debug import suppress
from tfrun.runtime.retry import Backoff

# The longest is less than the 10 s that Kubernetes waits before it replaces a pod.
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 2.0, 8.0
_MOST_PODS = 200


@contextlib.contextmanager
def reporting(job: JobObjects) -> Iterator[None]:
    """Report them in the background meanwhile. It may end the job, so it is not for verbs that only read."""
    done = threading.Event()

    def report() -> None:
        told: list[Object] = []
        pauses = Backoff(_FIRST_PAUSE_S, _LONGEST_PAUSE_S)
        while not done.wait(pauses.next_pause_s()):
            with suppress(TfrunError):
                faults = faults_in(
                    job.items("pods", TASKS, "status.phase!=Running,status.phase!=Succeeded", _MOST_PODS)
                )
                if faults and faults != told:
                    job.ask({"type": layout.POD_FAULTS_REQUEST, "faults": faults})
                    told = faults

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def faults_in(pods: list[Object]) -> list[Object]:
    """For each task that has had any, their `count`, the `last`, and whether that `is_init`."""
    counts: Counter[str] = Counter()
    latest: dict[str, Object] = {}
    for pod in sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"]):
        task = task_of(pod)
        count, failure = pod_status.init_relapses(pod, task, 1)
        if is_ended := pod["status"].get("reason") in pod_status.LIMIT_REASONS:
            count, failure = 1, pod_status.broken_limit(pod, task, 1, pod_status.changed_at(pod))
        if failure:
            counts[task] += count
            latest[task] = {"last": to_plain(failure), "is_init": not is_ended}
    return [{"count": counts[task], **last} for task, last in latest.items()]
