"""Where a supervised job's files are: in its supervisor's pod, on a claim, or in S3."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from tfrun.backends import home
from tfrun.backends.base import OutputsGone, StoreFolder
from tfrun.backends.copying import store_errors
from tfrun.backends.kubernetes import pod_stores
from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.supervised import job_state, store_folders
from tfrun.backends.kubernetes.supervised.objects import JobObjects
from tfrun.core.errors import BackendError
from tfrun.core.status import JobStatus
from tfrun.core.units import format_duration
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.storage.store import Store
from tfrun.runtime.storage.stored_record import StoredLog


def store_folder(job: JobObjects) -> StoreFolder | None:
    if job.about["store"] is None:
        return None
    # A supervisor whose job has ended is about to exit.
    pod = job.running_supervisor() if "claim" in job.about["store"] else None
    return store_folders.folder_of(job, pod if pod and not job_state.current_status(job).ended else None)


@contextlib.contextmanager
def own_outputs(job: JobObjects) -> Iterator[Store | None]:
    if os.path.isdir(home_copy(job)):
        yield FolderStore(home_copy(job))
        return
    status = job_state.current_status(job)
    pod = holding_pod(job, status)
    if pod:
        with open_in_pod(job, pod) as store:
            yield store
    elif job.about["store"] and status.ended and job_state.verdict_of(job).held_bytes:
        raise OutputsGone(
            f"the last outputs of {job.name} could not be stored, and its supervisor's pod no longer holds them. "
            f"The earlier ones are in {job.about['store']['url']}, which --resume takes."
        )
    elif job.about["store"] or (status.ended and status.outputs is None):
        yield None
    elif not status.ended:
        raise BackendError(f"the supervisor of {job.name}, which holds its outputs, is not running. Try again soon.")
    elif status.outputs_lost:
        raise OutputsGone(f"the outputs of {job.name} went with its supervisor's pod. A --store keeps them next time.")
    else:
        expiry = "" if job.about["keep_s"] is None else f", or for {format_duration(job.about['keep_s'])} (--keep)"
        raise OutputsGone(
            f"the outputs of {job.name} are no longer held. With no --store they stay until `fetch` or a followed run "
            f"copies them to its own machine{expiry}."
        )


def holding_pod(job: JobObjects, status: JobStatus) -> str | None:
    """The supervisor's pod, if that holds outputs now."""
    if not status.ended:
        return job.running_supervisor() if status.unsaved_tasks or not job.about["store"] else None
    if job.about["store"] and not status.held_bytes:
        return None
    return None if status.outputs is None else job_state.original_supervisor(job, status)


def open_in_pod(
    job: JobObjects, pod: str, folder: str = layout.OUTPUTS_DIR
) -> contextlib.AbstractContextManager[Store]:
    return pod_stores.open_folder(job.kube, pod, job.about["python"], folder, f"the pod {pod}")


def home_copy(job: JobObjects, kind: str = home.BROUGHT_OUTPUTS) -> str:
    return os.path.join(home.job_dir(job.name), kind + job.run_id)


def stored_log(job: JobObjects) -> Iterator[bytes]:
    """The lines of the fullest copy of the log. Raises BackendError if there is none."""
    with store_errors(), _open_record(job) as record:
        lines = StoredLog(record).lines()
        first = next(lines, None)
        if first is None:
            raise BackendError(f"there is no log of {job.name} in {record.url}.")
        yield first
        yield from lines


def _open_record(job: JobObjects) -> contextlib.AbstractContextManager[Store]:
    if folder := store_folder(job):
        return store_folders.open_record(folder)
    if os.path.isdir(home_copy(job, home.BROUGHT_RECORD)):
        return contextlib.nullcontext(FolderStore(home_copy(job, home.BROUGHT_RECORD)))
    pod = job.running_supervisor()
    if pod is None:
        raise BackendError(f"{job.name} has no store, and its supervisor has exited.")
    return open_in_pod(job, pod, layout.RECORD_DIR)
