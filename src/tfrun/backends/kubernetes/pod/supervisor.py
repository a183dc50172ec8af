"""The supervisor in a pod. It has no rights in the cluster: the Job controller brings and replaces its agents."""

from __future__ import annotations

import math
import os
import signal
import socket
import threading
import time
from dataclasses import replace
from typing import Any

from tfrun.backends.kubernetes.pod import layout
from tfrun.backends.kubernetes.pod.recorder import PodRecorder
from tfrun.backends.kubernetes.pod.reported_faults import fatal_fault
from tfrun.core.log import LINES
from tfrun.core.status import JobStatus
from tfrun.runtime.debug import complain, suppress
from tfrun.runtime.net import threaded_server
from tfrun.runtime.net.encryption import Credentials
from tfrun.runtime.net.loop import Loop
from tfrun.runtime.net.wire import Call, Message
from tfrun.runtime.processes import TERMINATED_CODE
from tfrun.runtime.record import documents
from tfrun.runtime.record.status_codec import encode_status
from tfrun.runtime.retry import Backoff
from tfrun.runtime.storage import ownership, served
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.storage.quota import QuotaFolder
from tfrun.runtime.storage.store import Store, StoreError
from tfrun.runtime.storage.stored_record import RecordUpload, read_document
from tfrun.runtime.supervisor.inspector import Reply
from tfrun.runtime.supervisor.listener import raise_file_limit
from tfrun.runtime.supervisor.platform import Platform
from tfrun.runtime.supervisor.supervisor import Supervisor

_UPLOAD_INTERVAL_S = 5.0
_CLAIM_TIMEOUT_S = 30.0
_STALLED_UPLOAD_S = 5.0
_KNOCK_TIMEOUT_S = 0.5
# Pods that were still starting when the job ended get this long to call in and be released.
_STRAGGLERS_S = 60.0
# The pod that shows the verdict may be waiting ten minutes to be replaced.
_VERDICT_POD_S = 900.0


