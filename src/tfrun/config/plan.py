"""From layers of settings to a plan: a checked job, and what its backend needs to know besides."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

from tfrun.config import frameworks, gpus
from tfrun.config.backends import BACKENDS, BackendKind
from tfrun.config.commands import masked
from tfrun.config.distribution import Distribution, command_name
from tfrun.config.job_file import (
    JobFile,
    find_project_file,
    misnamed_project_file,
    read_job_file,
    read_named_file,
    refuse_parameters,
)
from tfrun.config.layers import Layer, Pairs, Source, lay_over, read_layer
from tfrun.config.options import BACKEND, JOB_OPTIONS, ROLE_OPTIONS, flag_of
from tfrun.config.resolved import Options
from tfrun.config.scripts import find_python, script_problem
from tfrun.config.sources import launcher_in, names_in
from tfrun.config.text_files import STDIN, shown
from tfrun.config.values import URL, BadValue
from tfrun.core.cluster import TENSORBOARD, WORKER
from tfrun.core.errors import BadInput, CannotHold
from tfrun.core.framework import Framework
from tfrun.core.job import COMMAND, MODULE, PAYLOAD, SCRIPT, JobSpec, Program, RoleSpec
from tfrun.core.policy import default_policy
from tfrun.frameworks import FRAMEWORKS
from tfrun.frameworks.tensorflow import TENSORFLOW
from tfrun.frameworks.tensorflow.cluster import EVALUATOR, PS, TENSORFLOW_ROLES, TRAINERS, cluster_problems

# Linux refuses to start a process with a longer argument or variable.
MAX_WORD_BYTES = 128 * 1024 - 1
GPUS_NOT_COUNTED = "each task runs one process, however many GPUs this gives it. For one on each, add --gpus N."
DEFAULT_WORKERS = 2
_RESOURCES = {"cpus", "memory", "gpus", "node_label"}
# A TFJob says all there is to say of its tasks, so it takes only these from the project's defaults.
_DEFAULTS_OF_TFJOBS = ("backend", "context", "namespace", "project", "store", "keep", "ttl", "lost_timeout")
_SUFFIX_LETTERS = "bcdfghjkmnpqrstvwxz23456789"


@dataclass
class Plan:
    spec: JobSpec
    # The merged layers, with env files read and paths made absolute. `rerun` starts from these.
    settings: Layer
    cwd: str
    warnings: list[str] = field(default_factory=list)
    # The pickled call of `tfrun.run(fn)`.
    call: bytes | None = None
    # A folder of restored code, which goes when the job is deleted.
    restored_dir: str | None = None
    # A TFJob's pod template for each role, with the task's own container first.
    templates: dict[str, dict[str, Any]] = field(default_factory=dict)
    # A TFJob's variables that differ between the tasks of a role, where there are no pods to give them.
    task_env: dict[str, dict[str, str]] = field(default_factory=dict)
    # False if the job has the default framework only because nothing told of any.
    is_framework_known: bool = False
    # The library with which its tasks write one checkpoint together, if its code shows one.
    saves_together: str = ""
    # The flags that its code spells out.
    own_flags: set[str] = field(default_factory=set)

    @cached_property
    def options(self) -> Options:
        return Options(self.settings)

    @property
    def kind(self) -> BackendKind:
        return kind_of(self.settings)

    @property
    def framework(self) -> Framework:
        return FRAMEWORKS[self.spec.framework]

    @property
    def would_miss_gpus(self) -> bool:
        """Whether GPUs that are asked for other than with `--gpus` would get no process of their own."""
        role = self.spec.roles[0]
        return self.framework.has_ranks and not (role.gpus or role.own_launcher or "procs" in self.settings)

    def of_role(self, role: str, option: str) -> Any:
        """What is set for that role alone, or None."""
        return self.settings["roles"].get(role, {}).get(option)

    @property
    def pip_arguments(self) -> list[str]:
        files = [word for path in self.options.requirements or () for word in ("-r", path)]
        return [*files, *(self.options.pip or ())]


def kind_of(settings: Layer) -> BackendKind:
    return BACKENDS[_setting(settings, "backend")]


def read_settings(pairs: Pairs, as_flags: bool, documents: list[Any] | None = None) -> Layer:
    """Lay the given options over the job file that they name, the profile, TFRUN_BACKEND and tfrun.yaml."""
    own = read_options(pairs, as_flags)
    cwd = os.getcwd()
    project_file = find_project_file(own.get("project", cwd))
    files = [read_job_file(project_file)] if project_file else []
    layers = [files[0].layer] if files else []
    layers.append(_backend_from_environment())
    path = STDIN if ("file", STDIN) in pairs else own.get("file")
    files += _named_file(None if path == project_file else path, own, documents)
    if files and "tfjob" in files[-1].layer:
        layers = [{name: layer[name] for name in _DEFAULTS_OF_TFJOBS if name in layer} for layer in layers]
    layers += _file_layers(files, own.get("profile"), has_project=bool(project_file))
    project: Layer = {"project": os.path.dirname(project_file) if project_file else cwd}
    return reduce(lay_over, [*layers, own], project)


def read_overrides(pairs: Pairs) -> Layer:
    """Only what flags say, with the job file and profile that they name: `rerun` lays it over a job's settings."""
    own = read_options(pairs, as_flags=True)
    project_file = find_project_file(os.getcwd()) if "profile" in own else None
    files = [read_job_file(project_file)] if project_file else []
    files += _named_file(STDIN if ("file", STDIN) in pairs else own.get("file"), own)
    layers = _file_layers(files, own.get("profile"), has_project=bool(project_file))
    return reduce(lay_over, [*layers, own], {})


