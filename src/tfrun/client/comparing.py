"""What differs between jobs: their settings, arguments and code, beside their metrics."""

from __future__ import annotations

import difflib
import json
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfrun.client.handle import Handle
from tfrun.config.commands import MASK, without_url_passwords
from tfrun.config.layers import Layer
from tfrun.core.errors import TfrunError
from tfrun.core.status import JobStatus
from tfrun.packing.project import EXTRAS

# The command is taken from the status, where it is masked.
_NOT_SETTINGS = ("name", "if_exists", "program", "args", "listed", "env_files", "setup_dir", "first_project", "tfjob")
_SECRETS = ("env", "notify", "arguments", "call")
_LARGEST_DIFFED_BYTES = 2**20

# By a thing's name, what each job has of it.
Differences = dict[str, list[str | None]]


@dataclass
class Comparison:
    jobs: list[JobStatus]
    settings: Differences
    # Equal files have the same letter, as do equal secrets.
    code: Differences
    # Of the Python files, from the first job to the second.
    diff: str
    warnings: list[str]


def compare(handles: Sequence[Handle]) -> Comparison:
    jobs, settings, files, warnings = [handle.status() for handle in handles], [], [], []
    for handle, job in zip(handles, jobs, strict=True):
        own: dict[str, Any] = {"command": shlex.join(job.command)}
        code = None
        try:
            saved = handle.open().saved(restore_code=False)
            if saved.moved:
                shutil.rmtree(saved.moved[1], ignore_errors=True)
            own.update(_flattened(saved.settings), arguments=_arguments(saved.settings), call=saved.call)
            code = {name: content for name, content in handle.open().code().items() if not name.startswith(EXTRAS)}
        except TfrunError as error:
            warnings.append(f"{job.name}'s settings and code cannot be read: {error}")
        settings.append(own)
        files.append(code)
    known = [each for each in files if each is not None]
    # A local job keeps only its code, where a cluster's has the whole project.
    if len({job.backend for job in jobs}) > 1:
        known = [{name: each[name] for name in each if name.endswith(".py")} for each in known]
    code_differences = (
        {name: _lettered(values) for name, values in _differing(known)} if len(known) == len(jobs) else {}
    )
    shown = {name: _shown(name, values) for name, values in _differing(settings)}
    # A command shows its arguments, but for masked ones and those of a role with its own.
    if len({(own["command"], own.get("arguments")) for own in settings}) == len({own["command"] for own in settings}):
        shown.pop("arguments", None)
    return Comparison(jobs, shown, code_differences, _diff(jobs, known, code_differences), warnings)


def _arguments(settings: Layer) -> str:
    """The job's own, and the program and arguments of each role that has its own."""

    def words(holder: Layer) -> list[str]:
        return [*holder.get("program", {}).get("args", ()), *holder.get("args", ())]

    own = {name: [role.get("program", {}).get("target"), *words(role)] for name, role in settings["roles"].items()}
    return json.dumps([words(settings), {name: each for name, each in own.items() if each != [None]}], sort_keys=True)


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    is_variables = prefix.endswith("env.")
    for name, value in settings.items():
        if isinstance(value, Mapping) and name not in _NOT_SETTINGS:
            yield from _flattened(value, "" if name == "roles" else f"{prefix}{name}.")
        elif is_variables or name not in _NOT_SETTINGS:
            yield prefix + name, value


def _differing(tables: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, list[Any]]]:
    for name in sorted({name for table in tables for name in table}):
        values = [table.get(name) for table in tables]
        if any(value != values[0] for value in values):
            yield name, values


def _lettered(values: list[Any]) -> list[str | None]:
    versions = list(dict.fromkeys(value for value in values if value is not None))
    return [None if value is None else chr(ord("A") + versions.index(value) % 26) for value in values]


def _shown(name: str, values: list[Any]) -> list[str | None]:
    if set(_SECRETS) & set(name.split(".")[:2]):
        return [letter and f"{MASK} ({letter})" for letter in _lettered(values)]
    texts = (value if value is None or isinstance(value, str) else json.dumps(value) for value in values)
    return [text and without_url_passwords(text) for text in texts]


def _diff(jobs: list[JobStatus], files: list[dict[str, bytes]], differing: Differences) -> str:
    lines: list[str] = []
    for name in (name for name in differing if name.endswith(".py")):
        old, new = (each.get(name, b"") for each in files[:2])
        if max(len(old), len(new)) <= _LARGEST_DIFFED_BYTES:
            before, after = (each.decode(errors="replace").splitlines() for each in (old, new))
            lines += difflib.unified_diff(
                before, after, f"{jobs[0].name}/{name}", f"{jobs[1].name}/{name}", lineterm="", n=1
            )
    return "\n".join(lines)
