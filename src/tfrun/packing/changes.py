"""Packing only what has changed in a project since the archive that its held machines already have."""

from __future__ import annotations

import base64
import glob
import hashlib
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass

from tfrun.core.errors import TfrunError
from tfrun.packing.archives import Archive, pack, total_bytes
from tfrun.runtime import files
from tfrun.runtime.debug import suppress
from tfrun.runtime.record.documents import read_document, write_document
from tfrun.runtime.record.job_document import Changes

_INDEX_FILE = "archive.json"
# Changes travel in the job's document. With more than this, all is packed again.
_MOST_FILES, _MOST_BYTES, _MOST_PACKED_BYTES = 500, 2**20, 128 * 2**10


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


def pack_changes(contents: Mapping[str, str | bytes], label: str, folder: str) -> Packed:
    """As `pack`, or else the archive that is kept in `folder`, with the changes since."""
    now = time.time()
    stamps = {
        name: files.settled_stamp(source, now) if isinstance(source, str) else hashlib.sha256(source).hexdigest()
        for name, source in contents.items()
    }
    with suppress(OSError, TfrunError, KeyError):
        index = read_document(os.path.join(folder, _INDEX_FILE)) or {}
        path = os.path.join(folder, f"{index['sha256']}.tar.gz")
        if os.path.getsize(path) == index["size"] and (changes := _changes(contents, stamps, index["stamps"])):
            return Packed(Archive(open(path, "rb"), index["size"], index["sha256"]), changes)
    return Packed(pack(contents, label), stamps=stamps)


def _changes(contents: Mapping[str, str | bytes], stamps: dict[str, str], earlier: dict[str, str]) -> Changes | None:
    """None if they are too many, or if a file has been removed or left out: the old archive would still carry it."""
    if earlier.keys() - stamps.keys():
        return None
    edited = {name: contents[name] for name, stamp in stamps.items() if not stamp or earlier.get(name) != stamp}
    outdated = [name for name in earlier if name in edited]
    if len(edited) > _MOST_FILES or total_bytes(edited) > _MOST_BYTES:
        return None
    packed = b"".join(pack(edited, "Packing the changes").chunks())
    if len(packed) > _MOST_PACKED_BYTES:
        return None
    return {"archive": base64.b64encode(packed).decode(), "outdated": outdated}
