"""A fork server's imports, and keeping their visible effects from the script until it reaches its own."""

from __future__ import annotations

import builtins
import contextlib
import glob
import os
import sys
from dataclasses import dataclass
from importlib.machinery import PathFinder
from typing import Any, Collection, Iterator, Mapping

from .preamble import Import, Recipe

# What Keras imports for each back end. A job is forked only with that of its own framework.
_BACKENDS = {"torch": "torch", "jax": "keras.src.backend.jax"}
# A process that has opened one of these has started the driver, which does not survive a fork.
_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dxg", "/dev/dri/")
# These go through `os.environ.items()` for their own variables, and keep no other.
_FILTER_VARIABLES = ("tqdm.utils", "networkx.utils.backends")
# LLVM's OpenMP reads its variables again at each fork.
_READ_AT_FORK = ("OMP_", "KMP_", "GOMP_")
# What those were before the recipe's steps.
_before_steps: dict[str, str | None] = {}
# The modules that the imports looked for.
_sought: set[str] = set()


@dataclass(frozen=True)
class Effects:
    """What importing a package did that the preamble could notice."""

    package: str
    variables: dict[str, str | None]
    stdout: bytes
    stderr: bytes


def follow(
    recipe: Recipe, own_variables: Collection[str], framework: str, ahead: Collection[str], folder: str
) -> list[Effects]:
    """Take the recipe's steps, and put the variables back. Raises if a fork would differ from a cold start.

    `framework` is the job's top-level module, and `ahead` are those that it would import when first used.
    `folder` is for temporary files.
    """
    at_start, effects = dict(os.environ), []
    # Such an import may look for GPUs, which would cost the whole warm start.
    has_gpus = any(glob.glob(f"{prefix}*") for prefix in _GPU_DEVICES) and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    with _recording() as (sought, read):
        for step in (*recipe.steps, *map(Import, () if has_gpus else ahead)):
            if isinstance(step, Import):
                before = _variables()
                stdout, stderr = _import(step, folder)
                effects.append(Effects(step.module.partition(".")[0], _changes(before, _variables()), stdout, stderr))
            elif not (step.only_if_unset and step.name in os.environ):
                assign({step.name: step.value})
    changed = _changes(os.environ, at_start)
    _before_steps.update({name: changed.pop(name) for name in list(changed) if name.startswith(_READ_AT_FORK)})
    assign(changed)

    if read.intersection(own_variables):
        raise RuntimeError("the import read a variable that differs between tasks or attempts")
    _sought.update(sought)
    if path := shadowing_file(recipe.folders):
        raise RuntimeError(f"a cold start would import {path}")
    has_threads = "threading" in sys.modules and sys.modules["threading"].active_count() > 1
    has_other_backend = any(module in sys.modules for name, module in _BACKENDS.items() if name != framework)
    if _has_runtime() or has_threads or has_other_backend or has_opened_a_gpu():
        raise RuntimeError("the import started work that a fork would not carry on")
    return effects


def after_last_fork() -> None:
    """Put back the variables that `follow` left for the forks to read."""
    assign(_before_steps)


def shadowing_file(folders: list[str]) -> str | None:
    """A file of the user's that has the name of a module which the imports found elsewhere, or did without."""
    present = {name.partition(".")[0] for folder in filter(os.path.isdir, folders) for name in os.listdir(folder)}
    for name in (present & (_sought | set(sys.modules))) - {"__main__", "sitecustomize", "_tfrun_hook"}:
        spec = PathFinder.find_spec(name, folders)
        if spec and spec.origin:
            return spec.origin
    return None


def _has_runtime() -> bool:
    context, bridge = sys.modules.get("tensorflow.python.eager.context"), sys.modules.get("jax._src.xla_bridge")
    return bool(context and getattr(context.context_safe(), "_initialized", False)) or bool(bridge and bridge._backends)


def has_opened_a_gpu() -> bool:
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/self/fd/{number}").startswith(_GPU_DEVICES):
                return True
    return False


def show_when_imported(effects: list[Effects]) -> None:
    """Set each import's variables, and print its lines, when the script comes to that import."""
    waiting, original = list(effects), builtins.__import__

    def importing(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        if waiting and not level and name.partition(".")[0] == waiting[0].package:
            due = waiting.pop(0)
            if not waiting:
                builtins.__import__ = original
            assign(due.variables)
            os.write(1, due.stdout)
            os.write(2, due.stderr)
        return original(name, globals, locals, fromlist, level)

    builtins.__import__ = importing


def assign(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _variables() -> dict[str, str]:
    """Read past `_recording`, which would take this for the import's reading."""
    return {os.fsdecode(name): os.fsdecode(value) for name, value in vars(os.environ)["_data"].items()}


def _changes(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str | None]:
    return {name: after.get(name) for name in (*before, *after) if before.get(name) != after.get(name)}


def _import(step: Import, folder: str) -> list[bytes]:
    """Return what the import wrote to stdout and to stderr."""
    captures = [_unnamed_file(folder), _unnamed_file(folder)]
    for number, fd in enumerate(captures, 1):
        os.dup2(fd, number)
    __import__(step.module, fromlist=step.names)
    sys.stdout.flush()
    sys.stderr.flush()
    printed = [os.pread(fd, os.fstat(fd).st_size, 0) for fd in captures]
    for fd in captures:
        os.close(fd)
    return printed


def _unnamed_file(folder: str) -> int:
    """conda's Python has no os.memfd_create, and `tempfile` would settle on a folder before the script could choose."""
    path = os.path.join(folder, f"import-{os.urandom(8).hex()}")
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    os.unlink(path)
    return fd


@contextlib.contextmanager
def _recording() -> Iterator[tuple[set[str], set[str]]]:
    """Collect the modules that are looked for, and the variables that are read."""
    sought: set[str] = set()
    read: set[str] = set()
    environ: Any = type(os.environ)
    get_variable = environ.__getitem__

    class Finder:
        @staticmethod
        def find_spec(name: str, path: object = None, target: object = None) -> None:
            sought.add(name)

    def getting(self: object, name: str) -> Any:
        reader = sys._getframe(1).f_back
        if not (reader and reader.f_globals.get("__name__") in _FILTER_VARIABLES):
            read.add(os.fsdecode(name))
        return get_variable(self, name)

    sys.meta_path.insert(0, Finder)
    environ.__getitem__ = getting
    yield sought, read
    environ.__getitem__ = get_variable
    sys.meta_path.remove(Finder)
