"""The plan for running an earlier job again."""

from __future__ import annotations

import contextlib
import copy
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfrun.backends import home
from tfrun.backends.local import saved_code
from tfrun.client.handle import Handle
from tfrun.client.resuming import find_source
from tfrun.config.env_file import read_env_file
from tfrun.config.layers import Layer, Pairs, job_and_roles, lay_over
from tfrun.config.plan import Plan, kind_of, make_plan, read_overrides
from tfrun.config.text_files import shown
from tfrun.core.cluster import WORKER
from tfrun.core.errors import BadInput, NoSuchJob, TfrunError
from tfrun.core.job import COMMAND, PAYLOAD, SCRIPT, RoleSpec
from tfrun.core.units import name_some
from tfrun.packing import snapshot
from tfrun.packing.project import mark_as_sent
from tfrun.runtime.debug import suppress
from tfrun.runtime.files import is_inside

# These said how the earlier job came to be, not what it was.
_NOT_REPEATED = ("name", "if_exists", "file", "profile")
_OF_ONE_BACKEND = ("kubeconfig", "context", "namespace", "python")
_INTERPRETER = re.compile(r"python[\d.]*|(ba|da|k|z)?sh")
_WRAPPERS = ("env", "nice", "nohup", "time", "timeout", "taskset", "numactl", "stdbuf", "uv", "conda", "poetry")
_PATHS = ("project", "pod_file", "include", "requirements")


@contextlib.contextmanager
def plan_again(
    job: Handle, pairs: Pairs, current_code: bool, args: Sequence[str] | None = None, no_resume: bool = False
) -> Iterator[Plan]:
    """`args` replace the program's arguments. With `no_resume`, the job's own `--resume` is not repeated.

    Code that was restored for the plan is removed on leaving, unless a local job has taken it over.
    """
    overrides = read_overrides(pairs)
    saved = job.open().saved(restore_code=not current_code)
    plan = None
    try:
        settings = {name: value for name, value in saved.settings.items() if name not in _NOT_REPEATED}
        # The first release did not store its default number of workers.
        settings["roles"] = {**settings["roles"], WORKER: {"count": 2, **settings["roles"].get(WORKER, {})}}
        if "tfjob" in overrides:  # Its commands replace the job's.
            settings = {name: value for name, value in settings.items() if name not in ("program", "args")}
            settings["roles"] = {}
        was_on, runs_on = kind_of(settings), kind_of({**settings, **overrides})
        warnings = _leave_backend(settings, overrides) if runs_on != was_on else []
        warnings += _variables_that_differ(settings, overrides, job.name)
        warnings += _env_files_that_differ(settings, overrides, job)
        if no_resume and "resume" in overrides:
            raise BadInput("--resume and --no-resume contradict each other. Use one of them.")
        if no_resume:
            settings.pop("resume", None)
        elif settings.get("resume") and "resume" not in overrides:
            settings["resume"] = _same_resume_source(job, settings["resume"], saved.cwd)
            warnings.append(
                f"like {job.name}, the new job starts from the outputs of {settings['resume']}. "
                "To start from nothing, add --no-resume."
            )
        elif os.path.isdir(overrides.get("resume", "")):
            # The new job's folder is the old one's, so a later rerun could not tell where this was typed.
            found = find_source(overrides["resume"], job.backend)
            overrides["resume"] = found if isinstance(found, str) else found.name

        cwd, in_place = saved.cwd, False
        if saved.moved:
            root, restored = saved.moved
            # On this machine the job runs in the user's folder, unless that is gone or is a colleague's.
            in_place = runs_on.is_local and _is_users(cwd) and _is_users(settings["project"])
            if was_on.is_local and not runs_on.is_local:
                snapshot.link_the_rest(settings["project"], _moved(settings["project"], root, restored))
            elif not runs_on.is_local:
                mark_as_sent(restored)
            if not runs_on.is_local:
                # The job is still one of that project, and an editable install still leads there.
                settings.setdefault("first_project", settings["project"])
            settings = _with_scripts_moved(settings, root, restored)
            cwd = cwd if in_place else _relocate(settings, cwd, root, restored)
        elif os.path.isdir(settings.get("first_project", "")):
            # The job was itself a rerun, from restored code that has gone.
            restored, first = settings["project"], settings.pop("first_project")
            settings = _with_scripts_moved(settings, restored, first)
            cwd = _relocate(settings, cwd, restored, first)
        if "project" in overrides:
            settings.pop("first_project", None)
        # Restored code lacks what was not sent, such as a virtual environment, and is gone before --setup runs.
        if "setup" in overrides:
            settings["setup_dir"] = os.getcwd()
        elif settings.get("setup"):
            settings.setdefault("setup_dir", saved.cwd)
        settings = lay_over(settings, overrides)
        if args is not None:
            _replace_arguments(settings, list(args), job.name)
        plan = make_plan(settings, cwd)
        if in_place:
            _run_in_place(plan, root, restored)
        plan.call, plan.restored_dir = saved.call, saved.moved and saved.moved[1]
        plan.warnings += warnings
        if saved.note:
            plan.warnings.append(f"{saved.note} To run the code as it is now, add --current-code.")
        yield plan
    finally:
        if saved.moved and (plan is None or plan.restored_dir or not plan.kind.is_local):
            shutil.rmtree(saved.moved[1], ignore_errors=True)


