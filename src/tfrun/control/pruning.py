"""Removing the records of jobs that ended long ago."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass

from tfrun.backends import home, registry
from tfrun.backends.base import Tell
from tfrun.core.errors import NoSuchJob, TfrunError
from tfrun.core.status import JobStatus
from tfrun.formats.options import LOCAL


@dataclass(frozen=True)
class Pruned:
    name: str
    # It is old enough, but stays for the sake of its outputs.
    spared: bool = False
    # Why it could not be removed.
    error: str = ""


def prune(
    named: registry.Where, ended_before: float, with_outputs: bool, dry_run: bool, warn: Tell
) -> Iterator[Pruned]:
    """Oldest first. Looks on this machine unless a place is named, and only at jobs submitted from here."""
    where = named if any(named.values()) else {"backend": LOCAL}
    for job in reversed(registry.all_jobs(where, warn)):
        if not job.ended or (job.ended_at or job.created_at + job.duration_s) > ended_before or not _is_ours(job):
            continue
        if _may_hold_outputs(job) and not with_outputs:
            yield Pruned(job.name, spared=True)
            continue
        try:
            backend = registry.backend_of(job.name, where)
            # Deleting stops a job, and a new one may have taken the name since the list was made.
            if not backend.status(job.name).ended:
                continue
            if not dry_run:
                backend.delete(job.name)
        except NoSuchJob:
            continue
        except TfrunError as error:
            yield Pruned(job.name, error=str(error))
        else:
            yield Pruned(job.name)


def _is_ours(job: JobStatus) -> bool:
    """A namespace or a queue is shared with other people."""
    return job.backend == LOCAL or any(known["backend"] == job.backend for known in home.job_documents([job.name]))


def _may_hold_outputs(job: JobStatus) -> bool:
    if job.backend != LOCAL or job.outputs is None:
        return job.outputs is not None
    try:
        return bool(os.listdir(job.outputs))
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