def read_options(pairs: Pairs, as_flags: bool) -> Layer:
    source = Source(os.getcwd(), as_flags=as_flags)
    layer = read_layer(pairs, source)
    source.raise_problems()
    return layer


def _named_file(path: str | None, own: Layer, documents: list[Any] | None = None) -> list[JobFile]:
    parameters = own.pop("param", {})
    if path:
        return [read_named_file(path, parameters, documents)]
    refuse_parameters(parameters)
    return []


def _backend_from_environment() -> Layer:
    named = os.environ.get("TFRUN_BACKEND")
    try:
        return {"backend": BACKEND.read(named, "")} if named else {}
    except BadValue as error:
        raise BadInput(f"TFRUN_BACKEND: {error}") from error


def _file_layers(files: list[JobFile], profile: str | None, has_project: bool) -> list[Layer]:
    if profile and not files:
        raise BadInput(f"--profile {profile}: there is no tfrun.yaml in this folder or above. `tfrun init` writes one.")
    holders = [file for file in files if profile in file.profiles] or files[:1]
    layers = []
    for index, file in enumerate(files):
        if index or not has_project:
            layers.append(file.layer)
        if profile and file in holders:
            layers.append(file.profile(profile))
    # A TFJob has no profiles of its own, so the project's is the only way to vary it.
    return sorted(layers, key=lambda layer: "tfjob" not in layer)


def make_plan(settings: Layer, cwd: str, pickled_function: bytes | None = None) -> Plan:
    """Check the settings as a whole. Raises BadInput with all that is wrong.

    The function of `tfrun.run` is only looked at, for signs that it is distributed.
    """
    if "tfjob" not in settings:
        return plan_job(settings, cwd, pickled_function)
    from tfrun.config.tfjob.planning import plan_tfjob

    return plan_tfjob(settings, cwd)


def _check_hold(settings: Layer) -> None:
    kind = kind_of(settings)
    if not kind.holds:
        raise CannotHold(f"{kind.title} cannot hold machines")
    if settings.get("no_agent"):
        raise CannotHold("with --no-agent nothing in a pod can take the next job")
    if "tfjob" in settings and kind.runs_images:
        raise CannotHold(
            "a manifest's pods may write anywhere in their image, so a second job there would not be fresh"
        )


