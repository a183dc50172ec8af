"""Packing a held job's project as an archive that its machines may already have, and the few files beside that.

The archive is reused only while each file in it is unchanged. Every job's record has a copy of it, which must not
keep what the user has since taken out, such as a password.
"""

from __future__ import annotations

import base64
import glob
import hashlib
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tfrun.core.errors import TfrunError
from tfrun.packing.archives import Archive, pack, total_bytes
from tfrun.runtime import files
from tfrun.runtime.debug import suppress
from tfrun.runtime.record.documents import read_document, write_document
from tfrun.runtime.record.job_document import Changes

_INDEX_FILE = "archive.json"
# The files beside the archive travel in the job's document. With more than this, they go into a new archive.
_MOST_FILES, _MOST_BYTES, _MOST_PACKED_BYTES = 500, 2**20, 128 * 2**10
# How much of that is spent on files that have not been edited yet.
_LIKELY_FILES, _LIKELY_BYTES = 50, 128 * 2**10


@dataclass
class Packed:
    archive: Archive
    changes: Changes | None = None
    # For a new archive that later jobs may build on: the stamp of each of its files.
    stamps: dict[str, str] | None = None

    def keep(self, folder: str) -> None:
        """Make a new archive the one that `pack_changes` compares with. Raises OSError."""
        if self.stamps is None:
            return
        for old in glob.glob(f"{glob.escape(folder)}/*.tar.gz"):
            os.unlink(old)
        with files.replacing(os.path.join(folder, f"{self.archive.sha256}.tar.gz")) as file:
            file.writelines(self.archive.chunks())
        index = {"sha256": self.archive.sha256, "size": self.archive.size, "stamps": self.stamps}
        write_document(os.path.join(folder, _INDEX_FILE), index)


def pack_changes(contents: Mapping[str, str | bytes], likely: Iterable[str], label: str, folder: str) -> Packed:
    """Reuse the archive that is kept in `folder`, or else make one without the files that are being edited.

    `likely` names the files that may be edited next, the likeliest first.
    """
    now = time.time()
    stamps = {
        name: files.settled_stamp(source, now) if isinstance(source, str) else hashlib.sha256(source).hexdigest()
        for name, source in contents.items()
    }
    edited = {name for name, stamp in stamps.items() if not stamp}
    with suppress(OSError, TfrunError, KeyError):
        index = read_document(os.path.join(folder, _INDEX_FILE)) or {}
        path, kept = os.path.join(folder, f"{index['sha256']}.tar.gz"), index["stamps"]
        edited |= {name for name, stamp in stamps.items() if kept.get(name) != stamp}
        is_current = kept.keys() <= stamps.keys() - edited and os.path.getsize(path) == index["size"]
        if is_current and (changes := _changes(contents, edited)):
            return Packed(Archive(open(path, "rb"), index["size"], index["sha256"]), changes)
    expected = _first_few(contents, likely)
    for apart in (edited | expected, expected):
        if changes := _changes(contents, apart):
            rest = {name: source for name, source in contents.items() if name not in apart}
            return Packed(pack(rest, label), changes, {name: stamps[name] for name in rest})
    return Packed(pack(contents, label), stamps=stamps)


def _first_few(contents: Mapping[str, str | bytes], names: Iterable[str]) -> set[str]:
    chosen, room = set[str](), _LIKELY_BYTES
    for name in filter(contents.__contains__, names):
        if len(chosen) < _LIKELY_FILES and (size := total_bytes({name: contents[name]})) <= room:
            chosen.add(name)
            room -= size
    return chosen


def _changes(contents: Mapping[str, str | bytes], names: set[str]) -> Changes | None:
    """None if these files are too many, or too large."""
    chosen = {name: contents[name] for name in names}
    if len(chosen) > _MOST_FILES or total_bytes(chosen) > _MOST_BYTES:
        return None
    packed = b"".join(pack(chosen, "Packing the changes").chunks())
    return {"archive": base64.b64encode(packed).decode()} if len(packed) <= _MOST_PACKED_BYTES else None
