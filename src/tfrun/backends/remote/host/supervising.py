"""The supervisor of a job on hosts. Its record is a folder of the host that it runs on."""

from __future__ import annotations

import os
import socket
from typing import TYPE_CHECKING, Any

from tfrun.backends.remote.host import layout
from tfrun.backends.remote.host.hosts import Hosts
from tfrun.backends.remote.host.reserving import ReservingRecorder
from tfrun.core import causes
from tfrun.runtime.agent.site import HEARTBEAT_S
from tfrun.runtime.debug import complain
from tfrun.runtime.net.loop import Loop
from tfrun.runtime.record import documents
from tfrun.runtime.record.recorder import FolderRecorder, Recorder, Recorders
from tfrun.runtime.retry import Backoff
from tfrun.runtime.storage import served
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.storage.store import StoreError
from tfrun.runtime.supervisor.listener import raise_file_limit
from tfrun.runtime.supervisor.supervisor import Supervisor

if TYPE_CHECKING:
    from tfrun.core.ledger import Ledger
    from tfrun.core.status import JobStatus
    from tfrun.runtime.supervisor.turns import Queue

_UPLOAD_EVERY_S = 5.0


class _Uploaded:
    """Copies the record to S3. The final status goes first, since a client that has seen it may move that folder."""

    def __init__(self, job: layout.RemoteDocument, url: str) -> None:
        from tfrun.runtime.storage.s3 import S3Store
        from tfrun.runtime.storage.stored_record import RecordUpload

        self._upload = RecordUpload(job["record_dir"], S3Store(url, {**os.environ, **job["spec"]["roles"][0]["env"]}))
        self._upload.flush_every(_UPLOAD_EVERY_S)

    def save_ledger(self, ledger: Ledger) -> bool:
        return True

    def save_status(self, status: JobStatus) -> None:
        if status.ended:
            final = documents.encode_document(status.to_record())
            try:
                Backoff(1, tries=3).retry(lambda: self._upload.conclude(final), StoreError, OSError)
            except (StoreError, OSError) as error:
                complain(f"the end could not be recorded in the store: {error}")

    def append(self, entry: dict[str, Any]) -> None:
        pass


def supervise(
    job: layout.RemoteDocument,
    loop: Loop,
    hosts: Hosts,
    listener: socket.socket,
    reach: str,
    queue: Queue | None = None,
) -> None:
    """Block until the job has ended, or `hosts` has stopped the loop. Clients find it at the address `reach`."""
    raise_file_limit()
    folder = job["record_dir"]
    own = ReservingRecorder(folder, sum(role["count"] for role in job["spec"]["roles"]))
    own.save(layout.SUPERVISOR_FILE, {"host": reach, "port": listener.getsockname()[1]})
    copies: list[Recorder] = []
    problem = ""
    if job["store_dir"]:
        try:
            # A store is there to be shared, so the umask decides who may read it.
            copies.append(FolderRecorder(job["store_dir"], 0o666))
        except OSError as error:
            problem = f"{os.uname().nodename} cannot write in its --store ({error.strerror}). Name a folder that it can"
    elif job["store"]:
        copies.append(_Uploaded(job, job["store"]))
    supervisor = Supervisor(
        job, loop, hosts, Recorders(*copies, own), lambda name: documents.read_document(os.path.join(folder, name))
    )
    record = FolderStore(folder)
    supervisor.stores = {
        served.OUTPUTS: FolderStore(job["store_dir"] or folder).at(documents.OUTPUTS_DIR),
        served.FENCES: record.at(documents.FENCES_DIR),
        served.RESCUE: record.at(documents.OUTPUTS_DIR),
    }

    def look_for_cancel() -> None:
        if os.path.exists(os.path.join(folder, layout.CANCEL_FILE)):
            supervisor.cancel(at_once=os.path.exists(os.path.join(folder, layout.CANCEL_NOW_FILE)))

    supervisor.is_my_turn = queue.is_my_turn if queue else None
    if problem:
        supervisor.give_up(causes.START_FAILED, problem)
    look_for_cancel()
    loop.every(HEARTBEAT_S, look_for_cancel)
    supervisor.run(listener)
