"""Finding the backend of a plan, or of a job by its name. A backend is imported only when it is needed."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from tfrun.backends import home
from tfrun.backends.base import Backend
from tfrun.core.errors import BadInput, NoSuchJob
from tfrun.core.status import JobStatus
from tfrun.formats.job_file import find_project_file
from tfrun.formats.options import LOCAL
from tfrun.runtime.record import UnreadableRecord


def open_backend(name: str, where: Mapping[str, Any]) -> Backend:
    if name == LOCAL:
        from tfrun.backends.local.backend import LocalBackend

        return LocalBackend()
    raise BadInput(f"this tfrun has no {name} backend. Use --backend local.")


def backend_of(job: str) -> Backend:
    try:
        document = home.job_document(job)
    except UnreadableRecord:
        return open_backend(LOCAL, {})
    if document is None:
        raise home.no_such_job(job)
    return open_backend(document["backend"], document["where"])


def all_jobs() -> list[JobStatus]:
    """Newest first."""
    return sorted(open_backend(LOCAL, {}).jobs(), key=lambda job: -job.created_at)


def latest_job() -> str:
    """The name of the newest job of the project that the current folder belongs to."""
    project_file = find_project_file(os.getcwd())
    project = os.path.dirname(project_file) if project_file else os.getcwd()
    own = [job for job in home.job_documents() if project in (job["project"], job.get("started_in"))]
    if not own:
        raise NoSuchJob(f"no job has been run from {project}. Name one; `tfrun status` lists them.")
    return str(max(own, key=lambda job: job["created_at"])["name"])
