"""`--resume`: a copy of a job's outputs, or of a folder or URL, for a new job to start with."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from tfrun.backends import home, registry
from tfrun.backends.base import Backend, Tell
from tfrun.backends.copying import copy_outputs
from tfrun.backends.locations import open_location
from tfrun.client import known_sweeps
from tfrun.client.handle import Handle
from tfrun.client.outputs import open_outputs
from tfrun.config.text_files import shown
from tfrun.config.values import URL, is_job_name
from tfrun.core.errors import BackendError, BadInput, NoSuchJob
from tfrun.payload.call_function import RESULT_FILE
from tfrun.runtime.debug import suppress
from tfrun.runtime.record.documents import OUTPUTS_DIR
from tfrun.runtime.storage import ownership
from tfrun.runtime.storage.checkpoint_folders import StoredFolders, left_out_notice
from tfrun.runtime.storage.folder import FolderStore


def find_source(word: str, target: Backend, cwd: str = "") -> Handle | str:
    """The job of that name, or else the folder or URL. `cwd` is where the word was typed, if that was not here."""
    path = os.path.join(cwd, word)
    if is_job_name(word):
        try:
            return Handle(word, _backend_of(word, target))
        except NoSuchJob as error:
            if not os.path.isdir(path):
                raise NoSuchJob(f"--resume: {known_sweeps.explained(error, word)}") from error
    if re.match(URL, word):
        return word
    if not os.path.isdir(path):
        raise BadInput(f"--resume: {shown(word)} is not a folder. Name a job, a folder or a store's URL.")
    return os.path.abspath(path)


def copy_source(source: Handle | str, folder: str, access: Mapping[str, Any], tell: Tell) -> None:
    """Fill a new folder. `access` is the new job's own, as in StoreFolder."""
    try:
        if isinstance(source, Handle):
            _copy_job(source, folder, tell)
        else:
            _copy_location(source, folder, access)
        _leave_out_unfinished(FolderStore(folder), tell)
    except OSError as error:
        raise home.unwritable(error) from error
    with suppress(FileNotFoundError):
        os.unlink(os.path.join(folder, RESULT_FILE))
    if os.listdir(folder):
        return
    if not isinstance(source, Handle):
        raise BadInput(f"--resume: there are no files in {shown(source)}. Check the address.")
    tell(f"{source.name} left no outputs, so this job starts from nothing.")


def _leave_out_unfinished(copy: FolderStore, tell: Tell) -> None:
    folders = StoredFolders(copy, copy.list())
    for unfinished in folders.unfinished():
        copy.remove(folders.contents[unfinished])
        tell(left_out_notice(unfinished))


def _backend_of(name: str, target: Backend) -> Backend:
    if not os.path.isdir(home.job_dir(name)):
        with suppress(NoSuchJob):
            target.open(name)
            return target
    backend = registry.backend_of(name)
    backend.open(name)
    return backend


def _copy_job(job: Handle, folder: str, tell: Tell) -> None:
    with open_outputs(job.open()) as outputs:
        if outputs.is_running:
            tell(f"{job.name} is still running, so this job starts from its outputs as they are now.")
        outputs.copy_to(folder)


def _copy_location(url: str, folder: str, access: Mapping[str, Any]) -> None:
    with open_location(url.rstrip("/") or "/", {**access, "read_only": True}) as store:
        mark = ownership.mark_of(store)
        # A fetched copy may hold a status.json of the script's, but then has no outputs/.
        is_job_folder = mark or (ownership.recorded_start(store) is not None and store.at(OUTPUTS_DIR).list())
        copy_outputs([store.at(OUTPUTS_DIR) if is_job_folder else store], folder, is_running=False)
        if mark and (ownership.is_being_removed(mark) or store.read(ownership.OWNER_FILE) != mark):
            raise BackendError(f"--resume: {shown(url)} is being removed, so its files are not whole.")
