"""The code and packages that a task leaves in its hold, and that the next job takes over as they were laid out."""

from __future__ import annotations

import json
import os
import stat
from typing import Callable, Container

from tfrun.runtime import files
from tfrun.runtime.debug import suppress


class KeptFolder:
    """A folder that is at `path` while a task runs, and at `place` in the hold between jobs. Methods block."""

    def __init__(self, path: str, place: str, spared: Container[str] = ()) -> None:
        """Folders with a name in `spared` are caches, which may stay as they are."""
        self._path, self._place, self._index_path, self._spared = path, place, f"{place}.json", spared

    def take(self, identity: str) -> set[str] | None:
        """Move the folder from the hold to `path`, delete changed and new files, and return the names to restore.

        Return None, and leave nothing at `path`, if none with this identity is kept.
        """
        files.remove_tree(self._path)
        with suppress(OSError, ValueError), open(self._index_path) as file:
            index = json.load(file)
            if identity and index["identity"] == identity:
                os.rename(self._place, self._path)
                wanted: dict[str, str] = index["stamps"]
                return wanted.keys() - self._scan(self._path, "", lambda name, stamp: wanted.get(name) == stamp).keys()
        for path in (self._index_path, self._place, self._path):
            files.remove_tree(path)
        return None

    def record(self, identity: str) -> None:
        """Write the index of file stamps."""
        stamps = self._scan(self._path, "", lambda name, stamp: True)
        with files.replacing(self._index_path) as index:
            index.write(json.dumps({"identity": identity, "stamps": stamps}).encode())

    def leave(self) -> None:
        with suppress(OSError):
            os.rename(self._path, self._place)

    def _scan(self, folder: str, prefix: str, may_stay: Callable[[str, str], bool]) -> dict[str, str]:
        """Return each file's stamp. Remove those that may not stay, and folders that are then empty."""
        found = {}
        for entry in list(os.scandir(folder)):
            name, info = prefix + entry.name, entry.stat(follow_symlinks=False)
            if not stat.S_ISDIR(info.st_mode):
                stamp = files.strict_stamp(info)
                inner = {name: stamp} if may_stay(name, stamp) else {}
            elif entry.name in self._spared:
                continue
            else:
                is_open = info.st_mode & stat.S_IRWXU == stat.S_IRWXU
                inner = self._scan(entry.path, f"{name}/", may_stay) if is_open else {}
            if inner:
                found.update(inner)
            else:
                files.remove_tree(entry.path)
        return found
