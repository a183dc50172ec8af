"""Where hosts see the user's project, `PYTHONPATH` or an editable install can lead into it. Tasks must get the copy."""

from __future__ import annotations

import filecmp
import glob
import os
import subprocess
from typing import Iterator, Mapping, Sequence

from tfrun.runtime.debug import suppress
from tfrun.runtime.files import is_inside

# setuptools lists an editable install's packages in a module, unless they are all in one folder.
_PRINT_FOLDERS = """
import os, sys
finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
found = [("", folder) for folder in sys.path]
found += [each for finder in finders for each in getattr(finder, "MAPPING", {}).items()]
sys.stdout.buffer.write(b"".join(b"\\0" + os.fsencode(word) for each in found for word in each))
"""
# Beside the copy: a link to each package whose folder has another name.
_RENAMED_DIR = "renamed"


def import_folders(python: str, env: Mapping[str, str]) -> list[tuple[str, str]]:
    """Ask a Python where it imports from, apart from `PYTHONPATH`. Blocks. Empty if it cannot be run.

    Each is a package's name and its path, or an empty name and a folder of `sys.path`.
    """
    with suppress(OSError):
        argv, env = [python, "-c", _PRINT_FOLDERS], {**env, "PYTHONPATH": ""}
        printed = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True).stdout
        # A .pth file may print something first.
        words = os.fsdecode(printed).split("\0")
        return list(zip(words[1::2], words[2::2]))
    return []


def with_copy(python_path: str, imported: Sequence[tuple[str, str]], project: str, copy: str) -> str:
    """A `PYTHONPATH` that has the folders of `copy` before those of the project that have been edited.

    The others stay, since they also have the files that were not sent. `imported` is from `import_folders`.
    `copy` gets links to the project's compiled modules.
    """
    root = os.path.realpath(project)

    def in_copy(path: str, only_if_edited: bool = True) -> str | None:
        real = os.path.realpath(path)
        own = os.path.normpath(os.path.join(copy, os.path.relpath(real, root)))
        if not (os.path.isabs(path) and is_inside(real, root) and os.path.isdir(own)):
            return None
        if only_if_edited and not _differs(own, real):
            return None
        _link_compiled(own, real)
        return own

    folders = [os.path.dirname(path) if name else path for name, path in imported if _is_own_name(name, path)]
    found = list(filter(None, map(in_copy, folders)))
    # A subpackage is found through its parent, so the two go together.
    for top in {name.partition(".")[0] for name, path in imported if not _is_own_name(name, path)}:
        family = {name: path for name, path in imported if name.partition(".")[0] == top}
        if any(map(in_copy, family.values())):
            links = os.path.join(os.path.dirname(copy), _RENAMED_DIR)
            _link_packages(links, {name: in_copy(path, only_if_edited=False) for name, path in family.items()})
            found.insert(0, links)

    paths = python_path.split(os.pathsep) if python_path else []
    given = [each for path in paths for each in (in_copy(path), path) if each is not None]
    return os.pathsep.join(dict.fromkeys([*given, *found]))


def _is_own_name(name: str, path: str) -> bool:
    return name in ("", os.path.basename(path))


def _link_packages(links: str, copies: Mapping[str, str | None]) -> None:
    for name, own in sorted(copies.items()):
        # A folder in place of a parent that was not sent would hide that parent.
        if own and all(copies[parent] for parent in copies if name.startswith(f"{parent}.")):
            link = os.path.join(links, *name.split("."))
            os.makedirs(os.path.dirname(link), exist_ok=True)
            with suppress(FileExistsError):
                os.symlink(own, link)


def _walk(copy: str) -> Iterator[tuple[str, list[str]]]:
    """Each folder's relative path, and its files. No link is followed, since a task may have made one to a data set."""
    for parent, inner, names in os.walk(copy):
        inner[:] = [name for name in inner if not name.startswith(".")]
        yield os.path.relpath(parent, copy), names


def _differs(copy: str, folder: str) -> bool:
    modules = [os.path.join(parent, name) for parent, names in _walk(copy) for name in names if name.endswith(".py")]
    return len(filecmp.cmpfiles(copy, folder, modules, shallow=False)[0]) < len(modules)


def _link_compiled(copy: str, folder: str) -> None:
    """Git ignores what a build has put in a package, so it was not sent."""
    for parent, _ in _walk(copy):
        for pattern in ("*.so", "*.so.*"):
            for path in glob.glob(os.path.join(glob.escape(os.path.join(folder, parent)), pattern)):
                with suppress(FileExistsError):
                    os.symlink(path, os.path.join(copy, parent, os.path.basename(path)))
