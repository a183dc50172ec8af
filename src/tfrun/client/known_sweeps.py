"""What TFRUN_HOME knows of sweeps, which spares listing a cluster's jobs."""

from __future__ import annotations

import re

from tfrun.backends import home, registry
from tfrun.core.errors import BackendError, BadInput
from tfrun.runtime.debug import suppress
from tfrun.runtime.record.documents import UnreadableRecord

# A trial's name is its sweep's, a dash, and this many hexadecimal digits.
TRIAL_DIGITS = 6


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
