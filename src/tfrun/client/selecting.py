"""Choosing among jobs by their state, labels and project."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from tfrun.backends import home
from tfrun.config.job_file import find_project_file
from tfrun.core.errors import BadInput
from tfrun.core.ledger import FINAL_STATES, PENDING, RESTARTING, RUNNING, SUSPENDED, UNKNOWN
from tfrun.core.status import JobStatus, Listed

_STATES = [state.lower() for state in (PENDING, RUNNING, RESTARTING, SUSPENDED, *FINAL_STATES, UNKNOWN)]


def selector(states: Sequence[str], labels: Sequence[str], project: str | None) -> Callable[[JobStatus | Listed], bool]:
    """A job must have one of the states, and all of the labels. Raises BadInput."""
    wanted = {state.strip().lower() for each in states for state in each.split(",")}
    if unknown := sorted(wanted - set(_STATES)):
        raise BadInput(f"--state: {unknown[0]!r} is not known. Choose among {', '.join(_STATES)}.")
    if project is not None:
        project_file = find_project_file(os.path.abspath(project))
        project = os.path.realpath(os.path.dirname(project_file) if project_file else project)

    def is_chosen(job: JobStatus | Listed) -> bool:
        pairs = (label.partition("=") for label in labels)
        has_labels = all(key in job.labels and (not equals or job.labels[key] == value) for key, equals, value in pairs)
        has_state = not wanted or job.state.lower() in wanted
        return has_labels and has_state and (project is None or project == _project_of(job))

    return is_chosen


def _project_of(job: JobStatus | Listed) -> str:
    """The real path of its project. An older job's status lacks it, and its job.json is read instead."""
    path = job.project or home.readable_document(job.name).get("project")
    return os.path.realpath(path) if path else ""
