"""The verbs of a supervised job."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict

from tfrun.backends import home
from tfrun.backends.base import Job, SavedJob, StoreFolder
from tfrun.backends.kubernetes import pod_logs, supervisor_log
from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.supervised import bringing_home, job_state, outputs, pod_faults
from tfrun.backends.kubernetes.supervised.objects import JobObjects, remove_run
from tfrun.backends.kubernetes.supervised.templates import TASKS, runtime_command
from tfrun.backends.shipping import saved_job
from tfrun.core.errors import BackendError, BadInput
from tfrun.core.ledger import PENDING, RESTARTING
from tfrun.core.log import LINES, Entry, parse_entry
from tfrun.core.status import JobStatus
from tfrun.kube import pods
from tfrun.kube.client import Object
from tfrun.kube.pod_status import container_state, pod_times, seconds
from tfrun.kube.remote import run_attached
from tfrun.runtime.debug import suppress
from tfrun.runtime.net.wire import Message
from tfrun.runtime.record.documents import CODE_FILE
from tfrun.runtime.retry import Backoff
from tfrun.runtime.storage.store import Store

_CANCEL_TIMEOUT_S = 20.0
_POD_STATUS_LAG_S = 5.0
_FROM_TASKS = "the log went with the supervisor's pod. What follows is from this task's own pods, as one attempt"


class _LogGone(BackendError):
    pass


class SupervisedJob(Job):
    """It is also the supervisor_log.Source of its log."""

    holds_outputs = True

    def __init__(self, objects: JobObjects) -> None:
        self.name, self._objects, self.kube = objects.name, objects, objects.kube

    def status(self) -> JobStatus:
        self._objects.refresh()
        return job_state.current_status(self._objects)

    def entries(self, follow: bool) -> Iterator[Entry]:
        has_lines = False
        try:
            for entry in supervisor_log.entries(self, follow):
                has_lines = has_lines or entry.type == LINES
                yield entry
        except _LogGone:
            if not (found := self._started_pods()):
                raise
            yield from self._entries_of(found)
            return
        # A supervisor that has just gone leaves no verdict yet, and one that has replaced it has an empty log.
        if not (has_lines or follow) and (found := self._started_pods()):
            own = self._objects.newest_pod()
            made_at = seconds(own["metadata"]["creationTimestamp"]) if own else math.inf
            if any((pod_times(pod).started_at or math.inf) < made_at for pod in found):
                yield from self._entries_of(found)

    def _started_pods(self) -> list[Object]:
        """None of a hold, whose logs have earlier jobs' lines too."""
        task_pods = [] if self._objects.hold_id else self._objects.items("pods", TASKS)
        return [pod for pod in task_pods if {"running", "terminated"} & set(container_state(pod))]

    def _entries_of(self, task_pods: list[Object]) -> Iterator[Entry]:
        tasks = {pod["metadata"]["name"]: job_state.task_of(pod) for pod in task_pods}
        yield from (pod_logs.gap(task, _FROM_TASKS) for task in sorted(set(tasks.values())))
        logs = {name: pod_logs.PodLog(self.kube, task, name, pods.CONTAINER) for name, task in tasks.items()}
        yield from pod_logs.read(pod_logs.View(logs, set(), ""))

    def store_folder(self) -> StoreFolder | None:
        return outputs.store_folder(self._objects)

    def own_outputs(self) -> contextlib.AbstractContextManager[Store | None]:
        return outputs.own_outputs(self._objects)

    def saved(self, restore_code: bool) -> SavedJob:
        saved = saved_job(self._objects.document(), self._code, restore_code)
        saved.settings.update(self.kube.where)
        return saved

    def ask(self, request: Message) -> Message:
        return self._objects.ask(request)

    def wait(self, timeout_s: float | None) -> JobStatus:
        if not job_state.closed_status(self._objects):
            with pod_faults.reporting(self._objects):
                supervisor_log.wait(self, timeout_s)
        self._objects.refresh()
        return job_state.close_if_ended(self._objects)

    def follow(self) -> Iterator[Entry]:
        with pod_faults.reporting(self._objects):
            yield from self.entries(follow=True)

    def cancel(self, at_once: bool) -> None:
        job, failure = self._objects, ""
        for is_late in Backoff(0.5, timeout_s=_CANCEL_TIMEOUT_S):
            status = job_state.current_status(job)
            if status.ended:
                return
            pod = job.running_supervisor()
            if status.started_at and (status.unsaved_tasks or not job.about["store"]) and job.has_live_supervisor():
                # Ending it from outside would remove the pods, and with them the only copies of its outputs.
                if is_late:
                    raise BackendError(
                        f"the supervisor of {self.name}, which holds its outputs, cannot be reached. {failure}Try "
                        f"again, or stop the job and lose them: tfrun delete {self.name}"
                    )
            elif pod is None or is_late:
                job_state.cancel_unsupervised(job, status)
                return
            # This fails if the job ends meanwhile, or its supervisor is being replaced.
            try:
                if pod:
                    job.run_command(pod, "cancel", "now" if at_once else "gently")
                    return
            except BackendError as error:
                failure = f"{error} "

    def delete(self) -> None:
        job = self._objects
        if (job.about["store"] or job.hold_id) and job.running_supervisor():
            # So that the record in the store, which stays, shows an end, and held pods are free again.
            with suppress(BackendError):
                self.cancel(at_once=True)
                supervisor_log.wait(self, _CANCEL_TIMEOUT_S)
        if job.hold_id and job_state.has_hold(job) and not job_state.verdict_of(job).ended:
            remove_run(self.kube, job.hold_id)
        remove_run(self.kube, job.run_id)
        home.forget(self.name, self.kube.where, deleted_run=job.run_id)

    def set_aside(self, new_name: str, folder: StoreFolder | None) -> None:
        """Objects cannot be renamed, so the job goes on as a record on this machine."""
        try:
            home.keep_as_local(self.name, self._objects.run_id, new_name, asdict(folder) if folder else None)
        except OSError as error:
            raise home.unwritable(error) from error
        remove_run(self.kube, self._objects.run_id)
        home.forget(self.name, self.kube.where)

    def exec(self, task: str, command: list[str], stdout: Callable[[bytes], object]) -> int:
        has_left_hold = self._objects.hold_id and self.status().ended
        # The supervisor may hear of a task's start before the kubelet has reported its pod's.
        for _ in () if has_left_hold else Backoff(0.5, timeout_s=_POD_STATUS_LAG_S):
            for pod in self._objects.items("pods", TASKS, "status.phase=Running"):
                if job_state.task_of(pod) == task and "running" in container_state(pod):
                    wrapped = runtime_command(self._objects.about["python"], layout.COMMANDS, "beside_task", *command)
                    return run_attached(self.kube, pod["metadata"]["name"], pods.CONTAINER, wrapped, stdout)
        raise BadInput(f"{task} of {self.name} has no running pod. `tfrun why {self.name}` says why.")

    def bring_home(self, required: bool = False) -> bool:
        with contextlib.nullcontext() if required else suppress(BackendError):
            return bringing_home.bring_home(self._objects, self, always_record=required)
        return False

    def release(self) -> None:
        pod = self._objects.running_supervisor()
        if pod and os.path.isdir(outputs.home_copy(self._objects)):
            # The supervisor may exit before it has answered.
            with suppress(BackendError):
                self._objects.run_command(pod, "fetched")

    def supervisor_pod(self) -> Object | None:
        return self._objects.newest_pod()

    def has_ended(self) -> bool:
        return self.status().ended

    def waiting(self, logged_state: str) -> tuple[str, str] | None:
        wait = job_state.why_waiting(self._objects)[1] if logged_state in (PENDING, RESTARTING) else None
        return (wait.advice or str(wait), f"Waiting: {wait}") if wait else None

    def earlier_records(self, is_all: bool) -> Iterator[supervisor_log.Record]:
        with suppress(BackendError):
            yield from filter(None, map(parse_entry, outputs.stored_log(self._objects)))
            return
        if is_all and self.has_ended():
            raise _LogGone(f"the log of {self.name} went with its supervisor's pod. A --store keeps a copy next time.")

    def _code(self) -> bytes:
        if code := self._objects.secret().get(CODE_FILE):
            return code
        try:
            with open(os.path.join(home.job_dir(self.name), CODE_FILE), "rb") as file:
                return file.read()
        except FileNotFoundError as error:
            raise BadInput(
                f"the code of {self.name} was too large to keep in the cluster, and it was submitted from another "
                "machine. Run it again from there, or add --current-code."
            ) from error
