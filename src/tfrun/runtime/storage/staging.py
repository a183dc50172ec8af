"""Replacing several stored files as one step, in a store that can only replace one file at a time.

All but the largest are first stored under other names, beside a record of the largest's size and checksum. From the
moment that the largest is replaced, the staged files count. If their task is lost then, the next reader moves them in.
"""

from __future__ import annotations

import io
import json
import os
import posixpath
import tempfile
import zlib
from typing import Collection, Mapping

from tfrun.runtime.debug import suppress
from tfrun.runtime.storage.known_store import STORE_ONLY, KnownStore
from tfrun.runtime.storage.snapshots import Content
from tfrun.runtime.storage.store import ABSENT, CHUNK_BYTES, Conflict, FileInfo, Store, StoreError, for_each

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
        except StoreError as error:
            if not error.permanent:
                raise
            # A store with no room for the staged files still gets the save.
            self._remove(save)
            known.put(largest, contents[largest])
        for_each(others, lambda name: known.put(name, contents[name]), min(len(others), known.store.parallel))
        self._remove(save)
        self._open.pop(save, None)

    def finish_broken(self, names: Collection[str]) -> None:
        """Call it before these files are stored again, or a reader could move older ones in over them."""
        for save in [save for save, own in self._open.copy().items() if any(name in own for name in names)]:
            self._known.check_fence()
            _move_in(self._known.store, self._known.store.list(), save)
            self._remove(save)
            self._open.pop(save, None)

    def _stage(self, save: str, largest: str, others: list[str], contents: Mapping[str, Content]) -> None:
        known, reader = self._known, contents[largest].reader()
        while reader.read(CHUNK_BYTES):
            pass
        threads = min(len(others), known.store.parallel)
        for_each(others, lambda name: known.put(_staged_name(save, name), contents[name], STORE_ONLY), threads)
        record = {"format": _FORMAT, "largest": largest, "size": reader.size, "crc32": reader.crc, "others": others}
        text = io.BytesIO(json.dumps(record).encode())
        known.put(save + _RECORD, Content(contents[largest].found, text, True), STORE_ONLY)

    def _remove(self, save: str) -> None:
        self._known.remove([save + _RECORD])
        self._known.remove([name for name in self._known.entries.copy() if name.startswith(f"{save}/")])


def finish_saves(store: Store, listing: Mapping[str, FileInfo], task: str | None = None) -> bool:
    """Move in the staged files that count, and remove those of `task` that do not. Return whether any were found.

    With no `task`, all are removed: the store has no writers.
    """
    saves = {_save_of(name) for name in listing if name.startswith(STAGED)}
    for save in sorted(saves):
        if _move_in(store, listing, save) or task is None or save.rpartition("-")[0] == STAGED + task:
            store.remove([save + _RECORD])
            store.remove([name for name in listing if name.startswith(f"{save}/")])
    return bool(saves)


def _move_in(store: Store, listing: Mapping[str, FileInfo], save: str) -> bool:
    """Return whether the save counts. Other tasks may be doing the same, so nothing that has changed is replaced."""
    try:
        record = json.loads(store.read(save + _RECORD) or b"")
        version, largest, others = record["format"], record["largest"], record["others"]
        size, crc = record["size"], record["crc32"]
    except (ValueError, KeyError, TypeError):
        return False
    if version != _FORMAT or largest not in listing or listing[largest].size != size or _crc(store, largest) != crc:
        return False
    for name in others:
        with suppress(FileNotFoundError, Conflict), tempfile.TemporaryFile() as spool:
            store.get(_staged_name(save, name), spool)
            spool.seek(0)
            store.put(name, spool, expect=listing[name].version if name in listing else ABSENT)
    return True


def _staged_name(save: str, name: str) -> str:
    return f"{save}/{posixpath.basename(name)}"


def _save_of(name: str) -> str:
    return STAGED + posixpath.splitext(name[len(STAGED) :].partition("/")[0])[0]


def _crc(store: Store, name: str) -> int | None:
    checksum = _Checksum()
    try:
        store.get(name, checksum)
    except FileNotFoundError:
        return None
    return checksum.crc


class _Checksum:
    crc = 0

    def write(self, data: bytes) -> None:
        self.crc = zlib.crc32(data, self.crc)
