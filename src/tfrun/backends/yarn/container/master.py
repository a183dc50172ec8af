"""The ApplicationMaster's process. It runs one job, or in a hold one after another."""

from __future__ import annotations

import os
import socket
import tempfile
import time
from typing import Any

from tfrun.backends.yarn.container import layout
from tfrun.backends.yarn.container.application import Application
from tfrun.backends.yarn.container.hadoop_store import HadoopStore
from tfrun.backends.yarn.container.managers import News
from tfrun.backends.yarn.container.supervising import Run
from tfrun.core.errors import TfrunError
from tfrun.core.ledger import CANCELLED, FAILED, SUCCEEDED
from tfrun.core.status import JobStatus
from tfrun.runtime.debug import complain
from tfrun.runtime.net import threaded_server
from tfrun.runtime.record import documents
from tfrun.runtime.record.job_document import JOB_FORMAT, upgraded
from tfrun.runtime.retry import Backoff
from tfrun.runtime.storage.store import StoreError
from tfrun.runtime.storage.stored_record import read_document
from tfrun.runtime.supervisor.listener import raise_file_limit

_FINAL_STATUSES = {SUCCEEDED: "SUCCEEDED", FAILED: "FAILED", CANCELLED: "KILLED"}
_POLL_S = 0.1


class _Hold:
    def __init__(self, application: Application, first: layout.YarnDocument) -> None:
        assert first["hold"] and first["held"]
        self._application, self._seconds = application, first["hold"]["seconds"]
        self._folder = HadoopStore(application.files, layout.hold_folder(first["staging"], first["held"]["id"]))

    def run(self, listener: socket.socket, survivors: list[str]) -> JobStatus | None:
        """A job whose end cannot be recorded ends the hold, and its status is returned, for YARN to keep."""
        application, unrecorded = self._application, None
        containers: dict[str, Any] | None = None
        if self._folder.read(layout.TAKEN_FILE) is None:
            # The last ApplicationMaster was lost between two jobs.
            application.give_back(News([], [], survivors))
            application.start()
            survivors, containers = [], {}
        while taker := self._await_taker():
            if job := self._await_submission(taker):
                run, self._seconds = Run(application, job), taker["seconds"]
                with listener:
                    status = run.run(listener, survivors, containers)
                if run.is_unrecorded:
                    unrecorded = status
                    break
                listener, survivors, containers = threaded_server.listen(application.host), [], run.containers
                if containers is None:
                    break
            application.start()
            self._folder.write(layout.IDLE_FILE, documents.encode_document({"seconds": self._seconds}))
            self._folder.remove([layout.TAKEN_FILE])
        application.files.remove(self._folder.url)
        return unrecorded

    def _await_taker(self) -> layout.Taker | None:
        """None once the hold has ended."""
        for is_last in Backoff(_POLL_S, timeout_s=self._seconds):
            names = self._application.files.names(self._folder.url)
            # Claimed, so that a client which comes just now either has the hold or knows that it has not.
            if is_last or layout.TAKEN_FILE in names or layout.RELEASED_FILE in names or not names:
                claimed = self._folder.read(layout.TAKEN_FILE) or self._folder.claim(layout.TAKEN_FILE, layout.CLOSED)
                return layout.read_taker(claimed)
        return None

    def _await_submission(self, taker: layout.Taker) -> layout.YarnDocument | None:
        staging, deadline = (
            HadoopStore(self._application.files, taker["staging"]),
            time.monotonic() + layout.SUBMITTING_S,
        )
        while staging.read(layout.SUBMITTED_FILE) != taker["run_id"].encode():
            if time.monotonic() > deadline or not self._folder.read(layout.TAKEN_FILE):
                return None
            time.sleep(_POLL_S / 2)
        document = read_document(staging, documents.JOB_FILE, JOB_FORMAT)
        return upgraded(document) if document else None


def _run(job: layout.YarnDocument) -> None:
    application = Application(job)
    listener = threaded_server.listen(application.host)
    survivors = application.managers.register(application.host, listener.getsockname()[1])
    status = (_Hold if job["held"] else Run)(application, job).run(listener, survivors)
    if status is None:
        application.end(_FINAL_STATUSES[SUCCEEDED], "The tfrun hold has ended.")
    else:
        application.end(_FINAL_STATUSES[status.state], layout.verdict_prefix(status.state) + status.detail)


def main(arguments: list[str]) -> int:
    # A node's /tmp is often small, and YARN does not clear it.
    tempfile.tempdir = os.path.abspath(layout.WORK_DIR)
    os.makedirs(layout.WORK_DIR, 0o700, exist_ok=True)
    raise_file_limit()
    try:
        _run(layout.read_job())
    except (TfrunError, StoreError) as error:
        # YARN quotes the end of stderr in the application's diagnostics.
        complain(str(error))
        return 1
    return 0
