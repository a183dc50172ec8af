"""A job whose record is a folder on its first host."""

from __future__ import annotations

import contextlib
import os
import re
import socket
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from tfrun.backends import home
from tfrun.backends.base import ASK_TIMEOUT_S, StoreFolder
from tfrun.backends.copying import store_errors
from tfrun.backends.recorded import LogSource, Outage, RecordedJob
from tfrun.backends.remote.host import layout
from tfrun.backends.remote.link import Link
from tfrun.core.errors import BackendError, BadInput
from tfrun.core.ledger import CANCELLED
from tfrun.core.lost_supervisor import Gone
from tfrun.core.status import JobStatus
from tfrun.runtime.debug import suppress
from tfrun.runtime.net.encryption import Credentials
from tfrun.runtime.record.documents import LOG_FILE, STATUS_FILE, UnreadableRecord
from tfrun.runtime.storage.store import Store, StoreError

if TYPE_CHECKING:
    from tfrun.backends.remote.backend import RemoteBackend

_HURRY_TIMEOUT_S = 3.0
# No submission takes this long from its record to its launch.
_LAUNCH_S = 60.0


class RemoteJob(RecordedJob):
    """A backend adds `ask_platform` and `kill`."""

    poll_s = (0.02, 0.5)

    def __init__(self, backend: RemoteBackend, name: str) -> None:
        self.backend, self.link, self.path = backend, backend.link, f"{backend.jobs_dir}/{name}"
        super().__init__(name, self.link.url(self.path))

    @cached_property
    def record(self) -> Store:
        return self.link.store(self.path)

    @cached_property
    def run_id(self) -> str:
        # It becomes part of a path that is removed.
        found = self.link.call("tail", f"{self.path}/{layout.RUN_ID_FILE}")
        return str(found) if re.fullmatch("[0-9a-f]+", found) else "unknown"

    @property
    def run_dir(self) -> str:
        return f"{self.backend.root}/{layout.RUNS_DIR}/{self.run_id}"

    def document(self) -> layout.RemoteDocument:
        return cast("layout.RemoteDocument", super().document())

    def missing(self, name: str) -> Exception:
        return home.no_such_job(self.name, f"on {self.backend.title}")

    def access(self) -> Mapping[str, Any]:
        return {"setup": self.backend.setup, "env": self.document()["spec"]["roles"][0]["env"]}

    def outage(self, timeout_s: float | None) -> Outage:
        return Outage(timeout_s)

    def supervisor_address(self) -> tuple[str, int]:
        found = self.read(layout.SUPERVISOR_FILE)
        if found is None:
            raise BackendError(f"{self.name} has no supervisor yet. `tfrun why {self.name}` says what it waits for.")
        return found["host"], found["port"]

    def connect(self, address: tuple[str, int], timeout_s: float) -> socket.socket:
        return self.link.connect(address, timeout_s)

    def cancel(self, at_once: bool) -> None:
        # The files would turn the verdict on a lost supervisor into a cancellation.
        with suppress(BackendError):
            if self.status().ended:
                return
        # The files outlive a supervisor. The request only spares the second that it takes to see them.
        with store_errors():
            for name in (layout.CANCEL_NOW_FILE, layout.CANCEL_FILE)[not at_once :]:
                self.record.write(name, b"")
        with suppress(BackendError):
            self.hurry_cancel(at_once)

    def hurry_cancel(self, at_once: bool) -> None:
        self.ask({"type": "cancel", "at_once": at_once}, _HURRY_TIMEOUT_S)

    def gone(self, last: JobStatus, reason: str, advice: str = "", log_dir: str = "") -> JobStatus | Gone:
        """For `ask_platform`, once that has found no supervisor. `log_dir` is where it was started, if elsewhere."""
        if stored := self._end_in_store(last):
            return stored
        if self.link.call("age_s", f"{self.run_dir}/{layout.LAUNCHED_FILE}") is None:
            if (self.link.call("age_s", f"{self.path}/{layout.RUN_ID_FILE}") or 0) < _LAUNCH_S:
                return last
            reason = "the command that submitted it was killed before it had finished"
        ages = [self.link.call("age_s", f"{self.path}/{name}") for name in (STATUS_FILE, LOG_FILE, layout.CANCEL_FILE)]
        at = last.created_at + max(last.duration_s - min((age for age in ages if age is not None), default=0), 0)
        if ages[-1] is not None:
            return Gone("cancelled while it had no supervisor", at, CANCELLED)
        said = self.link.call("tail", f"{log_dir or self.run_dir}/{layout.OWN_LOG}").strip().splitlines()[-10:]
        # Hosts that share a home share this log, so another's lines may follow the cause.
        said.sort(key=lambda line: line.startswith(layout.SETUP_FAILED))
        never_ran = ages[1] is None
        # On Slurm, each later allocation runs the setup again.
        if said and (never_ran or said[-1].startswith(layout.SETUP_FAILED)):
            reason = f"it could not {'start' if never_ran else 'go on'}: {said[-1].removeprefix('tfrun: ')}"
            return Gone(reason, at, never_ran=never_ran, note="\n".join(said[:-1]))
        return Gone(reason, at, advice=advice)

    def _end_in_store(self, last: JobStatus) -> JobStatus | None:
        """The final status in a `--store` folder, which may have had room for it when the record had none."""
        from tfrun.runtime.storage.stored_record import read_document

        with suppress(BackendError, StoreError, UnreadableRecord):
            folder = self.document()["store_dir"]
            found = read_document(self.link.store(folder), STATUS_FILE) if folder else None
            status = JobStatus.from_plain(found) if found else None
            # The job may have ended since `last` was read.
            if status and status.ended and status.created_at == last.created_at and not self._last_status().ended:
                notice = f"warning: its end is recorded only in its --store. See whether {self.path} is full."
                return replace(status, notices=(*status.notices, notice))
        return None

    def remove(self) -> None:
        self.kill()
        self.discard_elsewhere()
        self.link.call("discard", self.backend.root, self.run_id, self.path)
        home.forget(self.name, self.backend.place)

    def discard_elsewhere(self) -> None:
        """Remove what the job has on hosts other than that of its record."""

    def rename(self, new_name: str) -> RemoteJob:
        self.kill()
        new = type(self)(self.backend, new_name)
        if not self.link.call("rename", self.path, new.path):
            raise home.name_in_use(new_name)
        home.forget(self.name, self.backend.place)
        home.remember(new_name, self.backend.name, self.backend.place, os.getcwd())
        return new

    def renamed(self, document: Any, name: str, folder: StoreFolder | None, outputs: str) -> dict[str, Any]:
        return {**super().renamed(document, name, folder, outputs), "record_dir": f"{self.backend.jobs_dir}/{name}"}

    def exec(self, task: str, command: list[str], stdout: Callable[[bytes], object]) -> int:
        from tfrun.backends import executing
        from tfrun.runtime.net.wire import Call, WireError

        address = self.ask({"type": layout.LOCATE_REQUEST, "task": task})["address"]
        if address is None:
            raise BadInput(f"{task} of {self.name} has no host. `tfrun why {self.name}` says why.")
        try:
            with Call(self.connect(tuple(address), ASK_TIMEOUT_S), Credentials.of(self.document()), False) as call:
                return executing.run(call, task, command, stdout)
        except BrokenPipeError:
            raise  # Our own stdout, as after `| head`.
        except (OSError, WireError) as error:
            raise BackendError(f"{task} of {self.name} does not answer at {address[0]} ({error}).") from error

    def open_log(self) -> Any:
        return contextlib.nullcontext(_FarLog(self.link, self.path)) if self.link.host else super().open_log()


class _FarLog(LogSource):
    def __init__(self, link: Link, folder: str) -> None:
        self._link, self._folder = link, folder
        self._inode, self._offset, self._rest = 0, 0, b""

    def new_lines(self) -> Iterator[bytes]:
        while True:
            inode, self._offset, text = self._link.call("read_log", self._folder, self._inode, self._offset)
            begun, self._inode = self._rest if inode == self._inode else b"", inode
            *lines, self._rest = (begun + text.encode("latin-1")).split(b"\n")
            yield from lines
            if not text:
                return
