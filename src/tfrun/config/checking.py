"""What `tfrun check` finds in a file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tfrun.config.distribution import Distribution, NeedsRoles, command_name
from tfrun.config.env_file import read_env_file
from tfrun.config.frameworks import node_warnings
from tfrun.config.job_file import PROJECT_FILE, is_manifest, read_job_file
from tfrun.config.layers import Layer, lay_over
from tfrun.config.plan import DEFAULT_WORKERS, make_plan, name_stem, read_settings
from tfrun.config.pod_file import read_pod_file
from tfrun.config.sources import names_in
from tfrun.config.text_files import shown
from tfrun.config.yaml_text import read_documents
from tfrun.core.cluster import WORKER
from tfrun.core.errors import BadInput
from tfrun.core.job import COMMAND, SCRIPT, Program
from tfrun.frameworks.tensorflow.cluster import TRAINERS

if TYPE_CHECKING:
    from tfrun.config.tfjob.model import TFJob


@dataclass
class Checked:
    file: str
    # None for a file that describes no job.
    name: str | None = None
    roles: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def check_files(paths: Iterable[str], parameters: Mapping[str, str] | None = None) -> list[Checked]:
    """Raises BadInput with the problems of all the files."""
    checked: list[Checked] = []
    problems: list[str] = []
    declared: list[str] = []
    for path in paths:
        try:
            checked += _check(path, parameters or {}, declared)
        except BadInput as error:
            problems += error.problems
    if problems:
        raise BadInput(*dict.fromkeys(problems))
    if parameters:
        from tfrun.config.tfjob.manifests import refuse_undeclared

        refuse_undeclared(parameters, declared)
    return checked


def _check(path: str, parameters: Mapping[str, str], declared: list[str]) -> list[Checked]:
    name = os.path.basename(path)
    if name.endswith(".env") or name.startswith(".env"):
        read_env_file(path)
        return [Checked(shown(path))]
    if name == PROJECT_FILE:
        return [_check_project(os.path.abspath(path))]
    if name.lower().endswith(".py"):
        return [_check_script(path)]
    documents = read_documents(path, may_repeat=is_manifest)
    if is_manifest(documents):
        return _check_manifest(shown(path), documents, parameters, declared)
    return [_check_job(path, read_settings([("file", path)], as_flags=True, documents=documents))]


def _check_script(path: str) -> Checked:
    """A script is checked as `tfrun SCRIPT` would run it. To need more flags than that is no fault of the file."""
    settings = read_settings([("script", path)], as_flags=True)
    try:
        return _check_job(path, settings)
    except NeedsRoles as error:
        return Checked(shown(path), name_stem(Program(SCRIPT, path)), warnings=list(error.problems))


def _check_manifest(
    file: str, documents: list[Any], parameters: Mapping[str, str], declared: list[str]
) -> list[Checked]:
    """Adds the parameters of its templates to `declared`."""
    from tfrun.config.tfjob.manifests import read_manifest
    from tfrun.config.tfjob.model import TFJOB
    from tfrun.config.tfjob.obstacles import obstacles, peer_warnings
    from tfrun.config.tfjob.settings import as_layer
    from tfrun.config.tfjob.validation import operator_problems

    manifest = read_manifest(documents, file, parameters)
    declared += manifest.parameters
    checked = []
    for job in manifest.jobs:
        layer = as_layer(job)
        # What keeps it from running at all comes first, and would mostly be said twice.
        refusals = obstacles(layer, in_pod=True) or [
            f"{each} Only the operator needs this." for each in operator_problems(job) if job.kind is TFJOB
        ]
        warnings = [*layer["tfjob"]["warnings"], *refusals, *peer_warnings(layer), *_code_warnings(job)]
        checked.append(Checked(file, job.name, job.counts, warnings))
    return checked


def _code_warnings(job: TFJob) -> list[str]:
    """Where the roles do not fit the command, or its script if the current folder has that."""
    from tfrun.config.tfjob.model import PYTORCHJOB, own_container
    from tfrun.config.tfjob.variables import command_words

    trainers = [each.template for each in job.replicas if each.count and each.template and each.role in TRAINERS]
    commands = [command_words(own_container(template)) or ["its entrypoint"] for template in trainers]
    if not commands:
        return []
    program = Program(COMMAND, commands[0][0], tuple(commands[0][1:]))
    distribution = Distribution(
        command_name(program), names_in(program, [os.getcwd()]), job.is_pre_v1, job.kind.framework
    )
    shares_work = any(command != commands[0] for command in commands)
    found = distribution.warnings(job.counts, shares_work)
    found += node_warnings(distribution.names, sum(job.counts.values())) if job.kind is PYTORCHJOB else []
    return [f"{job.place}: {said}" for said in found]


def _check_project(path: str) -> Checked:
    """A project's file need not name a program, and each of its profiles must make a job too."""
    file = read_job_file(path)
    project = os.path.dirname(path)
    stand_in = {"kind": COMMAND, "target": os.path.basename(project) or "job", "args": [], "place": ""}

    def check(layer: Layer, part: str = "") -> Checked:
        below: Layer = {"project": project}
        if "program" not in layer:
            # There is no code to choose the number of workers by.
            below.update(program=stand_in, roles={WORKER: {"count": DEFAULT_WORKERS}})
        return _check_job(path, lay_over(below, layer), part)

    checked = check(file.layer)
    problems: list[str] = []
    for profile in file.profiles:
        try:
            check(lay_over(file.layer, file.profile(profile)), f"profile {profile}: ")
        except BadInput as error:
            problems += error.problems
    if problems:
        raise BadInput(*problems)
    return checked


def _check_job(path: str, settings: Layer, part: str = "") -> Checked:
    file = shown(path)
    try:
        plan = make_plan(settings, os.getcwd())
        if plan.options.pod_file and plan.kind.runs_images:
            read_pod_file(plan.options.pod_file)
    except BadInput as error:
        placed = [problem if problem.startswith(file) else f"{file}: {part}{problem}" for problem in error.problems]
        raise type(error)(*placed) from error
    return Checked(file, plan.options.name or name_stem(plan.spec.roles[0].program), plan.spec.counts, plan.warnings)
