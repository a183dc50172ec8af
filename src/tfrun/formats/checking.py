"""What `tfrun check` finds in a file."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from tfrun.core.errors import BadInput
from tfrun.core.job import COMMAND
from tfrun.formats.env_file import read_env_file
from tfrun.formats.job_file import PROJECT_FILE, read_job_file
from tfrun.formats.layers import Layer, lay_over
from tfrun.formats.plan import make_plan, name_stem, read_settings
from tfrun.formats.text_files import shown


@dataclass
class Checked:
    file: str
    # None for a file that describes no job.
    name: str | None = None
    roles: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def check_files(paths: Iterable[str]) -> list[Checked]:
    """Raises BadInput with the problems of all the files."""
    checked: list[Checked] = []
    problems: list[str] = []
    for path in paths:
        try:
            checked += _check(path)
        except BadInput as error:
            problems += error.problems
    if problems:
        raise BadInput(*dict.fromkeys(problems))
    return checked


def _check(path: str) -> list[Checked]:
    name = os.path.basename(path)
    if name.endswith(".env") or name.startswith(".env"):
        read_env_file(path)
        return [Checked(shown(path))]
    if name == PROJECT_FILE:
        return [_check_project(os.path.abspath(path))]
    option = "script" if name.endswith(".py") else "file"
    return [_check_job(path, read_settings([(option, path)], as_flags=True))]


def _check_project(path: str) -> Checked:
    """A project's file need not name a program, and each of its profiles must make a job too."""
    file = read_job_file(path)
    stand_in = {
        "kind": COMMAND,
        "target": os.path.basename(os.path.dirname(path)) or "job",
        "args": [],
        "place": "",
    }
    defaults = lay_over({"project": os.path.dirname(path), "program": stand_in}, file.layer)
    checked = _check_job(path, defaults)
    problems: list[str] = []
    for profile in file.profiles:
        try:
            _check_job(path, lay_over(defaults, file.profile(profile)), f"profile {profile}: ")
        except BadInput as error:
            problems += error.problems
    if problems:
        raise BadInput(*problems)
    return checked


def _check_job(path: str, settings: Layer, part: str = "") -> Checked:
    file = shown(path)
    try:
        plan = make_plan(settings, os.getcwd())
    except BadInput as error:
        placed = [problem if problem.startswith(file) else f"{file}: {part}{problem}" for problem in error.problems]
        raise BadInput(*placed) from error
    return Checked(file, plan["name"] or name_stem(plan.spec.roles[0].program), plan.spec.counts, plan.warnings)
