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
from tfrun.runtime.storage.store import for_each

# A save may pause between two files, so a folder that looked whole is marked again for this long.
_NEW_FOR_S = 120.0


class FolderMarks:
    """The passes of a mirror share one. Methods raise StoreError."""

    def __init__(self, known: KnownStore) -> None:
        self._known, self._lock = known, threading.Lock()
        self._new_since: dict[str, float] = {}
        # What each folder lacked when it was last seen. The task may remove it before the upload ends.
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
            due: dict[str, Content] = {}
            spent = []
            for folder, names in folders.contents().items():
                parts, mark = list(filter(folders.is_part, names)), mark_of(folder, known.task)
                is_here = any(name in here for name in parts)
                if is_here:
                    self._lacked[folder] = self._lacking(folder, names, here)
                lacks = self._lacked[folder] - known.sent if folder in self._lacked else None
                if lacks and is_here and not known.holds(mark):
                    if (first := next(iter(lacks.intersection(parts)), None)) and self._is_new(folder, parts):
                        due[mark] = Content(here[first], io.BytesIO(), True)
                elif folder in marked and (lacks == set() or not parts):
                    spent.append(mark)
            for_each(list(due), lambda mark: known.put(mark, due[mark], STORE_ONLY), known.store.parallel)
            known.remove(spent)

    def without_needed(self, gone: list[str]) -> list[str]:
        """A deleted checkpoint stays in the store until every task has stored its part of a later one."""
        folders = CheckpointFolders(self._known.entries.copy() if gone else ())
        leaving = folders.contents().keys() & set(map(folders.of, gone))
        if not leaving:
            return gone
        needed = set(filter(StoredFolders(self._known.store, self._known.store.list()).is_needed, leaving))
        return [name for name in gone if folders.of(name) not in needed]

    def _lacking(self, folder: str, names: list[str], here: Mapping[str, os.stat_result]) -> set[str]:
        """The files to upload, but for logs and for later saves, as `epoch2.pt` is beside a stored `epoch1.pt`."""
        known, before = self._known, self._lacked.get(folder, ())
        due = [name for name in names if name in here and known.is_due(known.entry(name), here[name])]
        if not due:
            return set()
        stored = set(map(_series_in_folder, filter(self._known.is_mirrored, names)))
        first_saves = (
            name for name in due if name in before or is_shard(name) or _series_in_folder(name) not in stored
        )
        return {name for name in first_saves if not is_log(name) and name not in known.sent}

    def _is_new(self, folder: str, parts: list[str]) -> bool:
        if not any(map(self._known.is_mirrored, parts)):
            self._new_since[folder] = time.monotonic()
        return time.monotonic() < self._new_since.get(folder, float("-inf")) + _NEW_FOR_S


def _series_in_folder(name: str) -> tuple[str, str]:
    folder, base = posixpath.split(name)
    return folder, series_of(base)
