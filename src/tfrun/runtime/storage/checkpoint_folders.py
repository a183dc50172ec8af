"""Checkpoints that are a numbered folder, such as `checkpoint-500`, and which of them a store holds whole.

PyTorch's and JAX's libraries save these, often with a file from each task, and a restart takes the highest number. No
file says that the others are there, so a task keeps a mark in the stored folder while it uploads its part.
"""

from __future__ import annotations

import itertools
import posixpath
import re
from typing import Collection

from tfrun.runtime.storage.file_groups import PART_SUFFIXES
from tfrun.runtime.storage.store import LINK_SUFFIX, Store

# What a killed task left half written is kept under this suffix, if the store has no whole copy. A mark has it too.
INCOMPLETE_SUFFIX = ".tfrun-incomplete"

_NAMED = re.compile(r"(?i)(?:checkpoint|ckpt|chkpt|(?:global_?)?step|epoch|iter(?:ation)?)[-_=]?\d+")
_NUMBERED = re.compile(r"(.*?)(\d+)")
_MARK = re.compile(rf"/\.[\w-]+{re.escape(INCOMPLETE_SUFFIX)}$")
# Orbax's folder may have any name that ends in a number, and is known by this file.
_ORBAX_FILE = "_CHECKPOINT_METADATA"
_SHARD = re.compile(rb"__\d+_\d+\.distcp")


def mark_of(folder: str, task: str) -> str:
    return f"{folder}/.{task}{INCOMPLETE_SUFFIX}"


def is_mark(name: str) -> bool:
    return name.endswith(INCOMPLETE_SUFFIX) and _MARK.search(name) is not None


def is_shard(name: str) -> bool:
    """Whether a number in the name tells which piece of one save it is, and not which save."""
    return re.search(r"-of-\d+|\.distcp$|rank", posixpath.basename(name)) is not None


def left_out_notice(folder: str) -> str:
    return f"{folder} was not stored whole, so the job goes on without it."


class CheckpointFolders:
    """Sorts these names into their checkpoints' folders."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        beside = (posixpath.dirname(name) for name in names if name.endswith(f"/{_ORBAX_FILE}"))
        self._of_orbax = {folder for folder in beside if _NUMBERED.fullmatch(folder)}
        self._marked = {posixpath.dirname(name) for name in names if is_mark(name)}

    def of(self, name: str) -> str | None:
        """The innermost checkpoint's folder that holds this file."""
        folder = name
        while folder := folder.rpartition("/")[0]:
            if folder in self._of_orbax or folder in self._marked or _NAMED.fullmatch(folder.rpartition("/")[2]):
                return folder
        return None

    def is_part(self, name: str) -> bool:
        """Whether its checkpoint needs this file, unlike a picture or a result that is kept beside it."""
        folder = self.of(name)
        return folder is not None and (folder in self._of_orbax or name.endswith(PART_SUFFIXES))

    def contents(self) -> dict[str, list[str]]:
        """The files in each folder that has a part or a mark."""
        found: dict[str, list[str]] = {}
        for name in self._names:
            if folder := self.of(name):
                found.setdefault(folder, []).append(name)
        return {folder: own for folder, own in found.items() if folder in self._marked or any(map(self.is_part, own))}


class StoredFolders:
    """The checkpoints' folders among `names`, a listing of `store`. Methods raise StoreError."""

    def __init__(self, store: Store, names: Collection[str]) -> None:
        self._store = store
        self._whole: dict[str, bool] = {}
        self.contents = CheckpointFolders(names).contents()
        pointers = (
            name for name in names if name.endswith(LINK_SUFFIX) or posixpath.basename(name).startswith("latest")
        )
        self._with_pointer = set(map(posixpath.dirname, pointers))

    def is_whole(self, folder: str) -> bool:
        if folder not in self._whole:
            self._whole[folder] = not any(map(is_mark, self.contents[folder])) and not self._lacks_shards(folder)
        return self._whole[folder]

    def is_needed(self, folder: str) -> bool:
        """Whether it is whole, and none of those that come after it is yet."""
        later = [each for each in self.contents if _follows(each, folder)]
        return folder in self.contents and bool(later) and self.is_whole(folder) and not any(map(self.is_whole, later))

    def unfinished(self) -> list[str]:
        """The folders that a restart must not find: in each series, those after the last whole one.

        Where there is none to fall back on, or a link or file says which is the latest, the script is left to judge.
        """
        series: dict[str, list[str]] = {}
        for folder in sorted(self.contents, key=_place):
            if posixpath.dirname(folder) not in self._with_pointer:
                series.setdefault(_place(folder)[0], []).append(folder)
        found = []
        for folders in series.values():
            after = list(itertools.takewhile(lambda folder: not self.is_whole(folder), reversed(folders)))
            found += after if after != folders[::-1] else []
        return sorted(found, key=_place)

    def _lacks_shards(self, folder: str) -> bool:
        """Of torch.distributed.checkpoint, whose `.metadata` names a shard from each process."""
        names = set(self.contents[folder])
        for parent in {posixpath.dirname(name) for name in names if name.endswith((".distcp", "/.metadata"))}:
            if f"{parent}/.metadata" in names:
                shards = _SHARD.findall(self._store.read(f"{parent}/.metadata") or b"")
                if not names.issuperset(f"{parent}/{shard.decode()}" for shard in shards):
                    return True
            elif not any(name.endswith(".metadata") for name in names):
                return True
        return False


def _place(folder: str) -> tuple[str, int]:
    """The series that a folder belongs to, and its number in that."""
    found = _NUMBERED.fullmatch(folder)
    return (found[1], int(found[2])) if found else (folder, 0)


def _follows(folder: str, other: str) -> bool:
    (series, number), (other_series, other_number) = _place(folder), _place(other)
    return series == other_series and number > other_number