def plan_job(settings: Layer, cwd: str, pickled_function: bytes | None = None) -> Plan:
    """`make_plan` for an ordinary job, or for a TFJob that has been spelled out as one."""
    counts = role_counts(settings)
    problems = cluster_problems(counts)
    programs = {role: _program(settings, role) for role in counts}
    if None in programs.values():
        problems.append("nothing to run. Name a script, as in `tfrun train.py`, or set `script:` in the job file.")
        problems += misnamed_project_file(settings["project"], settings.get("file"))
    if settings.get("stock_ps") and PS not in counts:
        problems.append("--stock-ps: the job has no ps tasks. Add --ps 1.")
    if settings.get("hold"):
        _check_hold(settings)
    if settings.get("notify") and settings.get("no_agent"):
        problems.append("--notify: with --no-agent there is no supervisor to send it. Leave one of them out.")
    problems += _missing_files(settings, counts)
    roles = tuple(_role(settings, role, counts[role], program) for role, program in programs.items() if program)
    problems += _oversized_words(roles)
    if problems:
        raise BadInput(*dict.fromkeys(problems))
    distribution = _distribution(settings, roles[0], cwd, pickled_function)
    known = frameworks.choose(settings, distribution.names, roles[0].env)
    framework, is_local = known or TENSORFLOW, kind_of(settings).is_local
    frameworks.refuse_what_it_lacks(framework, settings, roles)
    distribution = replace(distribution, framework=framework.name)
    notices = []
    if _has_default_roles(settings, counts):
        distribution.refuse_default_roles()
        if "procs" in settings or frameworks.starts_own_processes(distribution.names):
            counts[WORKER] = 1
        elif framework.has_ranks and distribution.names.lightning_count("devices"):
            counts[WORKER] = distribution.names.lightning_count("num_nodes") or 1
        elif not distribution.uses_peers:
            counts[WORKER] = 1
            notices.append(distribution.one_worker_notice())
        elif is_local and roles[0].gpus != 0 and (here := len(gpus.available(roles))):
            # So that a machine with a single GPU does not train on its CPU. The other frameworks take all in one task.
            each = roles[0].gpus or (1 if framework is TENSORFLOW else here)
            counts[WORKER] = here // each or counts[WORKER]
        roles = (replace(roles[0], count=counts[WORKER]), *roles[1:])
    if framework.has_ranks:
        is_distributed = distribution.uses_peers or sum(counts.get(role, 0) for role in TRAINERS) > 1
        roles = frameworks.with_processes(settings, roles, distribution.names, is_local, is_distributed)
        notices += frameworks.process_warnings(settings, roles, distribution.names, distribution.is_in_doubt)
        distribution = replace(distribution, procs=1 if roles[0].own_launcher else roles[0].procs)
    # `rerun` must get this number and this framework, whatever the code and the caller's variables then show.
    worker = {**settings["roles"].get(WORKER, {}), "count": counts.get(WORKER, 0)}
    settings = {**settings, "roles": {**settings["roles"], WORKER: worker}}
    settings.update({} if framework is TENSORFLOW else {"framework": framework.name})
    is_shared_out = len({role.program for role in roles if role.name in TRAINERS}) > 1
    notices += distribution.warnings(counts, is_shared_out or bool(settings.get("cluster_flags")))
    limits = ("timeout", "start_timeout", "hang_timeout", "evaluator_timeout", "grace")
    policy = default_policy(
        framework,
        counts,
        retry_errors=bool(settings.get("retry_errors")),
        retry_on=settings.get("retry_on", ()),
        max_restarts=_setting(settings, "max_restarts"),
        **{f"{name}_s": _setting(settings, name) for name in limits},
    )
    name = settings.get("name") or with_suffix(name_stem(roles[0].program))
    spec = JobSpec(
        name,
        roles,
        policy,
        framework.name,
        cluster_flags=bool(settings.get("cluster_flags")),
        log_format=_setting(settings, "log_format"),
        warm=not settings.get("no_warm"),
        import_ahead=frameworks.import_ahead(framework, distribution.names),
        keras_patch=not settings.get("no_keras_patch"),
        evaluator_in_cluster=settings.get("evaluator_in_cluster"),
        command=_typed_command(settings, roles),
        resumed_from=settings.get("resume"),
        project=settings.get("first_project") or settings["project"],
        labels=settings.get("label", {}),
    )
    warnings, library = [*_warnings(settings, counts), *notices], frameworks.checkpoint_library(distribution.names)
    plan = Plan(spec, settings, cwd, warnings, is_framework_known=known is not None, saves_together=library)
    return replace(plan, own_flags=distribution.names.flags)


