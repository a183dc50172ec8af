"""The verbs of a supervised job."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict

from tfrun.backends import home
from tfrun.backends.base import Job, SavedJob, StoreFolder
from tfrun.backends.kubernetes import supervisor_log
from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.supervised import bringing_home, job_state, logs, outputs
from tfrun.backends.kubernetes.supervised.objects import JobObjects, remove_run
from tfrun.backends.kubernetes.supervised.templates import TASKS, runtime_command
from tfrun.backends.shipping import saved_job
from tfrun.core.errors import BackendError, BadInput
from tfrun.core.log import Entry
from tfrun.core.status import JobStatus
from tfrun.kube import pods
from tfrun.kube.pod_status import container_state
from tfrun.kube.remote import run_attached
from tfrun.runtime.debug import suppress
from tfrun.runtime.net.wire import Message
from tfrun.runtime.record.documents import CODE_FILE
from tfrun.runtime.retry import Backoff
from tfrun.runtime.storage.store import Store

_CANCEL_TIMEOUT_S = 20.0


class SupervisedJob(Job):
    holds_outputs = True

    def __init__(self, objects: JobObjects) -> None:
        self.name, self._objects, self._kube = objects.name, objects, objects.kube

    def status(self) -> JobStatus:
        return job_state.current_status(self._refreshed())

    def entries(self, follow: bool) -> Iterator[Entry]:
        return logs.entries(self._objects, follow)

    def store_folder(self) -> StoreFolder | None:
        return outputs.store_folder(self._objects)

    def own_outputs(self) -> contextlib.AbstractContextManager[Store | None]:
        return outputs.own_outputs(self._objects)

    def saved(self, restore_code: bool) -> SavedJob:
        saved = saved_job(self._objects.document(), self._code, restore_code)
        saved.settings.update(self._kube.where)
        return saved

    def ask(self, request: Message) -> Message:
        return self._objects.ask(request)

    def wait(self, timeout_s: float | None) -> JobStatus:
        if not job_state.closed_status(self._objects):
            supervisor_log.wait(logs.LogSource(self._objects), timeout_s)
        return job_state.close_if_ended(self._refreshed())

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
                supervisor_log.wait(logs.LogSource(job), _CANCEL_TIMEOUT_S)
        if job.hold_id and job_state.has_hold(job) and not job_state.verdict_of(job).ended:
            remove_run(self._kube, job.hold_id)
        remove_run(self._kube, job.run_id)
        home.forget(self.name, self._kube.where, deleted_run=job.run_id)

    def set_aside(self, new_name: str, folder: StoreFolder | None) -> None:
        """Objects cannot be renamed, so the job goes on as a record on this machine."""
        try:
            home.keep_as_local(self.name, self._objects.run_id, new_name, asdict(folder) if folder else None)
        except OSError as error:
            raise home.unwritable(error) from error
        remove_run(self._kube, self._objects.run_id)
        home.forget(self.name, self._kube.where)

    def exec(self, task: str, command: list[str], stdout: Callable[[bytes], object]) -> int:
        has_left_hold = self._objects.hold_id and self.status().ended
        for pod in () if has_left_hold else self._objects.items("pods", TASKS, "status.phase=Running"):
            if job_state.task_of(pod) == task and "running" in container_state(pod):
                wrapped = runtime_command(self._objects.about["python"], layout.COMMANDS, "beside_task", *command)
                return run_attached(self._kube, pod["metadata"]["name"], pods.CONTAINER, wrapped, stdout)
        raise BadInput(f"{task} of {self.name} has no running pod. `tfrun why {self.name}` says why.")

    def bring_home(self, required: bool = False) -> bool:
        with contextlib.nullcontext() if required else suppress(BackendError):
            return bringing_home.bring_home(self._objects, always_record=required)
        return False

    def release(self) -> None:
        bringing_home.release(self._objects)

    def _refreshed(self) -> JobObjects:
        if not self._objects.refresh():
            raise home.no_such_job(self.name)
        return self._objects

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