class PodSupervisor:
    def __init__(self, job: layout.PodDocument) -> None:
        self._job, self._loop, record_id = job, Loop(), os.urandom(4).hex()
        self._store: Store | None = None
        self._refusal = ""
        stored = self._claim_store() if job["store"] else {}

        def read_earlier(name: str) -> dict[str, Any] | None:
            return documents.read_document(f"{layout.RECORD_DIR}/{name}") or stored.get(name)

        mounted = self._store.root if isinstance(self._store, FolderStore) else None
        taking_over = read_earlier(documents.LEDGER_FILE) is not None
        recorder = self._recorder = PodRecorder(record_id, mounted, taking_over, self._conclude)
        self._upload = RecordUpload(layout.RECORD_DIR, self._store) if self._store and not mounted else None
        self._supervisor = Supervisor(job, self._loop, Platform(), recorder, read_earlier, record_id)
        self._fetched = False
        self._offer: socket.socket | None = None
        self._final: JobStatus | None = None
        self._verdict_reply: Reply | None = None
        # If the job has ended already, an earlier supervisor has most likely been asked for the verdict.
        self._awaits_verdict_pod = job["shows_verdict"] and self._supervisor.ledger.ended_at is None

    def run(self) -> int:
        supervisor = self._supervisor
        supervisor.stores = {
            served.OUTPUTS: QuotaFolder(layout.OUTPUTS_DIR, self._job["max_output_bytes"]),
            served.RESCUE: FolderStore(layout.OUTPUTS_DIR),
            served.FENCES: FolderStore(layout.FENCES_DIR),
            served.ARCHIVES: FolderStore(layout.ARCHIVES_DIR),
        }
        # An earlier container of this pod may have been killed in mid-upload.
        supervisor.stores[served.RESCUE].remove_unfinished(_STALLED_UPLOAD_S)
        supervisor.requests[layout.SUPPLIED_REQUEST] = self._supplied
        supervisor.requests[layout.FETCHED_REQUEST] = self._note_fetched
        supervisor.requests[layout.VERDICT_REQUEST] = self._ask_verdict
        supervisor.requests[layout.VERDICT_SHOWN_REQUEST] = self._note_verdict_shown
        supervisor.requests[layout.POD_FAULTS_REQUEST] = self._judge_pod_faults
        self._loop.on_signal(signal.SIGTERM, self._evicted)
        if self._upload:
            self._upload.flush_every(_UPLOAD_INTERVAL_S)
        if self._refusal:
            supervisor.cannot_start(next(iter(supervisor.slots)), f"--store: {self._refusal}")
        self._offer_to_held_pods()
        supervisor.run(layout.listen(layout.SUPERVISOR_PORT))
        assert self._final, "the supervisor saves its final status before it returns"
        layout.write_termination_message(encode_status(self._final))
        self._send_verdict()
        self._stay(holds=bool(self._final.held_bytes))
        # Even for a failed job: any other code would have the kubelet start this container again.
        return 0

    def _offer_to_held_pods(self) -> None:
        """Their Secret is the hold's, so they get the job and its code from here."""
        job, code = self._job, f"{layout.SECRET_DIR}/{documents.CODE_FILE}"
        if not (job["held"] and job["workspace"]):
            return
        if os.path.exists(code):
            with open(code, "rb") as file:
                self._supervisor.stores[served.ARCHIVES].put(job["workspace"]["code_sha256"], file)

        def attend(caller: Call) -> None:
            caller.send({"type": "done", "job": None if caller.receive()["after"] == job["run_id"] else job})

        self._offer = layout.listen(layout.OFFER_PORT)
        threaded_server.serve(self._offer, Credentials.of(job["held"]), attend)
        threading.Thread(target=_knock, args=[job["held"]["ips"]], daemon=True).start()

    def _claim_store(self) -> dict[str, dict[str, Any] | None]:
        """Return the ledger and the status that an earlier supervisor left in it."""
        for is_last in Backoff(1, timeout_s=_CLAIM_TIMEOUT_S):
            try:
                store = layout.job_store(self._job, layout.supervisor_variables(self._job))
                assert store
                ownership.claim(store, self._job["run_id"])
                stored = {name: _readable(store, name) for name in (documents.LEDGER_FILE, documents.STATUS_FILE)}
            except (StoreError, OSError) as error:
                if is_last or getattr(error, "permanent", False):
                    self._refusal = self._explained(error)
                    break
            else:
                self._store = store
                return stored
        return {}

    def _explained(self, refusal: Exception) -> str:
        if not isinstance(refusal.__cause__, PermissionError):
            return str(refusal)
        return (
            f"cannot write in {self._job['store']} ({refusal.__cause__.strerror}). Let user {os.getuid()} write "
            "there, or set another securityContext.runAsUser in a --pod-file."
        )

    def _conclude(self, status: JobStatus) -> JobStatus:
        """Add what this pod holds of the outputs: all of them with no store, and else those that it refused."""
        sizes = [info.size for info in FolderStore(layout.OUTPUTS_DIR).list().values()]
        if sizes and self._job["keep_s"] != 0 and (status.unsaved_tasks or not self._job["store"]):
            status = replace(status, held_bytes=max(sum(sizes), 1))
        if not (sizes or self._job["store"]):
            status = replace(status, outputs=None)
        self._final = status
        try:
            if self._upload:
                self._upload.conclude(documents.encode_document(status.to_record()))
        except StoreError as error:
            complain(f"the record could not be copied to the store: {error}")
        return status

    def _stay(self, holds: bool) -> None:
        """Serve on while outputs wait to be fetched, or pods may still call in."""
        ended_at = self._supervisor.ledger.ended_at or 0.0
        keep_s = math.inf if self._job["keep_s"] is None else self._job["keep_s"]

        def check() -> None:
            since_s = time.time() - ended_at
            is_needed = holds and not self._fetched and since_s < keep_s
            is_needed = is_needed or (self._awaits_verdict_pod and since_s < _VERDICT_POD_S)
            awaited = any(slot.taken or not slot.placement for slot in self._supervisor.slots.values())
            if self._offer and not awaited:
                # Idle pods keep calling, and a refusal costs them least.
                offer, self._offer = self._offer, None
                offer.shutdown(socket.SHUT_RDWR)
                offer.close()
            if is_needed or (awaited and since_s < _STRAGGLERS_S):
                self._loop.later(0.25, check)
            else:
                self._loop.stop()

        self._loop.later(0, check)
        self._loop.run()

    def _supplied(self, _: Message, reply: Reply) -> None:
        is_due = self._job["resumes"] and self._supervisor.ledger.started_at is None
        waits = is_due and not os.path.isdir(layout.RESUME_DIR)
        reply({"type": "done", "missing": "the outputs to resume from" if waits else ""})

    def _note_fetched(self, _: Message, reply: Reply) -> None:
        self._fetched = self._supervisor.ledger.ended_at is not None
        reply({"type": "done"})

    def _judge_pod_faults(self, request: Message, reply: Reply) -> None:
        supervisor = self._supervisor
        if cause := fatal_fault(supervisor.job.policy, supervisor.ledger, request):
            # An init container's own log goes with its pod.
            if lines := cause.last_lines.splitlines():
                labels = {"task": cause.task, "attempt": cause.attempt, "stream": "stderr", "source": "init"}
                batch = {"time": cause.at, "text": "\n".join(lines) + "\n", "first": 1, "count": len(lines)}
                self._recorder.append({"type": LINES, **batch, **labels})
            supervisor.fail(cause)
        reply({"type": "done"})

    def _ask_verdict(self, _: Message, reply: Reply) -> None:
        self._verdict_reply = reply
        self._send_verdict()

    def _send_verdict(self) -> None:
        if self._final and self._verdict_reply:
            self._verdict_reply({"type": "done", "state": self._final.state, "encoded": encode_status(self._final)})

    def _note_verdict_shown(self, _: Message, reply: Reply) -> None:
        self._awaits_verdict_pod = False
        reply({"type": "done"})

    def _evicted(self) -> None:
        # At once, and without a word to the agents: they keep their tasks running for the next supervisor.
        with suppress(StoreError, OSError):
            if self._upload and not self._final:
                self._upload.flush()
        os._exit(0 if self._final else TERMINATED_CODE)


def _readable(store: Store, name: str) -> dict[str, Any] | None:
    """None for a damaged document too, since the agents have copies of the ledger."""
    with suppress(documents.DamagedRecord):
        return read_document(store, name)
    return None


def _knock(ips: list[str]) -> None:
    """Show held pods this one's address, which a Service may take a second to learn. Nothing is sent."""
    for ip in ips:
        with suppress(OSError):
            socket.create_connection((ip, layout.OFFER_PORT), _KNOCK_TIMEOUT_S).close()


def main(arguments: list[str]) -> int:
    os.umask(0o002)
    raise_file_limit()
    return PodSupervisor(layout.read_job()).run()
