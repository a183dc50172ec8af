"""Replacing several stored files as one step, in a store that can only replace one file at a time.

All but the largest are first stored under other names, beside a record of the largest's size and checksum. From the
moment that the largest is replaced, the staged files count. If their task is lost then, the next reader moves them in.
"""

from __future__ import annotations

import io
import json
import os
import posixpath
import zlib
from typing import Collection, Mapping

from tfrun.runtime.debug import suppress
from tfrun.runtime.storage.known_store import STORE_ONLY, KnownStore
from tfrun.runtime.storage.snapshots import Content
from tfrun.runtime.storage.store import CHUNK_BYTES, Conflict, FileInfo, Store, StoreError, copy_file, for_each

# A save's record is `TASK-ID.json` in here, and its files are in `TASK-ID/`.
STAGED = ".tfrun-staged/"
_RECORD = ".json"
_FORMAT = 1


class Staging:
    """The passes of a mirror share one. Methods raise StoreError or Changing."""

    def __init__(self, known: KnownStore) -> None:
        self._known = known
        # The names in each save that is under way or broke off.
        self._open: dict[str, Collection[str]] = {}

    def store(self, contents: Mapping[str, Content]) -> None:
        """Replace these files, which are of one folder."""
        known, save = self._known, f"{STAGED}{self._known.task}-{os.urandom(4).hex()}"
        *others, largest = sorted(contents, key=lambda name: contents[name].found.st_size)
        self._open[save] = set(contents)
        try:
            self._stage(save, largest, others, contents)
            known.put(largest, contents[largest])
            for_each(others, lambda name: known.put(name, contents[name]), min(len(others), known.store.parallel))
        except StoreError as error:
            if not error.permanent:
                raise
            # A store with no room for the staged files, or for one file, still gets all that it takes.
            self._remove(save)
            self._store_each(contents)
        else:
            self._remove(save)

    def finish_broken(self, names: Collection[str]) -> None:
        """Call it before these files are stored again, so that no two records name one file."""
        for save in [save for save, own in self._open.copy().items() if any(name in own for name in names)]:
            self._known.check_fence()
            _move_in(self._known.store, self._known.store.list(), save)
            self._remove(save)

    def _store_each(self, contents: Mapping[str, Content]) -> None:
        refusals = []
        for name, content in contents.items():
            try:
                if self._known.is_due(self._known.entry(name), content.found):
                    self._known.put(name, content)
            except StoreError as error:
                refusals.append(error)
        if refusals:
            raise refusals[0]

    def _stage(self, save: str, largest: str, others: list[str], contents: Mapping[str, Content]) -> None:
        known, reader = self._known, contents[largest].reader()
        while reader.read(CHUNK_BYTES):
            pass
        threads = min(len(others), known.store.parallel)
        for_each(others, lambda name: known.put(_staged_name(save, name), contents[name], STORE_ONLY), threads)
        replaced = {name: known.entry(name).version for name in others}
        record = {"format": _FORMAT, "largest": largest, "size": reader.size, "crc32": reader.crc, "replaces": replaced}
        text = io.BytesIO(json.dumps(record).encode())
        known.put(save + _RECORD, Content(contents[largest].found, text, True), STORE_ONLY)

    def _remove(self, save: str) -> None:
        self._known.remove([save + _RECORD])
        self._known.remove([name for name in self._known.entries.copy() if name.startswith(f"{save}/")])
        self._open.pop(save, None)


def finish_saves(store: Store, listing: Mapping[str, FileInfo], task: str) -> bool:
    """Move in the staged files that count, and remove those of `task` that do not. Return whether any were found."""
    saves = {_save_of(name) for name in listing if name.startswith(STAGED)}
    for save in sorted(saves):
        if _move_in(store, listing, save) or save.rpartition("-")[0] == STAGED + task:
            store.remove([save + _RECORD])
            store.remove([name for name in listing if name.startswith(f"{save}/")])
    return bool(saves)


def finish_in_copy(copy: Store, original: Mapping[str, FileInfo]) -> None:
    """The same for a copy of a store, whose listing was `original`. No staged file is left in it."""
    staged = [name for name in original if name.startswith(STAGED)]
    for save in sorted(set(map(_save_of, staged))):
        for name in _counting(copy, original, save) or ():
            _copy_in(copy, save, name, None)
    copy.remove(staged)


def _move_in(store: Store, listing: Mapping[str, FileInfo], save: str) -> bool:
    """Return whether the save counts. Other tasks may be doing the same, so nothing that has changed is replaced."""
    names = _counting(store, listing, save)
    for name in names or ():
        try:
            _copy_in(store, save, name, listing[name].version)
        except StoreError as error:
            # Trying again would keep the job from ever starting or saving.
            if not error.permanent:
                raise
    return names is not None


def _counting(store: Store, listing: Mapping[str, FileInfo], save: str) -> list[str] | None:
    """The files that the save has yet to replace, or None if it does not count."""
    try:
        record = json.loads(store.read(save + _RECORD) or b"")
        largest, replaced = record["largest"], record["replaces"].items()
        if record["format"] != _FORMAT or listing[largest].size != record["size"]:
            return None
        # Its bytes may be the same in every save, so a file that has been stored since is told by its version.
        due = [name for name, version in replaced if name in listing and listing[name].version == version]
        return due if _crc(store, largest) == record["crc32"] else None
    except (ValueError, KeyError, TypeError, AttributeError, FileNotFoundError):
        return None


def _copy_in(store: Store, save: str, name: str, expect: str | None) -> None:
    """Another task may have done so already."""
    with suppress(FileNotFoundError, Conflict):
        copy_file(store, _staged_name(save, name), store, name, expect)


def _staged_name(save: str, name: str) -> str:
    return f"{save}/{posixpath.basename(name)}"


def _save_of(name: str) -> str:
    return STAGED + posixpath.splitext(name[len(STAGED) :].partition("/")[0])[0]


def _crc(store: Store, name: str) -> int:
    checksum = _Checksum()
    store.get(name, checksum)
    return checksum.crc


class _Checksum:
    crc = 0

    def write(self, data: bytes) -> None:
        self.crc = zlib.crc32(data, self.crc)
