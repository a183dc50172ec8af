"""Noticing that the user has saved a file, and not taking a job's own writes for that."""

from __future__ import annotations

import functools
import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from tfrun.core.errors import BadInput
from tfrun.runtime.debug import suppress
from tfrun.runtime.files import stamp

_POLL_S = 0.1
_LIST_EVERY_S = 1.0
# An editor may remove a file for a moment as it saves.
_GONE_S = 1.0
# In a large project, looking takes no more than a sixth of a core.
_REST_FACTOR = 5


class Saves:
    def __init__(self, paths: Iterable[str]) -> None:
        self._stamps = {path: _stamp(path) for path in paths}
        self._digests = {path: _digest(path, found) for path, found in self._stamps.items() if found}
        self._missing_since: dict[str, float] = {}

    @property
    def paths(self) -> list[str]:
        return list(self._stamps)

    def edited(self) -> str | None:
        """The first file that has gone or has new content. A script that copies its source must not restart itself."""
        for path, was in self._stamps.items():
            now = _stamp(path)
            if now is None and was is not None:
                if time.monotonic() - self._missing_since.setdefault(path, time.monotonic()) > _GONE_S:
                    return path
                continue
            self._missing_since.pop(path, None)
            if now != was:
                if path not in self._digests or _digest(path, now) != self._digests[path]:
                    return path
                self._stamps[path] = now
        return None

    def await_edit(self, has_ended: threading.Event) -> bool:
        """Wait for an edit while a job runs. Return False if the job ends first."""
        pause_s = _POLL_S
        while not has_ended.wait(pause_s):
            began = time.monotonic()
            # Twice, since a file that is being written again is empty for a moment.
            if self.edited() and not has_ended.wait(_POLL_S / 2) and self.edited():
                return True
            pause_s = max(_POLL_S, _REST_FACTOR * (time.monotonic() - began))
        return False

    def await_save(self, list_files: Callable[[], list[str]], on_waiting: Callable[[], None]) -> str:
        """Wait for a save while no job runs, and return its path. Equal content counts too, and so does a new file."""
        self._digests.clear()
        known, list_at = set(self._stamps), 0.0
        with suppress(BadInput):
            known.update(list_files())
        on_waiting()
        while True:
            began = time.monotonic()
            if path := self.edited():
                return path
            if began < list_at:
                time.sleep(max(_POLL_S, _REST_FACTOR * (time.monotonic() - began)))
                continue
            with suppress(BadInput):
                if new := set(list_files()) - known:
                    return min(new)
            list_at = began + max(_LIST_EVERY_S, _REST_FACTOR * (time.monotonic() - began))


def _stamp(path: str) -> str | None:
    with suppress(OSError):
        return stamp(os.stat(path))
    return None


@functools.cache
def _digest(path: str, _stamp: str) -> bytes | None:
    """The hash of a file's content. It is cached by the stamp, so that each run reads only what has changed."""
    with suppress(OSError):
        return hashlib.sha256(Path(path).read_bytes()).digest()
    return None
