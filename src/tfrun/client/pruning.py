"""Removing the records of jobs that ended long ago, and what broken uploads and caches have piled up."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tfrun.backends import home, registry
from tfrun.backends.base import Job, NoOutputs, Tell
from tfrun.client import deleting
from tfrun.client.handle import may_have_outputs
from tfrun.client.outputs import open_outputs
from tfrun.config.backends import BACKENDS, LOCAL
from tfrun.core.errors import NoSuchJob, TfrunError
from tfrun.core.status import JobStatus
from tfrun.runtime.debug import suppress


@dataclass(frozen=True)
class Pruned:
    name: str
    # It is old enough, but stays for the sake of its outputs.
    spared: bool = False
    # Why it could not be removed.
    error: str = ""
    # How many broken uploads were cleared from among the outputs that stay.
    broken_uploads: int = 0


def prune(
    named: registry.Where, ended_before: float, with_outputs: bool, dry_run: bool, warn: Tell
) -> Iterator[Pruned]:
    """Oldest first. Looks on this machine unless a place is named, and only at jobs submitted from here."""
    where = _place(named)
    for status in reversed(registry.all_jobs(where, warn)):
        name = status.name
        if not status.ended or (status.ended_at or status.created_at + status.duration_s) > ended_before:
            continue
        try:
            job = registry.backend_of(name, where).open(name)
            # Deleting stops a job, and a new one may have taken the name since the list was made.
            if not _is_ours(status) or not (job.status() if dry_run else job.wait(0)).ended:
                continue
            folder = job.store_folder()
            # tfrun's own are listed, since the status names the place that they had before any move of TFRUN_HOME.
            if not with_outputs and (deleting.has_own_outputs(job) or (folder and may_have_outputs(status))):
                yield Pruned(name, spared=True, broken_uploads=0 if dry_run else _clear_uploads(job, warn))
                continue
            if not dry_run:
                deleting.delete(job, with_outputs and bool(folder and folder.run_id))
        except NoSuchJob:
            continue
        except TfrunError as error:
            yield Pruned(name, error=str(error))
        else:
            yield Pruned(name)


def clear_caches(named: registry.Where, older_than_s: float, dry_run: bool) -> list[str]:
    if not dry_run:
        home.clear_abandoned()
    return registry.backend_at(_place(named)).clear_caches(older_than_s, dry_run)


def _is_ours(job: JobStatus) -> bool:
    """Whether this machine submitted the job. On a shared cluster, a colleague's may have the name of one of ours."""
    if BACKENDS[job.backend].is_local:
        return True
    note = home.readable_document(job.name)
    if note.get("backend") != job.backend or note["created_at"] < job.created_at:
        return False
    return registry.open_backend(job.backend, note["where"]).open(job.name).status().created_at == job.created_at


def _clear_uploads(job: Job, warn: Tell) -> int:
    try:
        with suppress(NoSuchJob, NoOutputs), open_outputs(job) as outputs:
            return 0 if outputs.is_running else sum(store.remove_unfinished(0) for store in outputs.layers)
    except TfrunError as error:
        warn(f"the outputs of {job.name} were not searched for broken uploads: {error}")
    return 0


def _place(named: registry.Where) -> registry.Where:
    return named if any(named.values()) else {"backend": LOCAL}