def _programs(settings: Layer) -> list[Layer]:
    return [holder["program"] for holder in job_and_roles(settings) if "program" in holder]


def _leave_backend(settings: Layer, overrides: Layer) -> list[str]:
    """Drop the settings that only meant something where the job ran."""
    for name in _OF_ONE_BACKEND:
        settings.pop(name, None)
    store = settings.pop("store", None)
    if store and "store" not in overrides:
        return [f"its store, {store}, is of another backend, and is not used."]
    return []


def _variables_that_differ(settings: Layer, overrides: Layer, job: str) -> list[str]:
    """Warn of variables that the job was given, and that the caller has with another value. Values are secret."""
    given = [pair for holder in job_and_roles(settings) for pair in holder.get("env", {}).items()]
    stale = {name for name, value in given if os.environ.get(name, value) != value}
    names = sorted(stale - set(overrides.get("env", ())))
    if not names:
        return []
    flags = " ".join(f"-e {name}" for name in names)
    return [
        f"the new job gets {name_some(names)} as {job} had it, not as it is set here. To pass yours on, add {flags}."
    ]


def _env_files_that_differ(settings: Layer, overrides: Layer, job: Handle) -> Iterator[str]:
    """A job keeps the values of its env files, which are not read again."""
    for holder in job_and_roles(settings):
        for path in holder.get("env_files", ()):
            if not os.path.isfile(path) or is_inside(path, "/dev"):
                continue  # It has gone, or was a pipe such as /dev/stdin.
            with suppress(TfrunError):
                differing = {name for name, value in read_env_file(path).items() if holder["env"].get(name) != value}
                names, file = sorted(differing - set(overrides.get("env", ()))), shown(path)
                if names and os.path.getmtime(path) > job.status().created_at:
                    fix = f"To read it again, add --env-file {shlex.quote(file)}"
                    yield f"the new job gets {name_some(names)} as {job.name} had it, not as {file} has it. {fix}"


def _same_resume_source(job: Handle, source: str, cwd: str) -> str:
    """What the job's `--resume` meant in its `cwd`. Refuse one that has gone, or whose name a later job has taken."""
    try:
        found = find_source(source, job.backend, cwd)
    except (NoSuchJob, BadInput):
        problem = "is gone"
    else:
        if isinstance(found, str):
            return found
        if found.status().created_at < job.status().created_at:
            return source
        problem = "has since been replaced by another job of that name"
    raise BadInput(
        f"{job.name} started from the outputs of {source}, which {problem}. Nothing was started.\n"
        f"  To go on from where {job.name} ended, add --resume {job.name}. To start from nothing, add --no-resume."
    )


