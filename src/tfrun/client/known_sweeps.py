"""What TFRUN_HOME knows of sweeps: the trials that were submitted from here, and a `--best` that no trial carries."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from tfrun.backends import home, registry
from tfrun.core.errors import BackendError, BadInput, NoSuchJob
from tfrun.core.status import JobStatus
from tfrun.runtime.debug import suppress
from tfrun.runtime.record.documents import UnreadableRecord, read_document, write_document

# A trial's name is its sweep's, a dash, and this many hexadecimal digits.
TRIAL_DIGITS = 6
_NOTES_DIR = "sweeps"


def possible_trials(sweep: str) -> list[str]:
    """The jobs that were submitted from this machine, and are named as the sweep's trials would be."""
    pattern = re.compile(rf"{re.escape(sweep)}-[0-9a-f]{{{TRIAL_DIGITS}}}")
    return list(filter(pattern.fullmatch, home.job_names()))


def exists(sweep: str) -> bool:
    """Whether a sweep of that name was started from this machine, and still has a trial that can be reached."""
    # A cluster that cannot be reached is tried once, and not for each trial.
    with suppress(BackendError):
        for name in possible_trials(sweep):
            with suppress(BadInput, UnreadableRecord):
                if registry.backend_of(name).open(name).status().sweep == sweep:
                    return True
    return False


def explained(error: NoSuchJob, name: str) -> str:
    """Why `name` was not found as a job's."""
    if exists(name):
        return f"{name} is a sweep. Name one of its trials, which `tfrun status {name}` lists."
    return str(error)


def remember_best(sweep: str, trials: Sequence[JobStatus], best: str) -> None:
    """Rank the sweep by `best` until it gets a newer trial. Raises BackendError if that cannot be stored."""
    note = {"best": best, "newest_trial_at": max(trial.created_at for trial in trials)}
    home.private_dir(_NOTES_DIR)
    try:
        write_document(_note_path(sweep), note)
    except OSError as error:
        raise home.unwritable(error) from error


def remembered_best(sweep: str, trials: Sequence[JobStatus]) -> str:
    """Empty if there is none, or if a trial is newer: that one carries a `--best` itself, or is of another sweep."""
    with suppress(OSError, UnreadableRecord):
        note = read_document(_note_path(sweep)) if trials else None
        if note and all(trial.created_at <= note["newest_trial_at"] for trial in trials):
            return str(note["best"])
    return ""


def _note_path(sweep: str) -> str:
    return os.path.join(home.home_dir(), _NOTES_DIR, f"{sweep}.json")
