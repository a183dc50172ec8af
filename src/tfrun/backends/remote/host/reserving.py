"""A record that has room for its final status, although its disk or quota has filled up since the job began."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tfrun.runtime.debug import suppress
from tfrun.runtime.record.recorder import FolderRecorder

if TYPE_CHECKING:
    from tfrun.core.status import JobStatus

_RESERVE_FILE = "reserve"
_BYTES, _BYTES_A_TASK = 2**16, 2**11


class ReservingRecorder(FolderRecorder):
    def __init__(self, folder: str, tasks: int) -> None:
        super().__init__(folder)
        self._reserve = Path(folder, _RESERVE_FILE)
        with suppress(OSError):
            if not self._reserve.exists():
                # Random, since a file system may compress.
                self._reserve.write_bytes(os.urandom(_BYTES + _BYTES_A_TASK * tasks))

    def save_status(self, status: JobStatus) -> None:
        if status.ended:
            with suppress(OSError):
                self._reserve.unlink()
            if self.no_room:
                notice = f"warning: {self._folder} was full ({self.no_room}), so the log may lack lines."
                status = replace(status, notices=(*status.notices, notice))
        super().save_status(status)
