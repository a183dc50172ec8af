"""The plan for running an earlier job again."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator

from tfrun.control.handle import Handle
from tfrun.core.job import SCRIPT
from tfrun.formats.layers import Layer, Pairs, lay_over
from tfrun.formats.plan import Plan, make_plan, read_overrides
from tfrun.packing.folders import is_inside

# These said how the earlier job came to be, not what it was.
_NOT_REPEATED = ("name", "if_exists", "file", "profile")


@contextlib.contextmanager
def plan_again(job: Handle, pairs: Pairs, current_code: bool) -> Iterator[Plan]:
    """Code that was restored for the plan is removed on leaving, unless a job has taken it over."""
    overrides = read_overrides(pairs)
    saved = job.backend.saved(job.name, restore_code=not current_code)
    plan = None
    try:
        settings = {name: value for name, value in saved.settings.items() if name not in _NOT_REPEATED}
        cwd = _relocate(settings, saved.cwd, *saved.moved) if saved.moved else saved.cwd
        plan = make_plan(lay_over(settings, overrides), cwd)
        plan.call, plan.restored_dir = saved.call, saved.moved and saved.moved[1]
        if saved.note:
            plan.warnings.append(f"{saved.note} To run the code as it is now, add --current-code.")
        yield plan
    finally:
        if saved.moved and (plan is None or plan.restored_dir):
            shutil.rmtree(saved.moved[1], ignore_errors=True)


def _relocate(settings: Layer, cwd: str, old: str, new: str) -> str:
    """Point the settings at restored code, and return the folder to run in."""

    def moved(path: str) -> str:
        return os.path.normpath(os.path.join(new, os.path.relpath(path, old))) if is_inside(path, old) else path

    programs = [holder["program"] for holder in (settings, *settings["roles"].values()) if "program" in holder]
    for program in programs:
        if program["kind"] == SCRIPT:
            program["target"] = moved(program["target"])
    # A script finds its modules beside itself. Anything else finds them in the current folder.
    return cwd if all(program["kind"] == SCRIPT for program in programs) and os.path.isdir(cwd) else moved(cwd)
