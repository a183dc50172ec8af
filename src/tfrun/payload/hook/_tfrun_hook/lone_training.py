"""Warns when a process begins to train without the job's others, so that each would make a model of its own."""

import os
import sys

from .after_import import after_import
from .reports import send

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_JAX_BRIDGE = "jax._src.xla_bridge"
# These join the processes without torch.distributed.
_OTHER_COLLECTIVES = ("horovod", "mpi4py")
_PYTORCH = (
    "the job's processes are not all in one process group, so each group trains a model of its own. "
    "Call init_process_group() with the rank and size that it is given, give Lightning num_nodes and devices, "
    "and give a launcher no --nnodes or --standalone. If they are meant to train apart, ignore this."
)
_JAX = (
    "JAX began without jax.distributed.initialize(), so each worker trains a model of its own. "
    "Call that first, or use -w 1. If they are meant to train apart, ignore this."
)
_JAX_FEWER = (
    "jax.distributed.initialize() was told of fewer processes than the job has, so each group trains a model of its "
    "own. Call it with no arguments. If they are meant to train apart, ignore this."
)


def install(report_path: str, framework: str) -> None:
    # Read now, since a script may overwrite them. PET_NNODES still counts the tasks under a launcher of the user's.
    counts = ("JAX_NUM_PROCESSES",) if framework == "jax" else ("WORLD_SIZE", "PET_NNODES")
    expected = max(_number(name) for name in counts)
    if expected < 2:
        return
    if framework == "jax":

        def check_jax() -> None:
            _check_jax(report_path, expected)

        after_import(_JAX_BRIDGE, lambda: _before_first_call(_JAX_BRIDGE, "backends", check_jax))
    else:
        lacks_tasks = _number("GROUP_WORLD_SIZE") < _number("PET_NNODES")

        def check() -> None:
            _check_pytorch(report_path, expected, lacks_tasks)

        after_import("torch.autograd", lambda: _before_first_call("torch.autograd", "backward", check))


def _number(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdigit() else 1


def _before_first_call(module: str, name: str, check: "Any") -> None:
    import functools

    names, due = vars(sys.modules[module]), [check]
    stock = names.get(name)

    def wrapper(*args: "Any", **named: "Any") -> "Any":
        if names[name] is wrapper:
            names[name] = stock
        if due:
            due.pop()()
        return stock(*args, **named)  # type: ignore[misc]

    if stock:
        names[name] = functools.wraps(stock)(wrapper)


def _check_pytorch(report_path: str, expected: int, lacks_tasks: bool) -> None:
    distributed = sys.modules.get("torch.distributed")
    is_joined = distributed and distributed.is_available() and distributed.is_initialized()
    size = distributed.get_world_size() if distributed and is_joined else 1
    if (size < expected or lacks_tasks) and not any(name in sys.modules for name in _OTHER_COLLECTIVES):
        _warn(report_path, _PYTORCH)


def _check_jax(report_path: str, expected: int) -> None:
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if "mpi4py" in sys.modules:
        return
    if getattr(state, "client", True) is None:
        _warn(report_path, _JAX)
    elif getattr(state, "num_processes", expected) < expected:
        _warn(report_path, _JAX_FEWER)


def _warn(report_path: str, text: str) -> None:
    try:  # noqa: SIM105 - contextlib may not be loaded
        send(report_path, {"event": "notice", "text": "warning: " + text})
    except OSError:
        pass  # The agent has gone, and the script's own call must not fail for this.
