"""The marks with which a task tells the store that a checkpoint's folder is still being uploaded.

Only a new folder is marked. One that merely has a checkpoint's name, and gets new saves for the whole job, must not be
withheld from a restart for the sake of the latest.
"""

from __future__ import annotations

import io
import os
import posixpath
import threading
import time
from typing import Mapping

from tfrun.runtime.storage.checkpoint_folders import CheckpointFolders, StoredFolders, is_mark, is_shard, mark_of
from tfrun.runtime.storage.file_groups import is_log, series_of
from tfrun.runtime.storage.known_store import STORE_ONLY, KnownStore
from tfrun.runtime.storage.snapshots import Content

# A save may pause between two files, so a folder that looked whole is marked again for this long.
_NEW_FOR_S = 120.0


class FolderMarks:
    """The passes of a mirror share one. Methods raise StoreError."""

    def __init__(self, known: KnownStore) -> None:
        self._known, self._lock = known, threading.Lock()
        self._new_since: dict[str, float] = {}
        # What each marked folder lacked when it was last seen. The task may remove it before the upload ends.
        self._lacked: dict[str, set[str]] = {}

    @property
    def marked(self) -> set[str]:
        marks = {name: posixpath.dirname(name) for name in self._known.entries.copy() if is_mark(name)}
        return {folder for name, folder in marks.items() if name == mark_of(folder, self._known.task)}

    def update(self, here: Mapping[str, os.stat_result]) -> None:
        """Mark the new folders that have parts to upload, and unmark those that are stored or removed."""
        with self._lock:
            known, marked = self._known, self.marked
            folders = CheckpointFolders({*here, *known.entries.copy()})
            for folder, names in folders.contents().items():
                parts = [name for name in names if name in here and folders.is_part(name)]
                if parts:
                    self._lacked[folder] = self._first_saves(names, here)
                lacks = self._lacked[folder] - known.sent if folder in self._lacked else None
                if lacks and parts and not known.holds(mark := mark_of(folder, known.task)):
                    if not lacks.isdisjoint(parts) and self._is_new(folder, parts):
                        known.put(mark, Content(here[parts[0]], io.BytesIO(), True), STORE_ONLY)
                elif folder in marked and (lacks == set() or all(map(is_mark, names))):
                    known.remove([mark_of(folder, known.task)])

    def without_needed(self, gone: list[str]) -> list[str]:
        """A deleted checkpoint stays in the store until every task has stored its part of a later one."""
        folders = CheckpointFolders(self._known.entries.copy() if gone else ())
        leaving = {folders.of(name) or "" for name in gone if folders.is_part(name)}
        if not leaving:
            return gone
        needed = set(filter(StoredFolders(self._known.store, self._known.store.list()).is_needed, leaving))
        return [name for name in gone if folders.of(name) not in needed]

    def _first_saves(self, names: list[str], here: Mapping[str, os.stat_result]) -> set[str]:
        """The files to upload, but for logs and for later saves, as `epoch2.pt` is beside a stored `epoch1.pt`."""
        known = self._known
        stored = {_series_in_folder(name) for name in names if name in known.sent}
        due = (name for name in names if name in here and known.is_due(known.entry(name), here[name]))
        return {name for name in due if not is_log(name) and (is_shard(name) or _series_in_folder(name) not in stored)}

    def _is_new(self, folder: str, parts: list[str]) -> bool:
        known = self._known
        if not any(known.holds(name) and known.entry(name).stamp != STORE_ONLY for name in parts):
            self._new_since[folder] = time.monotonic()
        return time.monotonic() < self._new_since.get(folder, float("-inf")) + _NEW_FOR_S


def _series_in_folder(name: str) -> tuple[str, str]:
    folder, base = posixpath.split(name)
    return folder, series_of(base)
