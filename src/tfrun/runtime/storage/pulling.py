"""Making a task's folder hold what the store does, before an attempt starts."""

from __future__ import annotations

import functools
import os
import posixpath
from typing import Iterable

from tfrun.runtime.debug import suppress
from tfrun.runtime.files import is_inside, stamp
from tfrun.runtime.storage import tensor_bundle, transfer
from tfrun.runtime.storage.checkpoint_folders import INCOMPLETE_SUFFIX, StoredFolders
from tfrun.runtime.storage.checkpoints import POINTER
from tfrun.runtime.storage.file_groups import INDEX, Group, groups_of, is_data
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.storage.known_store import DOWNLOADING, STORE_ONLY, Entry, KnownStore
from tfrun.runtime.storage.overwrites import Overwrites
from tfrun.runtime.storage.snapshots import Changing, Snapshots
from tfrun.runtime.storage.staging import STAGED, finish_saves
from tfrun.runtime.storage.store import check_name


class Pull:
    """One try at making the folder match the store. Raises StoreError or OSError."""

    def __init__(self, known: KnownStore, folder: FolderStore, snapshots: Snapshots) -> None:
        self._known, self._folder, self._snapshots = known, folder, snapshots
        self._listing, self._here = known.store.list(), snapshots.listing()
        if finish_saves(known.store, self._listing, known.task):
            self._listing = known.store.list()
        self._is_inside = functools.lru_cache(maxsize=None)(self._resolves_inside)
        folders = StoredFolders(known.store, self._listing)
        # The checkpoints' folders that are left in the store.
        self.unfinished = folders.unfinished()
        self._withheld = {name for folder in self.unfinished for name in folders.contents[folder]}

    def run(self) -> bool:
        """Return False if a task that is still running removed files from the store meanwhile."""
        known = self._known
        due = {name for name, found in self._here.items() if known.is_due(known.entry(name), found)}
        torn = self._torn(due)
        unsent = due - torn
        self._discard({*torn, *known.entries} - unsent - set(self._listing))
        wanted = []
        for group in groups_of(self._listing).values():
            if unsent.intersection(group.names):
                continue
            if self._is_leftover(group):
                self._discard(group.names)
                self._note(group.names, STORE_ONLY)
            elif any(map(self._differs, group.names)) and all(map(self._is_ours, group.names)):
                wanted.append(group)
        names = [name for group in wanted for name in group.names]
        # Saved first, so that what a broken download leaves is never taken for the task's work and sent back.
        self._note(names, DOWNLOADING)
        known.save()
        if transfer.download(known.store, dict.fromkeys(names, 0), self._folder):
            return False
        for group in wanted:
            self._finish(group)
        return True

    def _torn(self, due: set[str]) -> set[str]:
        """The files of every group that a killed task left half written."""
        torn: set[str] = set()
        for group in Overwrites(self._known, self._snapshots).groups(due, self._here):
            with suppress(Changing, OSError), self._snapshots.take(group) as snapshot:
                lacks_index = group.index in self._listing and group.index not in self._here
                if snapshot.is_torn or lacks_index:
                    torn.update(snapshot.group.names)
        return torn

    def _is_leftover(self, group: Group) -> bool:
        """Whether these are half-written files, or part of a checkpoint. They would mislead the task."""
        is_unfinished = group.key.endswith(INCOMPLETE_SUFFIX) or group.key.startswith(STAGED)
        if is_unfinished or self._withheld.issuperset(group.names):
            return True
        beside = posixpath.join(posixpath.dirname(group.key), POINTER)
        return group.key == group.index and group.key not in self._listing and beside in self._listing

    def _differs(self, name: str) -> bool:
        entry = self._known.entry(name)
        local = stamp(self._here[name]) if name in self._here else STORE_ONLY
        return (entry.stamp, entry.version) != (local, self._listing[name].version)

    def _is_ours(self, name: str) -> bool:
        """Whether a pull may change the file. What is behind a link that leads out of the folder is only stored."""
        return self._is_inside(posixpath.dirname(check_name(name)))

    def _resolves_inside(self, folder: str) -> bool:
        root = self._folder.root
        return is_inside(os.path.realpath(os.path.join(root, folder)), os.path.realpath(root))

    def _discard(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._here and self._is_ours(name):
                self._folder.remove([name])
            self._known.entries.pop(name, None)

    def _note(self, names: Iterable[str], stamped: str | None = None) -> None:
        for name in names:
            local = stamp(self._snapshots.stat(name)) if stamped is None else stamped
            self._known.entries[name] = Entry(local, self._listing[name].version, pulled=True)

    def _finish(self, group: Group) -> None:
        spare = self._restore_names(group.index, group) if group.index and group.index in self._listing else set()
        self._note(spare, STORE_ONLY)
        self._note(name for name in group.names if name not in spare)

    def _restore_names(self, index: str, group: Group) -> set[str]:
        """Undo the switch that `store_snapshot` makes. Return the stored data files that the folder then lacks."""
        prefix, content = index[: -len(INDEX)], self._folder.read(index) or b""
        count = tensor_bundle.shard_count(content)
        if count is None:
            return set()
        is_switched = count > 1 and tensor_bundle.data_name(prefix, count - 1, count) not in self._listing
        own = count - is_switched
        spare = [tensor_bundle.data_name(prefix, shard, own + 1) for shard in range(own)]
        if is_switched and all(name in self._listing for name in spare):
            for shard, name in enumerate(spare):
                own_name = tensor_bundle.data_name(prefix, shard, own)
                os.replace(os.path.join(self._folder.root, name), os.path.join(self._folder.root, own_name))
            self._folder.write(index, tensor_bundle.with_shard_count(content, own))
        else:
            self._folder.remove(spare)
        return {name for name in group.names if is_data(name) and name in spare}
