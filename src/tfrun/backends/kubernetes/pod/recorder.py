"""Where a supervisor in a pod keeps the record: its own output, a folder, and the job's store if it has one."""

from __future__ import annotations

import itertools
import os
import sys
from dataclasses import replace
from typing import Any, Callable

from tfrun.backends.kubernetes.pod import layout
from tfrun.core.ledger import Ledger
from tfrun.core.log import LINES, parse_entry
from tfrun.core.status import JobStatus
from tfrun.runtime.debug import suppress
from tfrun.runtime.record import documents
from tfrun.runtime.record.recorder import FolderRecorder, Recorders, encode_entry

# Under the 10 MiB at which a kubelet rotates a log.
_PRINTED_AGAIN_BYTES = 8 * 2**20
# A client that may not `exec` looks for the status in the last layout.STATUS_TAIL_LINES lines.
_STATUS_EVERY = layout.STATUS_TAIL_LINES - 10


class PodRecorder:
    """The pod's log is the copy that clients read, and that stays when the supervisor has exited."""

    def __init__(
        self, record_id: str, store_folder: str | None, taking_over: bool, conclude: Callable[[JobStatus], JobStatus]
    ) -> None:
        """`conclude` completes the final status, and stores it, before any client can see it."""
        self._conclude = conclude
        os.makedirs(layout.RECORD_DIR, exist_ok=True)
        # The store's first: a client that has seen the end may move or remove that folder at once.
        stored = [FolderRecorder(store_folder, 0o666)] if store_folder else []
        self._folders = Recorders(*stored, FolderRecorder(layout.RECORD_DIR, 0o666, durable=False))
        self._record_id, self._numbers = record_id, itertools.count(1)
        self._status: JobStatus | None = None
        # For each agent, the number of its first line that no earlier supervisor in this pod had.
        self._first_new: dict[str, int] = {}
        self._print({"type": "header", "format": documents.FORMAT_VERSION, "whole": not taking_over})
        self._print_earlier_entries()

    def save_ledger(self, ledger: Ledger) -> bool:
        return self._folders.save_ledger(ledger)

    def save_status(self, status: JobStatus) -> None:
        if status.ended:
            status = self._conclude(status)
        self._folders.save_status(status)
        last, self._status = self._status, status
        if last is None or status.state != last.state:
            self._print({"type": "status", "status": status.to_record()})

    def append(self, entry: dict[str, Any]) -> None:
        if entry["type"] == LINES and entry["first"] < self._first_new.get(entry["source"], 0):
            return
        # The number lets a client that reconnects pass over what it has already shown.
        numbered = {**entry, "by": self._record_id, "n": next(self._numbers)}
        self._folders.append(numbered)
        self._print(numbered)
        if self._status and not self._status.ended and numbered["n"] % _STATUS_EVERY == 0:
            brief = replace(self._status, tasks=(), history=(), usage=None, saved_stacks=None)
            self._print({"type": "status", "status": brief.to_record()})

    def _print_earlier_entries(self) -> None:
        """A restarted container's log begins empty, and agents that have gone cannot send their lines again."""
        with open(f"{layout.RECORD_DIR}/{documents.LOG_FILE}", "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _PRINTED_AGAIN_BYTES))
            for entry in filter(None, map(parse_entry, file)):
                if "by" not in entry:
                    continue
                self._print(entry)
                if entry["type"] == LINES:
                    after = entry["first"] + entry["count"]
                    self._first_new[entry["source"]] = max(after, self._first_new.get(entry["source"], 0))

    def _print(self, entry: dict[str, Any]) -> None:
        with suppress(OSError):
            sys.stdout.buffer.write(encode_entry(entry))
            sys.stdout.buffer.flush()
