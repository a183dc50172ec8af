"""Which framework a job uses, and how many processes each of its tasks runs."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import replace

from tfrun.config import gpus
from tfrun.config.layers import Layer
from tfrun.config.options import flag_of
from tfrun.config.signs import SIGNS, TENSORFLOW_VARIABLES
from tfrun.config.sources import (
    ANY_DEVICES,
    FIXED_RANK,
    GIVES_RANK,
    ONE_DEVICE,
    SETS_LOCAL_MASTER,
    SETS_LOCAL_RANK,
    TAKES_RANK,
    Names,
)
from tfrun.core.cluster import TENSORBOARD
from tfrun.core.errors import BadInput
from tfrun.core.framework import Framework
from tfrun.core.job import MODULE, SCRIPT, RoleSpec
from tfrun.core.units import plural
from tfrun.frameworks import FRAMEWORKS
from tfrun.frameworks.jax import JAX
from tfrun.frameworks.pytorch import PYTORCH
from tfrun.frameworks.tensorflow import TENSORFLOW
from tfrun.runtime.debug import suppress

_KERAS_BACKENDS = {"tensorflow": TENSORFLOW, "torch": PYTORCH, "jax": JAX}
_TENSORFLOWS_OPTIONS = ("stock_ps", "cluster_flags")
# With one value for all tasks, each would take itself for the same member.
IDENTITIES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "JAX_PROCESS_ID", "JAX_NUM_PROCESSES")

_SPAWNS = {"mp.spawn", "multiprocessing.spawn", "mp.start_processes", "multiprocessing.start_processes"}
_READS_RANK = {TAKES_RANK, "RANK", "LOCAL_RANK", "WORLD_SIZE", "SLURM_PROCID", "TFRUN_TASK"}
_COMPILER_SETTINGS = ("TORCHDYNAMO", "TORCHINDUCTOR", "TORCH_COMPILE", "TORCH_LOGS", "TORCH_TRACE", "TRITON_", "TMPDIR")


def choose(settings: Layer, names: Names, env: Mapping[str, str]) -> Framework | None:
    """None if nothing tells. `env` has the variables that the job gives its first role."""
    if "framework" in settings:
        return FRAMEWORKS[settings["framework"]]
    imported = [each for each in FRAMEWORKS.values() if SIGNS[each.name].packages & names.packages]
    if "keras" in names.packages:
        backend = _keras_backend(names, env)
        # A script for any of the back ends imports each one that it has a branch for.
        is_only_for_tensorflow = _distributes(TENSORFLOW, names) and not _distributes(backend, names)
        if backend is not TENSORFLOW and not is_only_for_tensorflow:
            return backend
        imported.insert(0, TENSORFLOW)
    if names.has_launcher:
        return PYTORCH
    # Whatever it trains with, a script that reads TensorFlow's variables needs them.
    if TENSORFLOW_VARIABLES & names.used:
        return TENSORFLOW
    # One framework often only reads the data for another.
    return max(imported, key=lambda each: _evidence(each, names), default=None)


def _evidence(framework: Framework, names: Names) -> list[bool]:
    """The signs that a program trains with this framework, the surest first."""
    signs = SIGNS[framework.name]
    return [bool(each & names.used) for each in (signs.uses_peers - signs.common, signs.trains, signs.common)]


def _distributes(framework: Framework, names: Names) -> bool:
    return bool(SIGNS[framework.name].uses_peers & names.used)


def _keras_backend(names: Names, env: Mapping[str, str]) -> Framework:
    """The back end that Keras would use: set by the code, the variable, the code's default, or else keras.json."""
    variable = env.get("KERAS_BACKEND") or os.environ.get("KERAS_BACKEND")
    name = names.keras_backend or variable or names.default_keras_backend
    folder = os.environ.get("KERAS_HOME") or os.path.expanduser("~/.keras")
    with suppress(OSError, ValueError, KeyError, TypeError), open(os.path.join(folder, "keras.json"), "rb") as file:
        name = name or json.load(file)["backend"]
    return _KERAS_BACKENDS.get(str(name), TENSORFLOW)


def refuse_what_it_lacks(framework: Framework, settings: Layer, roles: tuple[RoleSpec, ...]) -> None:
    title = framework.title
    otherwise = "" if "framework" in settings else " If the script is one for TensorFlow, add --framework tensorflow."
    problems = [
        f"{title} has no role {role.name}. Leave it out, and use workers.{otherwise}"
        for role in roles
        if role.name not in (*framework.roles, TENSORBOARD)
    ]
    if framework is not TENSORFLOW:
        problems += [
            f"{flag_of(name)} is for TensorFlow, and this is a {title} job. Leave it out.{otherwise}"
            for name in _TENSORFLOWS_OPTIONS
            if settings.get(name)
        ]
    if settings.get("procs", 1) > 1 and not framework.has_ranks:
        problems.append(
            f"--procs is for PyTorch, and this is a {title} job, whose tasks drive all their GPUs from one process. "
            "Use more workers, or add --framework pytorch."
        )
    taken = {name for role in roles for name in role.env if name in IDENTITIES and name in framework.variable_names}
    if "tfjob" not in settings:
        problems += [
            f"tfrun sets {name} for each process of a {title} job itself. Remove it." for name in sorted(taken)
        ]
    if problems:
        raise BadInput(*problems)


