"""tfrun's own state on this machine. Every job submitted from here has a folder in it, whatever its backend."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import time
from collections.abc import Iterator
from typing import Any

from tfrun.core.errors import BackendError, NameInUse, NoSuchJob, TfrunError
from tfrun.formats.options import LOCAL
from tfrun.formats.values import did_you_mean, is_job_name
from tfrun.runtime.record import JOB_FILE, STATUS_FILE, UnreadableRecord, read_document, write_document

# The folders in which a client works while it submits a job, and a time that no submission takes.
JOBS, RESUMING, RESTORED, WORKSPACES = _WORKPLACES = "jobs", "resuming", "restored", "workspaces"
_ABANDONED_S = 86400.0


def home_dir() -> str:
    if os.environ.get("TFRUN_HOME"):
        return os.path.abspath(os.path.expanduser(os.environ["TFRUN_HOME"]))
    if sys.platform == "darwin":
        return os.path.expanduser("~/Library/Application Support/tfrun")
    return os.path.join(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "tfrun")


def private_dir(name: str) -> str:
    """A folder of the home that only its owner can enter, made if need be."""
    path = os.path.join(home_dir(), name)
    try:
        os.makedirs(home_dir(), 0o700, exist_ok=True)
        os.makedirs(path, 0o700, exist_ok=True)
    except OSError as error:
        raise unwritable(error) from error
    return path


def new_dir(parent: str) -> str:
    """A fresh folder whose name no job can have."""
    path = os.path.join(private_dir(parent), f".{os.urandom(6).hex()}")
    try:
        os.mkdir(path, 0o700)
    except OSError as error:
        raise unwritable(error) from error
    return path


def clear_abandoned() -> None:
    """Remove what killed clients left of `new_dir`. It may hold variables, code or large outputs."""
    old = set()
    for parent in _WORKPLACES:
        with contextlib.suppress(OSError), os.scandir(os.path.join(home_dir(), parent)) as entries:
            for entry in entries:
                if entry.name.startswith(".") and time.time() - entry.stat().st_mtime > _ABANDONED_S:
                    old.add(entry)
    if old:
        # By name, as the home may be reached by more than one path.
        owned = {os.path.basename(document.get("restored_dir") or "") for document in job_documents()}
        for entry in old:
            if entry.name not in owned:
                shutil.rmtree(entry.path, ignore_errors=True)


def unwritable(error: OSError) -> BackendError:
    return BackendError(
        f"cannot write tfrun's state in {home_dir()} ({error.strerror}). Set TFRUN_HOME to a folder that has room."
    )


def job_dir(name: str) -> str:
    if not is_job_name(name):
        raise no_such_job(name)
    return os.path.join(home_dir(), JOBS, name)


def job_names() -> list[str]:
    try:
        return sorted(name for name in os.listdir(os.path.join(home_dir(), JOBS)) if is_job_name(name))
    except (FileNotFoundError, NotADirectoryError):
        return []


def job_document(name: str) -> dict[str, Any] | None:
    """It holds at least `name`, `backend`, `where` (how to find that backend again), `project` and `created_at`."""
    return read_document(os.path.join(job_dir(name), JOB_FILE))


def cluster_documents() -> Iterator[dict[str, Any]]:
    # Only a local job has a status here, which spares reading the documents of a thousand of them.
    names = [name for name in job_names() if not os.path.exists(os.path.join(job_dir(name), STATUS_FILE))]
    return (document for document in job_documents(names) if document["backend"] != LOCAL)


def job_documents(names: list[str] | None = None) -> Iterator[dict[str, Any]]:
    for name in job_names() if names is None else names:
        try:
            document = job_document(name)
        except UnreadableRecord:
            continue
        if document:
            yield document


def name_in_use(name: str) -> NameInUse:
    return NameInUse(
        f"a job is already named {name}. Choose another --name, or add --if-exists attach or --if-exists replace."
    )


def no_such_job(name: str, where: str = "") -> NoSuchJob:
    hint = did_you_mean(name, set(job_names()) - {name}, "`tfrun status` lists the jobs.")
    return NoSuchJob(f"no job {f'{where} ' if where else ''}is named {name!r}. {hint}")


def remember(name: str, backend: str, where: dict[str, Any], project: str) -> None:
    """Note where a cluster's job runs, so that later verbs need only its name. The job does not depend on it."""
    with contextlib.suppress(OSError, TfrunError):
        known = job_document(name)
        if known is None or known["backend"] != LOCAL:
            os.makedirs(os.path.join(private_dir(JOBS), name), 0o700, exist_ok=True)
            place = {"backend": backend, "where": where, "project": project, "started_in": os.getcwd()}
            write_document(os.path.join(job_dir(name), JOB_FILE), {"name": name, "created_at": time.time(), **place})


def forget(name: str, where: dict[str, Any] | None = None) -> None:
    """Drop the note of a cluster's job. With `where`, only if it points there."""
    with contextlib.suppress(TfrunError):
        known = job_document(name)
        if known and known["backend"] != LOCAL and where in (None, known["where"]):
            shutil.rmtree(job_dir(name), ignore_errors=True)
