"""Where hosts see the user's project, `PYTHONPATH` or an editable install can lead into it. Tasks must get the copy."""

from __future__ import annotations

import filecmp
import glob
import os
import subprocess
from typing import Iterable, Iterator, Mapping

from tfrun.runtime.debug import suppress
from tfrun.runtime.files import is_inside

# setuptools lists an editable install's packages in a module, unless they are all in one folder.
_PRINT_FOLDERS = """
import os, sys
finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
mapped = [os.path.dirname(path) for finder in finders for path in getattr(finder, "MAPPING", {}).values()]
sys.stdout.buffer.write(b"".join(b"\\0" + os.fsencode(folder) for folder in sys.path + mapped))
"""


def import_folders(python: str, env: Mapping[str, str]) -> list[str]:
    """Ask a Python which folders it imports from, apart from `PYTHONPATH`. Blocks. Empty if it cannot be run."""
    with suppress(OSError):
        argv, env = [python, "-c", _PRINT_FOLDERS], {**env, "PYTHONPATH": ""}
        printed = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True).stdout
        # A .pth file may print something first.
        return os.fsdecode(printed).split("\0")[1:]
    return []


def with_copy(python_path: str, imported: Iterable[str], project: str, copy: str) -> str:
    """A `PYTHONPATH` that has the folders of `copy` before those of the project that have been edited.

    The others stay, since they also have the files that were not sent. `imported` is from `import_folders`.
    `copy` gets links to the project's compiled modules.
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
    return os.pathsep.join(dict.fromkeys([*given, *filter(None, map(in_copy, imported))]))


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
