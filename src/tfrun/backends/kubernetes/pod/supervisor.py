"""The supervisor in a pod. It has no rights in the cluster: the Job controller brings and replaces its agents."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.pod.keeping import JobStore, PodRecorder
from tfrun.core.job import JobSpec
from tfrun.core.ledger import Ledger
from tfrun.core.status import JobStatus
from tfrun.core.units import format_duration
from tfrun.runtime import files, record
from tfrun.runtime.farewell import farewell
from tfrun.runtime.loop import Loop
from tfrun.runtime.stores import ServedFolder, StoreError
from tfrun.runtime.supervisor import Supervisor
from tfrun.runtime.wire import Message

_UPLOAD_INTERVAL_S = 5.0
_CLAIM_PATIENCE_S = 30.0
# Pods that were still starting when the job ended get this long to call in and be released.
_STRAGGLERS_S = 60.0


class JobController:
    """The Platform. Kubernetes replaces pods unasked, and cannot be asked about them from here."""

    def attach(self, supervisor: Supervisor) -> None:
        pass

    def provide(self, task: str, last_address: str) -> None:
        pass

    def check(self, task: str) -> None:
        pass

    def remove(self, task: str) -> None:
        pass

    def close(self) -> None:
        pass


class _HoldingRecorder(PodRecorder):
    """Adds to the final status how long the outputs will be held."""

    keep_s: float | None = None
    holding = False

    def save_status(self, status: JobStatus) -> None:
        super().save_status(self.completed(status) if status.ended else status)

    def completed(self, status: JobStatus) -> JobStatus:
        self.holding = bool(self.keep_s and files.list_files(layout.OUTPUTS_DIR))
        if not self.holding:
            return status
        held = f"Its outputs are held until they are fetched, for at most {format_duration(self.keep_s or 0)}."
        return replace(status, note=f"{status.note} {held}".strip())


class PodSupervisor:
    def __init__(self, job: Mapping[str, Any]) -> None:
        self._job, spec = job, JobSpec.from_plain(job["spec"])
        self._store = JobStore(job) if job["store"] else None
        self._refusal = ""
        stored = self._claim_store()
        own = record.read_document(f"{layout.RECORD_DIR}/{record.LEDGER_FILE}")
        ledger = Ledger.from_plain(own) if own else stored
        record_id = os.urandom(4).hex()
        self._recorder = _HoldingRecorder(
            record_id, self._store.folder if self._store else None, taking_over=ledger is not None
        )
        self._recorder.keep_s = None if job["store"] else job["keep_s"]
        self._loop = Loop()
        self._supervisor = Supervisor(
            spec,
            ledger or Ledger.new(spec, job["created_at"]),
            loop=self._loop,
            listener=_listener(),
            secret=job["secret"],
            platform=JobController(),
            recorder=self._recorder,
            backend="kubernetes",
            outputs=job["outputs"],
            cut_off_s=job["cut_off_s"],
            record_id=record_id,
        )
        for folder in filter(None, (self._store and self._store.folder, layout.RECORD_DIR)):
            if last := record.read_document(f"{folder}/{record.STATUS_FILE}"):
                self._supervisor.inspector.carry_on(JobStatus.from_plain(last))
        self._uploading = threading.Lock()
        self._fetched = False
        self._final: JobStatus | None = None

    def run(self) -> int:
        supervisor = self._supervisor
        outputs = ServedFolder(layout.OUTPUTS_DIR, self._job["max_output_bytes"], self._warn_full)
        supervisor.requests[layout.OUTPUTS_REQUEST] = outputs.answer
        supervisor.requests[layout.ARCHIVES_REQUEST] = ServedFolder(layout.ARCHIVES_DIR).answer
        supervisor.requests[layout.SUPPLIED_REQUEST] = self._supplied
        supervisor.requests[layout.FETCHED_REQUEST] = self._note_fetched
        self._loop.on_signal(signal.SIGTERM, self._evicted)
        if self._store and not self._store.folder:
            self._loop.every(_UPLOAD_INTERVAL_S, lambda: self._loop.in_thread(self._upload, lambda error: None))
        if self._refusal:
            supervisor.cannot_start(next(iter(supervisor.seats)), layout.STORE_REFUSED + self._refusal)
        self._final = self._recorder.completed(supervisor.run())
        layout.leave_last_words(farewell(self._final))
        self._upload(wait=True)
        self._stay()
        # Even for a failed job: any other code would have the kubelet start this container again.
        return 0

    def _claim_store(self) -> Ledger | None:
        deadline = time.monotonic() + _CLAIM_PATIENCE_S
        while self._store:
            try:
                return self._store.claim()
            except StoreError as error:
                if error.lasting or time.monotonic() > deadline:
                    self._store, self._refusal = None, str(error)
        return None

    def _upload(self, wait: bool = False) -> None:
        if self._store and self._uploading.acquire(blocking=wait):
            try:
                self._store.upload_record()
            except StoreError as error:
                print(f"tfrun: the record could not be copied to the store: {error}", file=sys.stderr, flush=True)
            finally:
                self._uploading.release()

    def _stay(self) -> None:
        """Serve on while outputs wait to be fetched, or pods may still call in."""
        ended_at = self._supervisor.ledger.ended_at or 0.0

        def check() -> None:
            since_s = time.time() - ended_at
            holds = self._recorder.holding and not self._fetched and since_s < self._job["keep_s"]
            awaited = any(seat.taken or not seat.placement for seat in self._supervisor.seats.values())
            if holds or (awaited and since_s < _STRAGGLERS_S):
                self._loop.later(0.25, check)
            else:
                self._loop.stop()

        self._loop.later(0, check)
        self._loop.run()

    def _supplied(self, _: Message) -> Message:
        waits = self._job["resumes"] and self._supervisor.ledger.started_at is None
        return {
            "type": "done",
            "missing": "the outputs to resume from" * (waits and not os.path.isdir(layout.RESUME_DIR)),
        }

    def _note_fetched(self, _: Message) -> Message:
        self._fetched = self._supervisor.ledger.ended_at is not None
        return {"type": "done"}

    def _warn_full(self, reason: str) -> None:
        self._supervisor.say(f"Outputs are no longer being saved: {reason}.")

    def _evicted(self) -> None:
        # At once, and without a word to the agents: they keep their tasks running for the next supervisor.
        self._upload()
        os._exit(0 if self._final else 128 + signal.SIGTERM)


def _listener() -> socket.socket:
    address = ("", layout.SUPERVISOR_PORT)
    if socket.has_dualstack_ipv6():
        return socket.create_server(address, family=socket.AF_INET6, dualstack_ipv6=True, backlog=socket.SOMAXCONN)
    return socket.create_server(address, backlog=socket.SOMAXCONN)


def main(arguments: list[str]) -> int:
    os.umask(0o002)
    # Each agent takes up to three descriptors.
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return PodSupervisor(layout.read_job()).run()
