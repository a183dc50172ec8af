"""The environments that `--pip` and `-r` make on this machine, kept for the next job that asks for the same."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import re
import shutil

from tfrun.backends import home
from tfrun.backends.base import Tell
from tfrun.core.errors import BadInput
from tfrun.formats.plan import Plan
from tfrun.runtime import packages
from tfrun.runtime.site import StartError

_NESTED_FILE = re.compile(rb"^\s*(?:-[rc]|--requirement|--constraint)[ =]*(\S+)", re.MULTILINE)


def python_with_packages(python: str, plan: Plan, tell: Tell) -> str:
    arguments = plan.pip_arguments + (["--index-url", plan["pip_index"]] if plan["pip_index"] else [])
    digest = hashlib.sha256(json.dumps([python, os.path.getmtime(python), arguments]).encode())
    for path in _files_read(plan):
        digest.update(f"{path}:{os.path.getmtime(path)}".encode(errors="replace"))
    folder = os.path.join(home.private_dir("environments"), digest.hexdigest()[:16])
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not packages.is_installed(folder):
            tell("Installing packages. The next job that asks for the same will not wait for this.")
            try:
                packages.install(python, folder, arguments, plan.cwd)
            except StartError as error:
                shutil.rmtree(folder, ignore_errors=True)
                os.unlink(lock.name)
                quoted = "".join(f"\n    {line}" for line in error.last_lines.splitlines())
                raise BadInput(f"--pip: {error}. Check the names and versions.{quoted}") from error
    return packages.overlay_python(folder)


def _files_read(plan: Plan) -> list[str]:
    """Requirements files, those that they name, and packages given as paths. A change in one means a new install."""
    files = list(plan["requirements"] or ())
    for path in files:
        with open(path, "rb") as file:
            named = [
                os.path.join(os.path.dirname(path), os.fsdecode(name)) for name in _NESTED_FILE.findall(file.read())
            ]
        files += [name for name in map(os.path.normpath, named) if os.path.isfile(name) and name not in files]
    for spec in plan["pip"] or ():
        path = os.path.join(plan.cwd, spec)
        if os.path.isfile(path):
            files.append(path)
        elif os.path.isdir(path) and (os.sep in spec or spec == os.curdir):
            for folder, inner, names in os.walk(path):
                inner[:] = sorted(name for name in inner if name[0] != "." and name != "build")
                files += [os.path.join(folder, name) for name in sorted(names) if name.endswith((".py", ".toml"))]
    return files
