"""A copy of a job's event files that a running TensorBoard can follow.

TensorBoard keeps each file open and reads on from where it was, so a copy must grow in place. One that was replaced
by a longer one would go unseen.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from typing import IO

from tfrun.runtime.files import path_in
from tfrun.runtime.stores import Store

# What TensorBoard's plugins read besides events.
_PLUGIN_FILES = ("projector_config.pbtxt", ".tsv", ".xplane.pb")


def is_for_tensorboard(name: str) -> bool:
    return "tfevents" in os.path.basename(name) or name.endswith(_PLUGIN_FILES)


def size_in(folder: str, name: str) -> int:
    try:
        return os.path.getsize(path_in(folder, name))
    except FileNotFoundError:
        return 0


def extend(folder: str, name: str, rest: IO[bytes]) -> None:
    path = path_in(folder, name)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "ab") as file:
        shutil.copyfileobj(rest, file)


class EventCopy:
    def __init__(self, store: Store, folder: str) -> None:
        self._store, self._folder = store, folder
        self._versions: dict[str, str] = {}

    def refresh(self) -> None:
        """Blocks, and raises StoreError."""
        import tempfile

        os.makedirs(self._folder, exist_ok=True)
        for name, version in self._store.versions().items():
            if is_for_tensorboard(name) and self._versions.get(name) != version:
                with contextlib.suppress(FileNotFoundError), tempfile.TemporaryFile(dir=self._folder) as whole:
                    self._store.get(name, whole)
                    whole.seek(size_in(self._folder, name))
                    extend(self._folder, name, whole)
                    self._versions[name] = version