def with_processes(
    settings: Layer, roles: tuple[RoleSpec, ...], names: Names, is_local: bool, is_distributed: bool
) -> tuple[RoleSpec, ...]:
    """For PyTorch: --procs, or else one process a GPU, unless the program would not know of the others."""
    trainers = [role for role in roles if role.name != TENSORBOARD]
    own_launcher = not takes_ranks(settings, roles[0].program.kind) or starts_own_processes(names)
    # Lightning takes every GPU by itself, and then expects a process for each.
    takes_every_gpu = names.uses_lightning and (ANY_DEVICES in names.used or ONE_DEVICE not in names.used)
    if "procs" not in settings and not own_launcher and (devices := names.lightning_count("devices")):
        counts = {devices}
    elif "procs" in settings or not (is_distributed or own_launcher or takes_every_gpu):
        counts = {settings.get("procs", 1)}
    elif names.launcher_procs:
        counts = {names.launcher_procs}
    elif is_local and all(role.gpus is None for role in roles):
        counts = {len(gpus.available(roles)) // sum(role.count for role in trainers) or 1}
    elif "tfjob" in settings:
        # Each pod's torchrun has a number of its own.
        return tuple(replace(role, procs=role.gpus or 1, own_launcher=True) for role in roles)
    else:
        counts = {role.gpus or 1 for role in trainers}
    if len(counts) > 1:
        raise BadInput("--gpus: PyTorch's tasks run equally many processes. Give all the same GPUs, or add --procs N.")
    (procs,) = counts
    return tuple(replace(role, procs=procs, own_launcher=own_launcher) if role in trainers else role for role in roles)


def takes_ranks(settings: Layer, kind: str) -> bool:
    """Whether tfrun may start a program of this kind several times in a task. Kubeflow starts a command only once."""
    return "tfjob" not in settings or ("procs" in settings and kind in (SCRIPT, MODULE))


def starts_own_processes(names: Names) -> bool:
    # A script that is given LOCAL_RANK spawns only when it has no launcher. One that sets it is the launcher.
    spawns = bool(_SPAWNS & names.used) and ("LOCAL_RANK" not in names.used or SETS_LOCAL_RANK in names.used)
    return spawns or names.has_launcher or _numbers_own_ranks(names)


def _numbers_own_ranks(names: Names) -> bool:
    """Whether it makes a whole process group by itself, of one process or of those that it starts."""
    if names.used & _READS_RANK:
        return False
    return (FIXED_RANK in names.used and GIVES_RANK not in names.used) or {GIVES_RANK, "Process"} <= names.used


def node_warnings(names: Names, tasks: int) -> list[str]:
    if names.launcher_nodes is None or names.launcher_nodes == tasks:
        return []
    return [
        f"its launcher is told of {plural(names.launcher_nodes, 'node')}, and the job has {plural(tasks, 'task')}. "
        "Leave out --nnodes and --standalone, which tfrun sets, or give -w the same number."
    ]


def process_warnings(settings: Layer, roles: tuple[RoleSpec, ...], names: Names, is_in_doubt: bool) -> list[str]:
    """For PyTorch: where the program would not use all the job's tasks or GPUs."""
    trainers = [role for role in roles if role.name != TENSORBOARD]
    role, tasks = trainers[0], sum(role.count for role in trainers)
    found = node_warnings(names, tasks)
    if role.own_launcher and tasks > 1 and SETS_LOCAL_MASTER in names.used:
        found.append(
            f"the script sets MASTER_ADDR itself, so each of the {tasks} tasks may train alone. "
            "Use -w 1, or have it keep the MASTER_ADDR that it is given."
        )
    has_one_process = role.procs == 1 and not (role.own_launcher or "procs" in settings)
    # The last is a string such as "cuda:1".
    may_use_several = is_in_doubt or names.used & {"DataParallel", "device_count"} or {"cuda", "1"} <= names.used
    if has_one_process and (role.gpus or 0) > 1 and not may_use_several:
        found.append(
            f"the script shows no sign of using several GPUs, so one process gets all {role.gpus}. "
            f"For a process on each, add --procs {role.gpus}."
        )
    return found


def checkpoint_library(names: Names) -> str:
    """One that has every process write into a checkpoint's folder."""
    libraries = {"orbax.checkpoint": "Orbax", "distributed.checkpoint": "torch.distributed.checkpoint"}
    return next((title for name, title in libraries.items() if name in names.used), "")


def import_ahead(framework: Framework, names: Names) -> tuple[str, ...]:
    """Every optimizer of PyTorch's imports its compiler, which reads variables that the script may set before that."""
    has_settings = any(name.startswith(_COMPILER_SETTINGS) for name in names.used)
    return ("torch._dynamo",) if framework is PYTORCH and "optim" in names.used and not has_settings else ()