def _replace_arguments(settings: Layer, args: list[str], job: str) -> None:
    programs = _programs(settings)
    if not programs or any(program["kind"] == PAYLOAD for program in programs):
        instead = "Call it again with other arguments" if programs else "Edit its file, and run it with -f"
        raise BadInput(
            f"{job} ran a {'function' if programs else 'manifest'}, so it takes nothing after --. {instead}."
        )
    for holder in job_and_roles(settings):
        holder.pop("args", None)
        if "program" in holder:
            program, holder["args"] = holder["program"], args
            if program["kind"] == COMMAND:
                holder["program"] = {**program, "args": _before_arguments(program["target"], program["args"])}


def _before_arguments(command: str, words: list[str]) -> list[str]:
    """The words of a command that name its code: the script, module or text that an interpreter is given."""
    is_interpreter = _INTERPRETER.fullmatch(os.path.basename(command))
    if command.endswith((".py", ".sh")):
        return []
    for position, word in enumerate(words):
        if word.endswith((".py", ".sh")) and not word.startswith("-"):
            return words[: position + 1]
        if os.path.basename(command) in _WRAPPERS and _INTERPRETER.fullmatch(os.path.basename(word)):
            return [*words[: position + 1], *_before_arguments(word, words[position + 1 :])]
        if is_interpreter and re.fullmatch(r"-[a-zA-Z]*[cm]", word):
            if command.endswith("sh") and not re.search(r"\$\{?[@*\d]", "".join(words[position + 1 :][:1])):
                raise BadInput(
                    f"the job's arguments are inside the text of `{command} -c`, so those after -- would be lost. "
                    'Run the new command with `tfrun run`, and end its text with "$@" for next time.'
                )
            # A shell takes the word after its text for $0.
            name = (words[position + 2 :] or [command])[:1] if command.endswith("sh") else []
            return [*words[: position + 2], *name]
    if is_interpreter:
        return words[: next((at + 1 for at, word in enumerate(words) if not word.startswith("-")), len(words))]
    return []


def _is_users(folder: str) -> bool:
    own = (os.path.join(home.home_dir(), name) for name in (home.RESTORED, home.WORKSPACES))
    return os.path.isdir(folder) and not any(is_inside(folder, each) for each in own)


def _moved(path: str, old: str, new: str) -> str:
    return os.path.normpath(os.path.join(new, os.path.relpath(path, old))) if is_inside(path, old) else path


def _moved_if_there(path: str, old: str, new: str) -> str:
    return _moved(path, old, new) if os.path.exists(_moved(path, old, new)) else path


def _with_scripts_moved(settings: Layer, old: str, new: str) -> Layer:
    settings = copy.deepcopy(settings)
    for program in _programs(settings):
        if program["kind"] == SCRIPT and os.path.isfile(_moved(program["target"], old, new)):
            program["target"] = _moved(program["target"], old, new)
    return settings


def _relocate(settings: Layer, cwd: str, old: str, new: str) -> str:
    """Point the settings at restored code, and return the folder to run in."""
    for holder in job_and_roles(settings):
        for name in (name for name in _PATHS if name in holder):
            value = holder[name]
            if isinstance(value, list):
                holder[name] = [_moved_if_there(path, old, new) for path in value]
            else:
                holder[name] = _moved_if_there(value, old, new)
        if "env_files" in holder:
            holder["env_files"] |= {_moved(path, old, new): True for path in holder["env_files"]}
    os.makedirs(_moved(cwd, old, new) if is_inside(cwd, old) else new, exist_ok=True)
    return _moved(cwd, old, new)


def _run_in_place(plan: Plan, root: str, restored: str) -> None:
    """Point a checked plan back at the user's own scripts. The tasks read the saved code in their place."""

    def back(role: RoleSpec) -> RoleSpec:
        program = role.program
        if program.kind != SCRIPT:
            return role
        return replace(role, program=replace(program, target=_moved(program.target, restored, root)))

    plan.spec = replace(plan.spec, roles=tuple(map(back, plan.spec.roles)))
    for program in _programs(plan.settings):
        if program["kind"] == SCRIPT:
            program["target"] = _moved(program["target"], restored, root)
    saved_code.stand_in_for(root, restored)
