"""The code of editable installs, which lies outside the environment."""

from __future__ import annotations

import os

from tfrun.core.errors import BadInput
from tfrun.core.units import format_bytes
from tfrun.packing.environments.cache import Draft, cached
from tfrun.packing.environments.local import LocalPython
from tfrun.packing.environments.model import Packed
from tfrun.packing.environments.tarball import FileChanged
from tfrun.packing.environments.tree import File, Tree, file_at, under, walk
from tfrun.packing.project import is_environment
from tfrun.runtime.retry import Backoff

MAX_BYTES = 2**30
_MODULE_ENDINGS = (".py", ".so")
_NOT_CODE = ("__pycache__", "build", "dist", "node_modules")
_NAMESPACE_DEPTH = 3
_TRIES = 4


def pack(cache: str, local: LocalPython) -> Packed | None:
    """None if there are none. This code is being worked on, so a file saved meanwhile is no error."""
    return Backoff(0, tries=_TRIES).retry(lambda: _pack_once(cache, local), FileChanged)


def _pack_once(cache: str, local: LocalPython) -> Packed | None:
    tree = _editable_tree(local)
    if not tree:
        return None
    draft = Draft(tree, local.version, local.executable)
    return cached(cache, ["editable", local.version, tree], "Packing editable installs", lambda work: draft).archive


def _editable_tree(local: LocalPython) -> Tree:
    """What can be imported from them, as one folder. A project's data and other files stay here."""
    tree: Tree = {}
    for folder in local.source_folders:
        tree = _importable(folder, _NAMESPACE_DEPTH) | tree
    for module, path in local.redirects.items():
        name, path = module.replace(".", "/"), path.removesuffix("/__init__.py")
        if os.path.isdir(path):
            tree |= under(name, _package(path))
        elif source := next(filter(os.path.isfile, (path, f"{path}.py")), None):
            tree[os.path.join(os.path.dirname(name), os.path.basename(source))] = file_at(source)
    files = [entry for entry in tree.values() if isinstance(entry, File)]
    if (total := sum(file.size for file in files)) > MAX_BYTES:
        raise BadInput(
            f"the editable installs hold {format_bytes(total)}, over the limit of {format_bytes(MAX_BYTES)}. The "
            f"largest file is {max(files, key=lambda file: file.size).path}. Move data out of the package, "
            "or install it without -e."
        )
    return tree


def _importable(folder: str, depth: int) -> Tree:
    tree: Tree = {}
    for name in os.listdir(folder) if os.access(folder, os.R_OK | os.X_OK) else ():
        path = os.path.join(folder, name)
        if name.endswith(_MODULE_ENDINGS) and os.path.isfile(path):
            tree[name] = file_at(path)
        elif os.path.isfile(os.path.join(path, "PKG-INFO" if name.endswith(".egg-info") else "__init__.py")):
            tree |= under(name, _package(path))
        elif depth and name.isidentifier() and name not in _NOT_CODE and _is_plain_folder(path):
            tree |= under(name, _importable(path, depth - 1))
    return tree


def _is_plain_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path) and not is_environment(path)


def _package(folder: str) -> Tree:
    # Hidden files, such as .git and .env, are no part of a package.
    return walk(folder, lambda name: os.path.basename(name).startswith("."))
