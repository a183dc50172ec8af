"""The `--best` that a machine remembers of a sweep."""

import shutil
from pathlib import Path

from tfrun.backends import home
from tfrun.client import known_sweeps
from tfrun.core.status import JobStatus


def test_a_stored_best_holds_until_the_sweep_has_a_newer_trial():
    shutil.copytree(Path(__file__).with_name("format-1") / "sweeps", Path(home.home_dir(), "sweeps"))
    old, new = (JobStatus("lr-abcdef", "local", "Succeeded", created_at=at) for at in (1.7e9, 1.8e9))

    assert known_sweeps.remembered_best("lr", [old]) == "max:accuracy"
    assert known_sweeps.remembered_best("lr", [old, new]) == ""
