"""This machine's notes of holds, by which `status` and `release` find them. A local hold lives beside its note."""

from __future__ import annotations

import hashlib
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from tfrun.backends import home
from tfrun.backends.base import Request
from tfrun.config.backends import SLURM
from tfrun.config.plan import Plan
from tfrun.core.errors import TfrunError
from tfrun.core.serialization import from_plain
from tfrun.runtime import processes
from tfrun.runtime.debug import suppress
from tfrun.runtime.holding import HOLDS_DIR, Terms
from tfrun.runtime.record.documents import read_document, write_document

_NOTE_FILE = "note.json"
# The options that decide which machines a job gets.
_MACHINES = (
    *("backend", "hosts", "login", "queue", "account", "time", "sbatch", "image", "project"),
    *("context", "namespace", "hadoop_conf_dir"),
)
_KEPT_S = 86400


@dataclass(frozen=True)
class Note:
    key: str
    backend: str
    where: dict[str, Any]
    project: str
    # The last job that took it, and that job's tasks in words.
    job: str
    shape: str
    gpus: int


def terms_of(plan: Plan) -> Terms | None:
    if not plan.options.hold:
        return None
    shape = [(role.name, role.count, role.cpus, role.memory_bytes, role.gpus, role.procs) for role in plan.spec.roles]
    inherited = _read_by_sbatch() if plan.options.backend == SLURM and not plan.options.login else []
    identity = repr([shape, os.uname().nodename, home.home_dir(), *map(plan.settings.get, _MACHINES), *inherited])
    return {"key": hashlib.sha256(identity.encode()).hexdigest()[:16], "seconds": plan.options.hold}


def _read_by_sbatch() -> list[object]:
    """What an allocation gets from the command that asks for it, and keeps for all its jobs."""
    names = [name for name in os.environ if name.startswith("SBATCH_") or name == "TMPDIR"]
    return [*processes.limits_and_umask(), *((name, os.environ[name]) for name in sorted(names))]


def folder_of(key: str) -> str:
    return os.path.join(home.home_dir(), HOLDS_DIR, key)


def remember(request: Request, terms: Terms, where: Mapping[str, Any]) -> None:
    plan, shape = request.plan, request.shape
    gpus = sum(role.gpus or 0 for role in plan.spec.tasks.values())
    note = Note(terms["key"], plan.options.backend, dict(where), plan.spec.project, plan.spec.name, shape, gpus)
    with suppress(OSError, TfrunError):
        os.makedirs(os.path.join(home.private_dir(HOLDS_DIR), note.key), 0o700, exist_ok=True)
        write_document(os.path.join(folder_of(note.key), _NOTE_FILE), asdict(note))
        if request.packed:
            request.packed.keep(folder_of(note.key))


def last_job(key: str) -> str | None:
    return next((note.job for note in notes() if note.key == key), None)


def forget_if_old(key: str) -> None:
    """Drop an ended hold's note once it is a day old. A newer one may be of a job that still waits for machines."""
    with suppress(OSError):
        if time.time() - os.path.getmtime(os.path.join(folder_of(key), _NOTE_FILE)) > _KEPT_S:
            forget(key)


def forget(key: str) -> None:
    shutil.rmtree(folder_of(key), ignore_errors=True)


def notes() -> Iterator[Note]:
    with suppress(FileNotFoundError, NotADirectoryError):
        for key in sorted(os.listdir(os.path.join(home.home_dir(), HOLDS_DIR))):
            with suppress(TfrunError):
                if found := read_document(os.path.join(folder_of(key), _NOTE_FILE)):
                    yield from_plain(Note, found)
