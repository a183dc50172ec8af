"""Where hosts see the user's project, `PYTHONPATH` or an editable install can lead into it. Tasks must get the copy."""

from __future__ import annotations

import filecmp
import glob
import os
import re
from typing import Iterator

from tfrun.runtime.debug import suppress
from tfrun.runtime.files import is_inside

# setuptools lists an editable install's packages in a module, unless they are all in one folder.
_MAPPED = re.compile(r"'[\w.]+': '([^']+)'")


def with_copy(python_path: str, python: str, project: str, copy: str) -> str:
    """A `PYTHONPATH` that has the folders of `copy` before those of the project that have been edited.

    The others stay, since they also have the files that were not sent. `copy` gets links to compiled modules.
    """
    root = os.path.realpath(project)

    def in_copy(path: str) -> str | None:
        real = os.path.realpath(path)
        own = os.path.normpath(os.path.join(copy, os.path.relpath(real, root)))
        if not (os.path.isabs(path) and is_inside(real, root) and _differs(own, real)):
            return None
        _link_compiled(own, real)
        return own

    paths = python_path.split(os.pathsep) if python_path else []
    given = [each for path in paths for each in (in_copy(path), path) if each is not None]
    return os.pathsep.join(dict.fromkeys([*given, *filter(None, map(in_copy, _editable_folders(python)))]))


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


def _editable_folders(python: str) -> Iterator[str]:
    packages = os.path.join(glob.escape(os.path.dirname(os.path.dirname(python))), "lib/python*/site-packages")
    for path in sorted({*glob.glob(f"{packages}/*.pth"), *glob.glob(f"{packages}/__editable__*_finder.py")}):
        with suppress(OSError), open(path, errors="surrogateescape") as file:
            for line in file.read().splitlines():
                if path.endswith(".pth") and line.startswith("/"):
                    yield line.rstrip()
                elif line.startswith("MAPPING"):
                    yield from map(os.path.dirname, _MAPPED.findall(line))
