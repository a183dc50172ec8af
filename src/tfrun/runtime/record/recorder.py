"""Writes a job's record into a folder: documents that are replaced whole, and a log that grows and rotates."""

from __future__ import annotations

import errno
import json
import os
import time
from typing import TYPE_CHECKING, Any, Protocol

from tfrun.core.serialization import to_plain
from tfrun.core.units import format_bytes
from tfrun.runtime.debug import suppress
from tfrun.runtime.record import log_files
from tfrun.runtime.record.documents import FORMAT_VERSION, LEDGER_FILE, LOG_FILE, STATUS_FILE, write_document

if TYPE_CHECKING:
    from tfrun.core.ledger import Ledger
    from tfrun.core.status import JobStatus

_LABELS = ("source", "task", "attempt", "stream")


def encode_entry(entry: dict[str, Any]) -> bytes:
    return json.dumps(entry, separators=(",", ":")).encode() + b"\n"


class Recorder(Protocol):
    """Where a supervisor keeps its record. Methods are called in its loop, and must neither block nor raise."""

    def save_ledger(self, ledger: Ledger) -> bool:
        """Return whether it was saved."""

    def save_status(self, status: JobStatus) -> None: ...

    def append(self, entry: dict[str, Any]) -> None:
        """Add an entry to the job's log."""


class FolderRecorder:
    """Writes the record into a folder. A full disk costs the record some of its content, never the job."""

    def __init__(
        self, folder: str, mode: int = 0o600, rotate_bytes: int = log_files.ROTATE_BYTES, durable: bool = True
    ) -> None:
        """`durable=False` skips fsync, for a folder that is lost with its machine anyway."""
        self._folder, self._mode, self._rotate_bytes, self._durable = folder, mode, rotate_bytes, durable
        # For each agent, what marks the place after its last line.
        self._marks: dict[str, dict[str, Any]] = {}
        # Why a write has found no room, if any has.
        self.no_room = ""
        self._open_log()

    def save_ledger(self, ledger: Ledger) -> bool:
        return self.save(LEDGER_FILE, to_plain(ledger), sync=True)

    def save_status(self, status: JobStatus) -> None:
        self.save(STATUS_FILE, status.to_record(), sync=status.ended)

    def save(self, name: str, content: dict[str, Any], sync: bool = False) -> bool:
        try:
            write_document(os.path.join(self._folder, name), content, self._mode, sync and self._durable)
        except OSError as error:
            self._failed(error)
            return False
        return True

    def append(self, entry: dict[str, Any]) -> None:
        if self._log_bytes >= self._rotate_bytes:
            with suppress(OSError):
                self._rotate()
        self._write(entry)
        if entry["type"] == "lines":
            first = max(entry["first"] + entry["count"], self._marks.get(entry["source"], {}).get("first", 0))
            self._marks[entry["source"]] = {**{key: entry[key] for key in _LABELS}, "first": first}

    def close(self) -> None:
        os.close(self._log_fd)

    def _open_log(self) -> None:
        self._log_fd = os.open(os.path.join(self._folder, LOG_FILE), os.O_WRONLY | os.O_CREAT | os.O_APPEND, self._mode)
        self._log_bytes = os.fstat(self._log_fd).st_size
        # A writer that was killed, or ran out of room, may have left half a line.
        self._mid_line = self._log_bytes > 0
        if not self._mid_line:
            self._write({"type": "header", "format": FORMAT_VERSION})

    def _rotate(self) -> None:
        full_fd = self._log_fd
        os.replace(os.path.join(self._folder, LOG_FILE), os.path.join(self._folder, log_files.OLDER_LOG_FILE))
        self._open_log()
        os.close(full_fd)
        # The new file opens with each task's count of lines, so a reader can say how many went with the older files.
        reason = f"the log rotates at {format_bytes(self._rotate_bytes)}, and keeps one older file"
        for mark in self._marks.values():
            self._write({"type": "rotated", "time": time.time(), "text": reason, **mark})

    def _write(self, entry: dict[str, Any]) -> None:
        data = (b"\n" if self._mid_line else b"") + encode_entry(entry)
        try:
            written = os.write(self._log_fd, data)
        except OSError as error:
            self._failed(error)
            written = 0
        self._mid_line, self._log_bytes = written < len(data), self._log_bytes + written

    def _failed(self, error: OSError) -> None:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            self.no_room = os.strerror(error.errno)


class Recorders:
    """Writes one record to several places."""

    def __init__(self, *recorders: Recorder) -> None:
        self._recorders = recorders

    def save_ledger(self, ledger: Ledger) -> bool:
        saved = [recorder.save_ledger(ledger) for recorder in self._recorders]
        return all(saved)

    def save_status(self, status: JobStatus) -> None:
        for recorder in self._recorders:
            recorder.save_status(status)

    def append(self, entry: dict[str, Any]) -> None:
        for recorder in self._recorders:
            recorder.append(entry)