def _has_default_roles(settings: Layer, counts: dict[str, int]) -> bool:
    """Whether nothing in the settings says that the job is distributed, or that it is not."""
    has_count = "count" in settings["roles"].get(WORKER, {})
    return not has_count and set(counts) <= {WORKER, TENSORBOARD} and not settings.get("cluster_flags")


def _distribution(settings: Layer, role: RoleSpec, cwd: str, pickled_function: bytes | None) -> Distribution:
    program, project = role.program, settings["project"]
    name, is_old = _typed_target(settings, role), settings.get("tfjob", {}).get("listed", False)
    # Such a command's files are in its image. The operator, above all, must not read its own in their place.
    if "tfjob" in settings and kind_of(settings).runs_images and program.kind not in (SCRIPT, MODULE):
        return Distribution(name, launcher_in([program.target, *program.args]), is_old)
    on_path = [os.path.join(cwd, folder) for folder in role.env.get("PYTHONPATH", "").split(os.pathsep) if folder]
    folders = [cwd, project, os.path.join(project, "src"), *on_path]
    if program.kind not in (SCRIPT, MODULE, PAYLOAD):
        name = command_name(program)
    return Distribution(name, names_in(program, folders, pickled_function), is_old)


def _typed_command(settings: Layer, roles: tuple[RoleSpec, ...]) -> tuple[str, ...]:
    """What the first role runs, for the job's status."""
    program, target = roles[0].program, _typed_target(settings, roles[0])
    if program.kind == PAYLOAD:
        return () if target == program.target else (target,)
    start = {SCRIPT: ["python"], MODULE: ["python", "-m"]}.get(program.kind, [])
    return masked([*start, target, *program.args], [pair for role in roles for pair in role.env.items()])


def _typed_target(settings: Layer, role: RoleSpec) -> str:
    """A script's path as the user knows it, wherever a copy of it runs."""
    program = settings["roles"].get(role.name, {}).get("program") or settings["program"]
    return str(program.get("shown") or (shown(role.program.target) if program["kind"] == SCRIPT else program["target"]))


def role_counts(settings: Layer) -> dict[str, int]:
    """Before the program is read. With no count given, it may then get one worker."""
    counts = {}
    for role in TENSORFLOW_ROLES:
        own = settings["roles"].get(role, {})
        counts[role] = own.get("count", DEFAULT_WORKERS if role == WORKER else int(own.get("listed", False)))
    counts[TENSORBOARD] = int(bool(settings.get("tensorboard")))
    return {role: count for role, count in counts.items() if count}


def name_stem(program: Program) -> str:
    """A job's default name without its suffix, in a form that every backend accepts."""
    if program.kind in (SCRIPT, COMMAND):
        script = next((word for word in program.args if word.endswith(".py")), None)
        named = script if script and program.kind == COMMAND else program.target
        word = os.path.splitext(os.path.basename(named))[0]
    else:
        word = program.target.rpartition(".")[2]
    return name_from(word)


def name_from(word: str) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", word.lower()).strip("-")
    return (stem if stem[:1].isalpha() else f"job-{stem}")[:30].rstrip("-")


