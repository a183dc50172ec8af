"""Where a supervised job's log is."""

from __future__ import annotations

from collections.abc import Iterator

from tfrun.backends import home
from tfrun.backends.kubernetes import pod_logs, supervisor_log
from tfrun.backends.kubernetes.supervised import job_state, outputs
from tfrun.backends.kubernetes.supervised.objects import JobObjects
from tfrun.backends.kubernetes.supervised.templates import TASKS
from tfrun.backends.kubernetes.supervisor_log import Record
from tfrun.core.errors import BackendError
from tfrun.core.ledger import PENDING, RESTARTING
from tfrun.core.log import Entry, parse_entry
from tfrun.kube import pods
from tfrun.kube.pod_status import container_state
from tfrun.runtime.debug import suppress

_FROM_TASKS = "the log went with the supervisor's pod. What follows is from this task's own pods, as one attempt"


class _LogGone(BackendError):
    pass


def entries(job: JobObjects, follow: bool) -> Iterator[Entry]:
    try:
        yield from supervisor_log.entries(LogSource(job), follow)
    except _LogGone:
        found = [pod for pod in job.items("pods", TASKS) if {"running", "terminated"} & set(container_state(pod))]
        if job.hold_id or not found:
            raise
        tasks = {pod["metadata"]["name"]: job_state.task_of(pod) for pod in found}
        yield from (pod_logs.gap(task, _FROM_TASKS) for task in sorted(set(tasks.values())))
        logs = {name: pod_logs.PodLog(job.kube, task, name, pods.CONTAINER) for name, task in tasks.items()}
        yield from pod_logs.read(pod_logs.View(logs, set(), ""))


class LogSource:
    """A supervisor_log.Source."""

    def __init__(self, job: JobObjects) -> None:
        self._job, self.kube, self.supervisor_pod = job, job.kube, job.newest_pod

    def has_ended(self) -> bool:
        if not self._job.refresh():
            raise home.no_such_job(self._job.name)
        return job_state.current_status(self._job).ended

    def waiting(self, logged_state: str) -> tuple[str, str] | None:
        wait = job_state.why_waiting(self._job)[1] if logged_state in (PENDING, RESTARTING) else None
        return (wait.advice or str(wait), f"Waiting: {wait}") if wait else None

    def earlier_records(self, is_all: bool) -> Iterator[Record]:
        with suppress(BackendError):
            yield from filter(None, map(parse_entry, outputs.stored_log(self._job)))
            return
        if is_all and self.has_ended():
            raise _LogGone(
                f"the log of {self._job.name} went with its supervisor's pod. A --store keeps a copy next time."
            )
