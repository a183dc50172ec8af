"""Deleting a job, and setting one aside so that a new job can have its name."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace

from tfrun.backends import home
from tfrun.backends.base import Job, NoOutputs, OutputsGone, StoreFolder
from tfrun.backends.copying import store_errors
from tfrun.backends.locations import open_location
from tfrun.client.outputs import readable_status
from tfrun.config.plan import with_suffix
from tfrun.core.errors import BadInput
from tfrun.runtime.debug import suppress
from tfrun.runtime.record.documents import OUTPUTS_DIR
from tfrun.runtime.storage import ownership
from tfrun.runtime.storage.ownership import Owner
from tfrun.runtime.storage.store import Store

# With the rest of the new name, this fits every backend.
_KEPT_OF_NAME = 45


@dataclass(frozen=True)
class Deleted:
    # The job's folder in a `--store`, if that was left.
    store_left: str | None = None
    # It was left although its removal was asked for, since it does not carry this job's mark.
    is_foreign: bool = False


def delete(job: Job, outputs: bool) -> Deleted:
    """Stop the job, and remove what tfrun keeps of it. Its folder in a `--store` goes only with `outputs`."""
    folder = job.store_folder()
    if folder and outputs and not folder.run_id:
        raise BadInput(
            f"--outputs: nothing shows that {folder.url} is {job.name}'s own. Leave the flag out, and remove it."
        )
    if folder is None or not outputs:
        job.delete()
        return Deleted(folder.url if folder else None)
    _stop(job, at_once=True)
    folder = job.store_folder() or folder
    # First, so that the job is still there to try again with if the store fails.
    with open_location(folder.parent_url, folder.access) as parent:
        is_ours = _is_ours(parent, folder)
        if is_ours:
            ownership.remove(parent, folder.name, folder.run_id)
        is_foreign = not is_ours and bool(parent.at(folder.name).list())
    job.delete()
    return Deleted(folder.url, is_foreign=True) if is_foreign else Deleted()


def set_aside(job: Job) -> str | None:
    """Stop the job and free its name. Return the name that it now has, or None if it had no outputs and is gone."""
    _refuse_moving_into_pod(job)
    _stop(job, at_once=False)
    # Again, since it may have saved as it stopped.
    _refuse_moving_into_pod(job)
    folder = job.store_folder()
    new_name = _aside_name(job.name, folder)
    job.bring_home(required=True)
    has_outputs, moved = has_own_outputs(job), None
    if folder and folder.run_id:
        moved = replace(folder, url=f"{folder.parent_url.rstrip('/')}/{new_name}")
        with open_location(folder.parent_url, folder.access) as parent:
            is_ours, was_moved = _is_ours(parent, folder), _is_ours(parent, moved)
            if was_moved or (is_ours and (has_outputs or parent.at(folder.name).at(OUTPUTS_DIR).list())):
                ownership.move(parent, folder.name if is_ours else None, new_name, folder.run_id)
            else:
                moved = None
                if is_ours:
                    ownership.remove(parent, folder.name, folder.run_id)
    if not (has_outputs or moved):
        job.delete()
        return None
    job.set_aside(new_name, moved)
    return new_name


def has_own_outputs(job: Job) -> bool:
    with suppress(NoOutputs, OutputsGone), store_errors(), job.own_outputs() as own:
        if own and own.list():
            return True
    return bool(job.unsaved_outputs())


def _aside_name(name: str, folder: StoreFolder | None) -> str:
    """A replaced job's new name. With a store it comes from the run id, so a second try finishes a broken move."""
    stem = f"{name[:_KEPT_OF_NAME]}-replaced"
    return f"{stem}-{hashlib.sha256(folder.run_id.encode()).hexdigest()[:6]}" if folder else with_suffix(stem)


def _refuse_moving_into_pod(job: Job) -> None:
    if job.holds_outputs and home.is_in_pod() and has_own_outputs(job):
        raise BadInput(
            f"--if-exists replace: {job.name} holds outputs, which would be moved into this pod and end with it. "
            f"Fetch them and run `tfrun delete {job.name}`, or give such jobs a --store."
        )


def _stop(job: Job, at_once: bool) -> None:
    status = readable_status(job)
    if status and not status.ended:
        job.cancel(at_once)
        job.wait(None)


def _is_ours(parent: Store, folder: StoreFolder) -> bool:
    owner = ownership.owner_of(parent.at(folder.name), folder.run_id, folder.created_at)
    return owner in (Owner.THIS_RUN, Owner.REMOVING)
