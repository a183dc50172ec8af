"""Copying many files between a store and a folder of this machine."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
from typing import IO, Callable, Iterable, Iterator, Mapping, Sequence

from tfrun.runtime.debug import suppress
from tfrun.runtime.files import path_in, replacing
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.storage.store import LINK_SUFFIX, Store, StoreError, Writable, check_name, for_each

# Called with the size of each piece that has been copied.
Advance = Callable[[int], object]


def download(store: Store, offsets: Mapping[str, int], folder: FolderStore, advance: Advance = int) -> Sequence[str]:
    """Write each file, from its offset on, under its name in `folder`. Return the names that were not there.

    Raises StoreError for a fault of the store, and OSError for one of the folder.
    """
    links: dict[str, bytes] = {}
    checked: set[str] = set()

    def path_of(name: str) -> str:
        # Resolving links costs more than writing a small file, so it is done once for each folder.
        parent = name.rpartition("/")[0]
        if parent in checked:
            return os.path.join(folder.root, check_name(name))
        path = path_in(folder.root, name)
        checked.add(parent)
        return path

    @contextlib.contextmanager
    def target(name: str) -> Iterator[Writable]:
        if name.endswith(LINK_SUFFIX):
            content = io.BytesIO()
            yield content
            links[name] = content.getvalue()
            return
        with replacing(path_of(name)) as file:
            yield _Counted(file, advance)
        if isinstance(store, FolderStore):
            with suppress(OSError):  # Modes and times are kept where the file system has them.
                shutil.copystat(os.path.join(store.root, name), os.path.join(folder.root, name))

    try:
        missing = store.get_many(offsets, target)
        # Last, so that no file is written through one.
        for name, content in links.items():
            folder.link(name, content)
    except ValueError as error:
        raise StoreError(f"{store.url} holds a name that cannot be copied: {error}", permanent=True) from error
    return missing


def upload(folder: FolderStore, names: Iterable[str], store: Store, advance: Advance = int) -> None:
    """Raises StoreError for a fault of the store, and OSError for one of the folder."""

    def send(name: str) -> None:
        with folder.open(name) as file:
            store.put(name, _Counted(file, advance))

    for_each(names, send, store.parallel)


class _Counted:
    def __init__(self, file: IO[bytes], advance: Advance) -> None:
        self._file, self._advance = file, advance

    def read(self, count: int) -> bytes:
        data = self._file.read(count)
        self._advance(len(data))
        return data

    def write(self, data: bytes) -> None:
        self._advance(self._file.write(data))
