"""Copying a job's outputs to this machine: all of them or an error, and so that the copy stands alone."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable, Iterator

from tfrun.core.errors import BackendError
from tfrun.core.units import name_some
from tfrun.packing.progress import progress_bar
from tfrun.runtime.storage import checkpoints, integrity
from tfrun.runtime.storage.checkpoint_folders import is_mark
from tfrun.runtime.storage.file_groups import is_weights
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.storage.staging import STAGED, finish_in_copy
from tfrun.runtime.storage.store import FileInfo, Store, StoreError
from tfrun.runtime.storage.transfer import download

_PASSES = 5
_PAUSE_S = 0.5


@contextlib.contextmanager
def store_errors() -> Iterator[None]:
    """Turn a store's errors into those that the command line prints."""
    try:
        yield
    except StoreError as error:
        raise BackendError(str(error)) from error


def copy_outputs(layers: Iterable[Store], folder: str, is_running: bool) -> None:
    """Fill a new folder, with each store laid over the one before. Raises StoreError, or OSError for the folder."""
    copy = FolderStore(folder)
    names: dict[str, FileInfo] = {}
    for store in layers:
        finish_in_copy(copy, (_copy_changing if is_running else _copy_settled)(store, copy))
        before, names = names, copy.list()
        # A later layer has the files that the store refused, so their folders are whole after all.
        added = names.keys() - before.keys()
        marks = [(mark, mark.rpartition("/")[0] + "/") for mark in filter(is_mark, before)]
        copy.remove(mark for mark, folder in marks if any(name.startswith(folder) for name in added))
    for pointer in filter(checkpoints.is_pointer, names):
        content = copy.read(pointer) or b""
        if (relative := checkpoints.with_relative_paths(pointer, content, names)) != content:
            copy.write(pointer, relative)


def _copy_settled(store: Store, copy: FolderStore) -> dict[str, FileInfo]:
    files = store.list()
    # Listed twice, since a listing that a removal overtakes is short without any error.
    if _download(store, files, copy) or store.list() != files:
        raise StoreError(f"the files in {store.url} were changed or removed while they were copied. Try again.")
    return files


def _copy_changing(store: Store, copy: FolderStore) -> dict[str, FileInfo]:
    """Copy until the checkpoints that the pointers name are whole. A running job removes old ones meanwhile."""
    copied: dict[str, FileInfo] = {}
    for passes_left in reversed(range(_PASSES)):
        # The pointers come first, so that the listing after them holds all that they name.
        pointers = {name: info for name, info in store.list().items() if checkpoints.is_pointer(name)}
        gone = set(_download(store, pointers, copy))
        files = {name: info for name, info in store.list().items() if not checkpoints.is_pointer(name)}
        copy.remove(set(copied) - set(files))
        due = {name: info for name, info in files.items() if copied.get(name) != info}
        missing = _download(store, due, copy)
        copy.remove(missing)
        copied = {name: files[name] for name in files.keys() - missing}
        broken = [name for name in pointers.keys() - gone if not _names_whole_checkpoint(name, copy, copied, missing)]
        # Keras rewrites a model in place. One that is still torn after a pause is as the job left it.
        models = [name for name in due.keys() - missing if is_weights(name)]
        after = store.list() if models and passes_left else {}
        broken += [name for name in models if _is_torn(name, copy) or (passes_left and after.get(name) != due[name])]
        # Staged files go once they are under their own names, which may have been copied before that.
        broken += [name for name in missing if passes_left and name.startswith(STAGED)]
        if not broken:
            return copied
        time.sleep(_PAUSE_S)
    raise StoreError(
        f"the job rewrites {name_some(broken)} faster than a whole version can be copied. "
        "Cancel the job first, or have it keep more checkpoints."
    )


def _is_torn(name: str, copy: FolderStore) -> bool:
    with copy.open(name) as file:
        return integrity.is_torn(name, file)


def _names_whole_checkpoint(pointer: str, copy: FolderStore, copied: Iterable[str], missing: Iterable[str]) -> bool:
    latest = checkpoints.latest_name(copy.read(pointer) or b"")

    def has_part(names: Iterable[str]) -> bool:
        return any(os.path.basename(name).startswith(f"{latest}.") or f"/{latest}/" in f"/{name}" for name in names)

    return latest is None or (has_part(copied) and not has_part(missing))


def _download(store: Store, files: dict[str, FileInfo], copy: FolderStore) -> list[str]:
    with progress_bar("Fetching", sum(info.size for info in files.values())) as advance:
        return list(download(store, dict.fromkeys(files, 0), copy, advance))
