"""The files of a job that its user edits, as against those that the job may write."""

from __future__ import annotations

import os

from tfrun.config.plan import Plan
from tfrun.core.job import SCRIPT
from tfrun.packing import imports

CODE = (".py", ".sh")
# Of these, only what the command names counts, since scripts write such files too.
_SETTINGS = (".yaml", ".yml", ".toml", ".gin", ".cfg", ".ini")


def of_programs(plan: Plan) -> list[str]:
    """The scripts, the project's modules that they import, and the settings files that their arguments name."""
    programs = dict.fromkeys(role.program for role in plan.spec.roles)
    words = [word.rpartition("=")[2] for program in programs for word in program.args]
    return [
        *(path for path in imports.follow(programs, plan.cwd, plan.options.project).sources if path.endswith(CODE)),
        *(program.target for program in programs if program.kind == SCRIPT),
        *(word for word in words if word.endswith(_SETTINGS) and os.path.isfile(word)),
    ]
