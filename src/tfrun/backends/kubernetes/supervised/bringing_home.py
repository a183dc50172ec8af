"""Copying what an ended job's supervisor holds into TFRUN_HOME, so that its pod can go."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import asdict

from tfrun.backends import home
from tfrun.backends.copying import copy_outputs, store_errors
from tfrun.backends.kubernetes.supervised import job_state, outputs
from tfrun.backends.kubernetes.supervised.objects import JobObjects
from tfrun.backends.kubernetes.supervisor_log import Source, log_records
from tfrun.config.backends import KUBERNETES
from tfrun.core.errors import BackendError
from tfrun.core.status import JobStatus
from tfrun.runtime.debug import suppress
from tfrun.runtime.files import list_files
from tfrun.runtime.record.documents import STATUS_FILE, write_document
from tfrun.runtime.record.recorder import FolderRecorder


def bring_home(job: JobObjects, log: Source, always_record: bool) -> bool:
    """Return whether outputs of the job are now here. Raises BackendError."""
    status = job_state.close_if_ended(job)
    if not status.ended:
        return False
    is_here = os.path.isdir(outputs.home_copy(job))
    pod = None if is_here else outputs.holding_pod(job, status)
    if not (pod or is_here or always_record):
        return False
    if home.readable_document(job.name).get("where") != job.kube.where:
        home.remember(job.name, KUBERNETES, job.kube.where, os.getcwd())
    if home.readable_document(job.name).get("backend") != KUBERNETES:
        raise BackendError(f"the outputs of {job.name} cannot be kept in {home.job_dir(job.name)}, which is in use.")
    try:
        if not os.path.isdir(outputs.home_copy(job, home.BROUGHT_RECORD)):
            _copy_record(job, log, status)
        if pod:
            with _whole(outputs.home_copy(job)) as folder, store_errors(), outputs.open_in_pod(job, pod) as held:
                copy_outputs([held], folder, is_running=False)
                # The pod's copy is about to go.
                for name in list_files(folder):
                    with open(os.path.join(folder, name), "rb") as file:
                        os.fsync(file.fileno())
    except OSError as error:
        raise home.unwritable(error) from error
    return bool(pod or is_here)


def _copy_record(job: JobObjects, log: Source, status: JobStatus) -> None:
    """Copy its log and status, so that the verbs still work after the cluster has removed the job."""
    with _whole(outputs.home_copy(job, home.BROUGHT_RECORD)) as folder:
        recorder = FolderRecorder(folder)
        with contextlib.closing(recorder), suppress(BackendError):
            for record in log_records(log, follow=False):
                if record and record["type"] != "status":
                    recorder.append(record)
        if stored := outputs.store_folder(job):
            write_document(os.path.join(folder, home.BROUGHT_STORE), {"folder": asdict(stored)}, sync=True)
        write_document(os.path.join(folder, STATUS_FILE), status.to_record(), sync=True)


@contextlib.contextmanager
def _whole(path: str) -> Iterator[str]:
    """A folder that takes its name only once it has been filled."""
    folder = home.new_dir(home.RESUMING)
    try:
        yield folder
        if not os.path.isdir(path):
            os.rename(folder, path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
