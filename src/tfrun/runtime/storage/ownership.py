"""The mark that says which run a job's folder in a `--store` belongs to. No other run uses it or removes it."""

from __future__ import annotations

import enum
import json
import re

from tfrun.runtime.debug import suppress
from tfrun.runtime.record import documents, log_files
from tfrun.runtime.storage.store import Store, StoreError

OWNER_FILE = "run-id"
# Added to the mark before the first file is removed, so that a half-deleted folder is not read as complete.
_REMOVING = b" removing"
# A script or `fetch` may have written in folders of these names too.
_OWN_FILES = {documents.FENCES_DIR: r"[a-z]+-\d+\.json", log_files.PARTS_DIR: r"\d{6}[-\w]*\.jsonl"}


class Owner(enum.Enum):
    THIS_RUN = enum.auto()
    # This run too, but its removal has begun.
    REMOVING = enum.auto()
    ANOTHER_RUN = enum.auto()
    NOBODY = enum.auto()


class Taken(StoreError):
    def __init__(self, folder: Store) -> None:
        super().__init__(f"{folder.url} already holds files. Choose another --name, or move them away.", permanent=True)


def claim(folder: Store, run_id: str) -> None:
    """Mark an empty folder as this run's. Harmless for one that already is."""
    names = folder.list()
    mark = folder.read(OWNER_FILE) if OWNER_FILE in names else None
    if not names:
        mark = folder.claim(OWNER_FILE, run_id.encode())
    if mark != run_id.encode():
        raise Taken(folder)


def owner_of(folder: Store, run_id: str, created_at: float) -> Owner:
    mark = folder.read(OWNER_FILE)
    if mark is not None:
        ours = {run_id.encode(): Owner.THIS_RUN, run_id.encode() + _REMOVING: Owner.REMOVING}
        return ours.get(mark, Owner.ANOTHER_RUN)
    # In format 1 only Kubernetes marked its folders. The others are known by the status that the job wrote there.
    started = recorded_start(folder)
    return Owner.NOBODY if started is None else Owner.THIS_RUN if started == created_at else Owner.ANOTHER_RUN


def mark_of(folder: Store) -> bytes | None:
    """The mark of a job's folder. None for any other folder, though a script has written a file of that name there."""
    mark = folder.read(OWNER_FILE)
    if mark is None or is_being_removed(mark) or recorded_start(folder) is not None:
        return mark
    own = {OWNER_FILE, documents.OUTPUTS_DIR, documents.LEDGER_FILE, log_files.LOG_FILE, *_OWN_FILES}
    return mark if {name.partition("/")[0] for name in folder.list()} <= own | {documents.STATUS_FILE} else None


def is_being_removed(mark: bytes) -> bool:
    return mark.endswith(_REMOVING)


def recorded_start(folder: Store) -> float | None:
    """When the job whose record the folder holds was created. None if it holds no record."""
    try:
        return float(json.loads(folder.read(documents.STATUS_FILE) or b"")["created_at"])
    except (ValueError, KeyError, TypeError):
        return None


def move(store: Store, name: str | None, new_name: str, run_id: str) -> None:
    """Rename the run's folder, or finish doing so. `name` is None if nothing of the run is left under its old name."""
    if name:
        # A bucket moves file by file, and until the end neither folder may be taken for the whole.
        store.at(name).write(OWNER_FILE, run_id.encode() + _REMOVING)
        store.move(name, new_name)
    store.at(new_name).write(OWNER_FILE, run_id.encode())


def remove(store: Store, name: str, run_id: str) -> None:
    """Remove what the run wrote in its folder `name`, and the folder itself unless the user has put files there."""
    folder = store.at(name)
    folder.write(OWNER_FILE, run_id.encode() + _REMOVING)
    # Many S3 policies do not allow this.
    with suppress(StoreError):
        folder.remove_unfinished(0)
    folder.remove_folder(documents.OUTPUTS_DIR)
    for inner, own_names in _OWN_FILES.items():
        folder.remove([f"{inner}/{file}" for file in folder.at(inner).list() if re.fullmatch(own_names, file)])
    folder.remove([documents.LEDGER_FILE, documents.STATUS_FILE, log_files.LOG_FILE, log_files.OLDER_LOG_FILE])
    # Last, so that a removal which is cut short can be finished.
    folder.remove([OWNER_FILE])
    if not folder.list():
        store.remove_folder(name)
