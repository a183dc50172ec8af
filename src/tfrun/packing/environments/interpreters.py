"""The Python that the nodes will run: a copy of this machine's, one that is given, or their own."""

from __future__ import annotations

import glob
import os
import re
import shutil
from dataclasses import dataclass

from tfrun.core.errors import BadInput
from tfrun.packing.environments import unpack
from tfrun.packing.environments.local import LocalPython, describe, is_too_old
from tfrun.packing.environments.model import Target
from tfrun.packing.environments.tree import Link, Tree, file_at, under, walk
from tfrun.runtime.debug import suppress

_ELF_MACHINES = {b"\x3e\x00": "x86_64", b"\xb7\x00": "aarch64"}
_STDLIB_SPARE = (
    r"(site-packages|dist-packages|test|idlelib|tkinter|turtledemo|ensurepip|config-3[^/]*|sitecustomize\.py"
    r"|lib-dynload/_(tkinter|test)[^/]*)"
)
_PREFIX_SPARE = re.compile(
    rf"pkgs|envs|conda-bld|conda-meta|include|man|share/(man|doc|info)|lib/[^/]*\.a|lib/python[\d.]+/{_STDLIB_SPARE}"
    r"|bin/(activate|deactivate|conda-unpack)"
)
SHIP_ADVICE = (
    "Give a Linux Python to ship with --ship-python (a conda environment or a python-build-standalone release), "
    "or name the nodes' own with --node-python."
)


@dataclass(frozen=True)
class Interpreter:
    """`runnable` is a Python of the same version that runs here. If `is_local`, it is the very one."""

    version: str
    machine: str
    tree: Tree
    runnable: str | None
    is_local: bool = False
    node_python: str | None = None


def check_target(target: Target, local: LocalPython) -> str:
    """Raises BadInput, or says which Python the nodes will run."""
    if target.ship_python and target.node_python:
        raise BadInput("--ship-python and --node-python each say which Python the nodes run. Give one.")
    if target.machine not in (None, *_ELF_MACHINES.values()):
        raise BadInput(f"the nodes' machine is x86_64 or aarch64, not {target.machine!r}.")
    if target.node_python:
        if not os.path.isabs(target.node_python):
            raise BadInput(f"--node-python takes a full path, like /usr/bin/python3.11, not {target.node_python!r}.")
        return f"the nodes' {target.node_python} (Python {_node_version(target, local)})"
    if target.ship_python:
        if os.path.isdir(target.ship_python):
            _identify(target.ship_python, target.ship_python)
        else:
            unpack.check(target.ship_python)
        return f"the Python in {target.ship_python}"
    if local.system != "linux":
        raise BadInput(f"{local.executable} is built for {local.system}, and the nodes run Linux. {SHIP_ADVICE}")
    return f"a copy of Python {local.version}"


def source_of(target: Target, local: LocalPython) -> Tree:
    """The files that `interpreter` would read, to tell whether they have changed."""
    if target.node_python:
        return {}
    if not target.ship_python:
        return _local_tree(local)
    return prefix_tree(target.ship_python) if os.path.isdir(target.ship_python) else {"": file_at(target.ship_python)}


def interpreter(target: Target, local: LocalPython, work: str) -> Interpreter:
    if target.node_python:
        version = _node_version(target, local)
        machine = target.machine or (local.machine if local.system == "linux" else "x86_64")
        return Interpreter(version, machine, {}, _runnable(version, local), node_python=target.node_python)
    if not target.ship_python:
        return Interpreter(local.version, local.machine, _local_tree(local), local.executable, is_local=True)
    folder = target.ship_python
    if not os.path.isdir(folder):
        folder = unpack.unpack(folder, os.path.join(work, "interpreter"))
    return in_prefix(folder, target.ship_python, local)


def in_prefix(folder: str, shown: str, local: LocalPython) -> Interpreter:
    """The Python of a folder that holds all it needs. It may be for another system, so it is read and not asked."""
    version, machine = _identify(folder, shown)
    own = os.path.join(os.path.abspath(folder), "bin", f"python{version}")
    runs_here = (local.system, local.machine) == ("linux", machine)
    return Interpreter(version, machine, prefix_tree(folder), _runnable(version, local, own if runs_here else None))


def prefix_tree(folder: str) -> Tree:
    return walk(folder, _PREFIX_SPARE.fullmatch, keep_links=True)


def versions_in(folder: str, landmark: str) -> list[str]:
    """The versions X.Y for which `folder` has lib/pythonX.Y/`landmark`. conda also has a link named python3.1."""
    found = (os.path.dirname(path) for path in glob.glob(f"{glob.escape(folder)}/lib/python3.*/{landmark}"))
    names = (os.path.basename(path).removeprefix("python") for path in found if not os.path.islink(path))
    return sorted(name for name in names if re.fullmatch(r"3\.\d+", name))


def _identify(folder: str, shown: str) -> tuple[str, str]:
    for version in versions_in(folder, "os.py"):
        binary = os.path.join(folder, "bin", f"python{version}")
        if not os.path.isfile(binary):
            continue
        with open(binary, "rb") as file:
            header = file.read(20)
        if header[:4] != b"\x7fELF" or header[18:] not in _ELF_MACHINES:
            raise BadInput(f"the Python in {shown} is not built for Linux on x86_64 or aarch64. Use one that is.")
        if is_too_old(version):
            raise BadInput(f"the Python in {shown} is {version}. Use 3.8 or later.")
        return version, _ELF_MACHINES[header[18:]]
    raise BadInput(
        f"{shown} holds no whole Python: bin/python3.X and lib/python3.X/os.py were not both found. "
        "Use a conda environment or a python-build-standalone release."
    )


def _local_tree(local: LocalPython) -> Tree:
    library = f"lib/python{local.version}"
    tree = under(library, walk(local.stdlib, re.compile(_STDLIB_SPARE).fullmatch))
    tree[f"bin/python{local.version}"] = file_at(local.binary)
    # Debian's Python looks for packages under another name, and Red Hat's for its library.
    tree[f"{library}/dist-packages"] = Link("site-packages")
    if os.path.basename(os.path.dirname(local.stdlib)) == "lib64":
        tree["lib64"] = Link("lib")
    return tree


def _node_version(target: Target, local: LocalPython) -> str:
    """The version in the name of `node_python`, or else this machine's. The launcher tells if that was wrong."""
    named = re.search(r"python(\d\.\d+)$", target.node_python or "")
    version = named[1] if named else local.version
    if is_too_old(version):
        raise BadInput(f"the nodes' Python must be 3.8 or later, written like 3.11, not {version!r}.")
    return version


def _runnable(version: str, local: LocalPython, own: str | None = None) -> str | None:
    if version == local.version:
        return local.executable
    for candidate in filter(None, [own, shutil.which(f"python{version}")]):
        with suppress(BadInput):
            if describe(candidate).version == version:
                return candidate
    return None
