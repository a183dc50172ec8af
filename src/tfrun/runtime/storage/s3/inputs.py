"""Copying an `--input` from a bucket, in a way that a later try can continue."""

from __future__ import annotations

import hashlib
import os
from typing import Mapping

from tfrun.runtime.debug import suppress
from tfrun.runtime.files import path_in
from tfrun.runtime.storage import transfer
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.storage.s3.replies import ServiceError
from tfrun.runtime.storage.s3.store import S3Store
from tfrun.runtime.storage.store import LINK_SUFFIX, FileInfo, StoreError, for_each

_JOURNAL = "whole"


def copy_input(url: str, env: Mapping[str, str], target: str, scratch: str) -> None:
    """Make `target` a copy of the prefix or the object at `url`. Raises StoreError, or OSError for the local disk.

    `scratch` holds what an earlier try achieved, and must be on the file system of `target`.
    """
    store, files, is_object = _find(url, env)
    links = {} if is_object else {name: 0 for name in files if name.endswith(LINK_SUFFIX)}
    # Progress is kept by name and version, so a file that has changed since the last try is begun again.
    wanted = {_label(name, info): name for name, info in files.items() if name not in links}
    whole = _keep_progress(scratch, wanted)
    if not is_object:
        folder = FolderStore(target)
        folder.remove([name for name in folder.list() if name not in files])

    def copy(label: str) -> None:
        name, partial = wanted[label], os.path.join(scratch, label)
        path = target if is_object else path_in(target, name)
        if label in whole and os.path.isfile(path) and os.path.getsize(path) == files[name].size:
            return
        with open(partial, "ab") as file:
            store.get(name, file, file.tell(), files[name].version)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.replace(partial, path)
        journal.write(f"{label}\n".encode())

    try:
        with open(os.path.join(scratch, _JOURNAL), "ab", buffering=0) as journal:
            for_each(wanted, copy, store.parallel)
    except (FileExistsError, IsADirectoryError, NotADirectoryError, ValueError) as error:
        problem = f"--input: {url} holds a name that no file can have, or a file and a folder of one name ({error})."
        raise StoreError(f"{problem} Rename it.", permanent=True) from error
    if links and transfer.download(store, links, FolderStore(target)):
        raise StoreError(f"{url} changed while it was being copied")


def _find(url: str, env: Mapping[str, str]) -> tuple[S3Store, dict[str, FileInfo], bool]:
    """The store to read, its files, and whether `url` names one object."""
    store, problem = S3Store(url, env), StoreError(f"--input: there is nothing at {url}. Check the address.", True)
    try:
        if files := store.list():
            return store, files, False
    except ServiceError as error:
        # One object can be readable where its bucket cannot be listed.
        if error.code != "AccessDenied":
            raise
        problem = error
    parent, _, name = store.url.rpartition("/")
    if not parent.endswith(":/"):
        store = S3Store(parent, env)
        if info := store.info(name):
            return store, {name: info}, True
    raise problem


def _label(name: str, info: FileInfo) -> str:
    return hashlib.sha256(ascii((name, info.version)).encode()).hexdigest()[:32]


def _keep_progress(scratch: str, wanted: Mapping[str, str]) -> set[str]:
    """Drop partial files that are no longer wanted, and return the labels of the files that are whole."""
    os.makedirs(scratch, exist_ok=True)
    for name in set(os.listdir(scratch)) - {_JOURNAL, *wanted}:
        os.unlink(os.path.join(scratch, name))
    with suppress(FileNotFoundError), open(os.path.join(scratch, _JOURNAL), errors="replace") as journal:
        return set(journal.read().split())
    return set()
