"""The marks with which one pass tells the store that a checkpoint's folder is still being uploaded.

A folder is marked only until it has been whole once. One that only has a checkpoint's name, and gets new saves for the
whole job, must not be withheld from a restart for the sake of the latest.
"""

from __future__ import annotations

import io
import os
import posixpath
from typing import Collection, Iterable, Mapping

from tfrun.runtime.storage.checkpoint_folders import CheckpointFolders, StoredFolders, is_mark, is_shard, mark_of
from tfrun.runtime.storage.file_groups import is_log, series_of
from tfrun.runtime.storage.known_store import STORE_ONLY, KnownStore
from tfrun.runtime.storage.snapshots import Content


class FolderMarks:
    """Make it before the pass stores anything. `here` is the pass's listing. Methods raise StoreError."""

    def __init__(self, known: KnownStore, here: Mapping[str, os.stat_result]) -> None:
        self._known, self._here = known, here
        self._folders = CheckpointFolders({*here, *known.entries.copy()})
        self._sent = known.sent.copy()

    def put(self, changed: Collection[str]) -> None:
        parts = {self._folders.of(name) or "": name for name in changed if self._folders.is_part(name)}
        entries = self._known.entries.copy() if parts else {}
        stored = (name for name in entries if entries[name].stamp != STORE_ONLY and self._known.holds(name))
        for folder in parts.keys() - self._with_parts(stored):
            if not self._known.holds(mark := mark_of(folder, self._known.task)):
                self._known.put(mark, Content(self._here[parts[folder]], io.BytesIO(), True), STORE_ONLY)

    def remove_spent(self, unstored: Collection[str], gone: Collection[str]) -> None:
        """Remove this task's marks from the folders that it has stored all of, and from those that it has removed."""
        entries = self._known.entries.copy()
        own = [name for name in entries if is_mark(name) and name == mark_of(posixpath.dirname(name), self._known.task)]
        if not own:
            return
        sent_series = set(map(_series_in_folder, self._sent))
        first_saves = (name for name in unstored if name not in self._sent and not is_log(name))
        busy = {
            self._folders.of(name)
            for name in first_saves
            if is_shard(name) or _series_in_folder(name) not in sent_series
        }
        whole = self._with_parts(self._here) - self._with_parts(name for name in gone if name in entries) - busy
        left = busy | {self._folders.of(name) for name in entries if not is_mark(name)}
        self._known.remove(
            [name for name in own if posixpath.dirname(name) in whole or posixpath.dirname(name) not in left]
        )

    def without_needed(self, gone: list[str]) -> list[str]:
        """A deleted checkpoint stays in the store until every task has stored its part of a later one."""
        leaving = self._with_parts(gone)
        if not leaving:
            return gone
        needed = set(filter(StoredFolders(self._known.store, self._known.store.list()).is_needed, leaving))
        return [name for name in gone if self._folders.of(name) not in needed]

    def _with_parts(self, names: Iterable[str]) -> set[str]:
        return {self._folders.of(name) or "" for name in names if self._folders.is_part(name)}


def _series_in_folder(name: str) -> tuple[str, str]:
    folder, base = posixpath.split(name)
    return folder, series_of(base)