def with_suffix(stem: str) -> str:
    suffix = "".join(_SUFFIX_LETTERS[byte % len(_SUFFIX_LETTERS)] for byte in os.urandom(4))
    return f"{stem}-{suffix}"


def _setting(settings: Layer, option: str) -> Any:
    return settings.get(option, JOB_OPTIONS[option].default)


def _program(settings: Layer, role: str) -> Program | None:
    own = settings["roles"].get(role, {})
    if role == TENSORBOARD:
        return Program(PAYLOAD, "serve_tensorboard")
    if role == PS and settings.get("stock_ps"):
        return Program(PAYLOAD, "stock_ps")
    holder = own if "program" in own else settings
    program = holder.get("program")
    if program is None:
        return None
    return Program(program["kind"], program["target"], (*program["args"], *own.get("args", holder.get("args", ()))))


def _role(settings: Layer, role: str, count: int, program: Program) -> RoleSpec:
    own = settings["roles"].get(role, {})
    env = {**settings.get("env", {}), **own.get("env", {})}
    return RoleSpec(role, count, program, own.get("cpus"), own.get("memory"), own.get("gpus"), env)


def _missing_files(settings: Layer, counts: dict[str, int]) -> list[str]:
    problems = []
    is_local = kind_of(settings).is_local
    for holder in (settings, *(own for role, own in settings["roles"].items() if role in counts)):
        program = holder.get("program")
        if program and program["kind"] == SCRIPT:
            problem = script_problem(program["target"], find_python(settings.get("python")) if is_local else None)
            if problem:
                problems.append(f"{program['place']}: {problem}" if program["place"] else problem)
    paths = [(name, path) for name in ("requirements", "include") for path in settings.get(name, ())]
    paths += [("requirements", path) for own in settings["roles"].values() for path in own.get("requirements", ())]
    paths += [("input", path) for path in settings.get("input", {}).values() if not re.match(URL, path)]
    for name, path in paths:
        if not os.path.exists(path):
            problems.append(f"{flag_of(name)}: {shown(path)} does not exist. Check the path.")
    if not os.path.isdir(settings["project"]):
        problems.append(f"--project: {shown(settings['project'])} is not a folder. Check the path.")
    return problems


def _oversized_words(roles: tuple[RoleSpec, ...]) -> list[str]:
    words = {f"the variable {name}": f"{name}={value}" for role in roles for name, value in role.env.items()}
    words.update({f"the argument {word[:20]}…": word for role in roles for word in role.program.args})
    return [
        f"{what} is over 128 KiB, so no process could start with it. Pass it as a file, with --input."
        for what, word in words.items()
        if len(word.encode(errors="replace")) > MAX_WORD_BYTES
    ]


def _warnings(settings: Layer, counts: dict[str, int]) -> list[str]:
    backend, honoured = _setting(settings, "backend"), ("", *kind_of(settings).option_groups)
    unused = [
        flag_of(name) for name, option in JOB_OPTIONS.items() if settings.get(name) and option.only not in honoured
    ]
    unused += [
        f"a role's {name}"
        for name, option in ROLE_OPTIONS.items()
        if option.only not in honoured and any(own.get(name) for own in settings["roles"].values())
    ]
    warnings = [f"the {backend} backend has no use for {', '.join(unused)}."] if unused else []
    warnings += misnamed_project_file(settings["project"], settings.get("file"))
    for role, own in settings["roles"].items():
        if role not in counts and role not in TRAINERS and "count" not in own and _RESOURCES & set(own):
            warnings.append(f"resources are set for {role}, but the job has no {role} task.")
    if settings.get("evaluator_in_cluster") and {PS, EVALUATOR} <= set(counts):
        warnings.append(
            "the evaluator is listed in the cluster, so ParameterServerStrategy would wait for it to start a server. "
            "If the job hangs at its start, use --no-evaluator-in-cluster."
        )
    return warnings
