"""Checking a plan against this machine, and working out what each task will run with."""

from __future__ import annotations

import os
import re
import shutil
import socket
from dataclasses import replace

from tfrun.backends import home
from tfrun.backends.base import MASK, Request
from tfrun.backends.describing import describe_tasks, preview_variables, with_warnings
from tfrun.backends.local.document import LocalDocument
from tfrun.backends.local.hardware import share_out
from tfrun.backends.submitting import new_document
from tfrun.config.commands import without_url_passwords
from tfrun.config.plan import Plan
from tfrun.config.scripts import find_python, has_tensorboard
from tfrun.config.values import URL
from tfrun.core.cluster import TENSORBOARD
from tfrun.core.errors import BadInput
from tfrun.core.job import COMMAND, MODULE, SCRIPT, JobSpec, Program, RoleSpec
from tfrun.payload.hook._tfrun_hook import preamble
from tfrun.runtime.agent.fork_server import per_task_variables
from tfrun.runtime.agent.launch import EXPANDED, assignment_of, command_line
from tfrun.runtime.agent.ports import LOOPBACK
from tfrun.runtime.agent.site import CUT_OFF_S
from tfrun.runtime.debug import suppress
from tfrun.runtime.files import is_inside
from tfrun.runtime.record.documents import OUTPUTS_DIR


def render(plan: Plan) -> Request:
    python = find_python(plan.options.python)
    problems = _problems(plan, python)
    if problems or python is None:
        raise BadInput(*dict.fromkeys(problems))
    variables, gpu_remark = share_out(plan.spec)
    roles = tuple(_as_run_here(role, plan.cwd) for role in plan.spec.roles)
    spec = with_warnings(replace(plan.spec, roles=roles), plan)
    store_dir = os.path.join(plan.options.store, spec.name) if plan.options.store else None
    outputs = os.path.join(store_dir or home.job_dir(spec.name), OUTPUTS_DIR)
    tasks = [
        {
            "name": task,
            "command": _shown_command(spec, task, python),
            "env": {**variables[task], **dict.fromkeys([*role.env, *plan.task_env.get(task, ())], MASK)},
        }
        for task, role in spec.tasks.items()
    ]
    preview = {
        "name": spec.name,
        "backend": plan.options.backend,
        "folder": plan.cwd,
        "outputs": outputs,
        "packages": list(map(without_url_passwords, plan.pip_arguments)),
        "cluster_flags": spec.cluster_flags,
        "tasks": tasks,
        **preview_variables(spec, lambda task: f"{LOOPBACK}:<port of {task}>"),
    }
    shape = ", ".join(filter(None, [describe_tasks(spec), gpu_remark]))
    document: LocalDocument = {
        **new_document(plan, spec, store_dir, outputs, outputs, project=None),
        "cut_off_s": CUT_OFF_S,
        "name": spec.name,
        "where": {},
        "project": plan.options.project,
        "started_in": os.getcwd(),
        "restored_dir": plan.restored_dir,
        "machine": socket.gethostname(),
        "python": python,
        "task_variables": {task: {**own, **plan.task_env.get(task, {})} for task, own in variables.items()},
        "warm_roles": [role.name for role in spec.roles if spec.warm and imports_framework(plan, role.program)],
        # The submission fills these in.
        "port": 0,
        "variables": {},
    }
    return Request(plan, "on this machine", shape, preview, document)


def imports_framework(plan: Plan, program: Program) -> bool:
    """Whether a fork server is worth starting. The server itself decides, in the task's own Python."""
    if program.kind not in (SCRIPT, MODULE):
        return False
    words = ["-m", program.target] if program.kind == MODULE else [program.target]
    with suppress(preamble.MustStartCold):
        return bool(preamble.recipe_of(words, plan.cwd, plan.framework.modules, per_task_variables(plan.framework)))
    return False


def _shown_command(spec: JobSpec, task: str, python: str) -> list[str]:
    program = spec.tasks[task].program
    if program.kind == EXPANDED:  # References stay, since variables are masked.
        return [program.target, *program.args]
    return command_line({**assignment_of(spec, task), "cluster_flags": False}, {}, python)


def _as_run_here(role: RoleSpec, cwd: str) -> RoleSpec:
    program = role.program
    if program.kind == SCRIPT and is_inside(program.target, cwd):
        path = os.path.relpath(program.target, cwd)
        program = replace(program, target=os.path.join(os.curdir, path) if path.startswith("-") else path)
    env = {name: value for name, value in role.env.items() if name != "CUDA_VISIBLE_DEVICES"}
    return replace(role, program=program, env=env)


def _problems(plan: Plan, python: str | None) -> list[str]:
    problems = plan.framework.size_problems(plan.spec.counts, f"{LOOPBACK}:65535")
    if python is None:
        problems.append(f"--python: {plan.options.python} is not a program that can be run. Check the path.")
    if not os.path.isdir(plan.cwd):
        problems.append(f"the job's folder, {plan.cwd}, is gone. Make it again.")
    locations = [("--store", plan.options.store), *(("--input", path) for path in (plan.options.input or {}).values())]
    for flag, location in locations:
        if location and re.match(URL, location):
            problems.append(f"{flag}: a job on this machine cannot use {location}. Give a folder instead.")
    # Packages may bring a command, or TensorBoard, that is not there yet.
    if plan.pip_arguments:
        return problems
    for role in plan.spec.roles:
        target = role.program.target
        path = os.path.join(plan.cwd, target) if os.sep in target else target
        is_command = role.program.kind == COMMAND or (role.program.kind == EXPANDED and "$" not in target)
        if is_command and not shutil.which(path, path=role.env.get("PATH")):
            problems.append(f"{target}: no such command, or it is not executable. Check its name and the PATH.")
    if python and TENSORBOARD in plan.spec.counts and not has_tensorboard(python):
        problems.append(f"--tensorboard: {python} has no TensorBoard. Install it, or add --pip tensorboard.")
    return problems
