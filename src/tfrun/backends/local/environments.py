"""The environments that `--pip` and `-r` make on this machine, kept for the next job that asks for the same."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import math
import os
import shutil
import time
from collections.abc import Iterator

from tfrun.backends import home
from tfrun.backends.base import Tell
from tfrun.backends.local.spawning import SUPERVISOR_LOCK, is_locked
from tfrun.config.plan import Plan
from tfrun.core.errors import BadInput
from tfrun.packing import pip_paths
from tfrun.runtime import packages
from tfrun.runtime.agent.site import StartError
from tfrun.runtime.debug import suppress
from tfrun.runtime.record.documents import STATUS_FILE
from tfrun.runtime.record.job_document import upgraded

_ENVIRONMENTS = "environments"
_SOURCES = (".py", ".toml", ".cfg", ".in", ".pyx", ".c", ".cc", ".cpp", ".h", ".cu", ".rs")


def python_with_packages(python: str, plan: Plan, tell: Tell) -> str:
    arguments = plan.pip_arguments + (["--index-url", plan.options.pip_index] if plan.options.pip_index else [])
    digest = hashlib.sha256(json.dumps([python, os.path.getmtime(python), arguments]).encode())
    for path in _files_read(plan):
        with suppress(FileNotFoundError):
            # Not the mtime alone: a reproducible build or a copy may keep it.
            found = os.stat(path)
            digest.update(f"{path}:{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}".encode(errors="replace"))
    folder = os.path.join(home.private_dir(_ENVIRONMENTS), digest.hexdigest()[:16])
    with _locked(folder):
        if not packages.is_installed(folder):
            tell("Installing packages. The next job that asks for the same will not wait for this.")
            try:
                packages.install(python, folder, arguments, plan.cwd)
            except StartError as error:
                shutil.rmtree(folder, ignore_errors=True)
                os.unlink(f"{folder}.lock")
                quoted = "".join(f"\n    {line}" for line in error.last_lines.splitlines())
                raise BadInput(f"--pip: {error}. Check the names and versions.{quoted}") from error
        # The folder's time is that of its last use.
        os.utime(folder)
    return packages.overlay_python(folder)


def unused(older_than_s: float) -> list[str]:
    """The folders of environments that no job has used for that long, and no running job uses. Oldest first."""
    top = os.path.join(home.home_dir(), _ENVIRONMENTS)
    used_at = {}
    with suppress(FileNotFoundError), os.scandir(top) as entries:
        used_at = {entry.name: entry.stat().st_mtime for entry in entries if entry.is_dir(follow_symlinks=False)}
    for document in home.job_documents() if used_at else ():
        # By name, as the home may be reached by more than one path.
        name = os.path.basename(os.path.dirname(os.path.dirname(upgraded(document).get("python") or "")))
        if name in used_at:
            used_at[name] = max(used_at[name], _last_run_at(home.job_dir(document["name"])))
    old = [name for name in sorted(used_at, key=used_at.__getitem__) if used_at[name] < time.time() - older_than_s]
    # One that is locked is being installed.
    return [os.path.join(top, name) for name in old if not is_locked(os.path.join(top, f"{name}.lock"))]


def remove(folder: str, older_than_s: float) -> bool:
    """Remove one of `unused`, unless it has come into use since. Return whether it went."""
    used_at = os.path.getmtime(folder) if os.path.isdir(folder) else None
    if folder not in unused(older_than_s):
        return False
    with _locked(folder):
        if not os.path.isdir(folder) or os.path.getmtime(folder) != used_at:
            return False
        # Renamed first, so that no job finds half of it.
        aside = home.new_dir(home.WORKSPACES)
        os.rename(folder, aside)
        os.unlink(f"{folder}.lock")
    shutil.rmtree(aside, ignore_errors=True)
    return True


def _last_run_at(job_folder: str) -> float:
    if is_locked(os.path.join(job_folder, SUPERVISOR_LOCK)):
        return math.inf
    try:
        return os.path.getmtime(os.path.join(job_folder, STATUS_FILE))
    except OSError:
        return 0.0


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    while True:
        with open(f"{folder}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # The last holder may have removed the file, and then this lock keeps nobody out.
            if os.fstat(lock.fileno()).st_nlink:
                yield
                return


def _files_read(plan: Plan) -> Iterator[str]:
    """Requirements files, and all that they and `--pip` name here. A change in one means a new install."""
    for found in pip_paths.references(plan.options.pip or (), plan.options.requirements or (), plan.cwd):
        if os.path.isfile(found.path):
            yield found.path
        elif found.kind == pip_paths.LINKS:
            yield from pip_paths.archives_in(found.path)
        elif not found.is_editable:
            yield from _sources_in(found.path)
        else:
            # Its code is read where it lies, so only what describes the package counts.
            yield from (os.path.join(found.path, name) for name in ("pyproject.toml", "setup.py", "setup.cfg"))


def _sources_in(project: str) -> Iterator[str]:
    for folder, inner, names in os.walk(project):
        if "pyvenv.cfg" in names:
            inner.clear()
            continue
        inner[:] = sorted(name for name in inner if name[0] != "." and name != "build")
        yield from (os.path.join(folder, name) for name in sorted(names) if name.endswith(_SOURCES))
