"""A local job's `job.json`."""

from __future__ import annotations

from tfrun.runtime.record.job_document import JobDocument

INPUTS_DIR = "inputs"


class LocalDocument(JobDocument):
    # Every job submitted from this machine has these four in its job.json here, whatever its backend.
    name: str
    where: dict[str, str]
    project: str
    started_in: str
    # A folder of restored code, which goes when the job is deleted.
    restored_dir: str | None
    machine: str
    # The supervisor's, on loopback.
    port: int
    python: str
    # For all tasks, and for each.
    variables: dict[str, str]
    task_variables: dict[str, dict[str, str]]
    # The roles whose program is known to import the framework, so that even their first start can be warm.
    warm_roles: list[str]
