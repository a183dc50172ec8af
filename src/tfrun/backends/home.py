"""tfrun's own state on this machine. Every job submitted from here has a folder in it, whatever its backend."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import sys
import time
from collections.abc import Iterator
from typing import Any

from tfrun.config.backends import LOCAL
from tfrun.config.values import did_you_mean, is_job_name
from tfrun.core.errors import BackendError, NameInUse, NoSuchJob, TfrunError
from tfrun.runtime.debug import suppress
from tfrun.runtime.record.documents import (
    JOB_FILE,
    LEDGER_FILE,
    LOG_FILE,
    OUTPUTS_DIR,
    STATUS_FILE,
    UnreadableRecord,
    read_document,
    write_document,
)
from tfrun.runtime.record.job_document import JOB_FORMAT

# The folders in which a client works while it submits a job, and a time that no submission takes.
JOBS, RESUMING, RESTORED, WORKSPACES = _WORKPLACES = "jobs", "resuming", "restored", "workspaces"
_ABANDONED_S = 86400.0
# In the document of a local job that is only what was kept of a cluster's: its folder in a store, if it has one.
BROUGHT_HOME = "brought_home"
# In the folder of a cluster's job, each followed by the run's id: the copies of its outputs and of its record.
BROUGHT_OUTPUTS, BROUGHT_RECORD = "outputs-", "record-"
# In such a record: the job's folder in a store, which has the rest of its outputs.
BROUGHT_STORE = "store.json"


def home_dir() -> str:
    if os.environ.get("TFRUN_HOME"):
        return os.path.abspath(os.path.expanduser(os.environ["TFRUN_HOME"]))
    if sys.platform == "darwin":
        return os.path.expanduser("~/Library/Application Support/tfrun")
    return os.path.join(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "tfrun")


def is_in_pod() -> bool:
    """Whether the home is on a disk that will go when this command's pod does."""
    return "KUBERNETES_SERVICE_HOST" in os.environ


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


@contextlib.contextmanager
def name_lock(name: str) -> Iterator[None]:
    """Have the commands of this machine take turns at attaching to or replacing one job, or at taking one hold."""
    with contextlib.ExitStack() as held:
        # A cluster's job can be submitted from a machine with nowhere to write.
        with suppress(OSError, TfrunError):
            fcntl.flock(held.enter_context(open(os.path.join(private_dir("locks"), name), "w")), fcntl.LOCK_EX)
        yield


def clear_abandoned() -> None:
    """Remove what killed clients left of `new_dir`. It may hold variables, code or large outputs."""
    old = set()
    for parent in _WORKPLACES:
        with suppress(OSError), os.scandir(os.path.join(home_dir(), parent)) as entries:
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
        f"cannot write tfrun's state in {home_dir()} ({error.strerror})", "Set TFRUN_HOME to a folder that has room."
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
    return read_document(os.path.join(job_dir(name), JOB_FILE), JOB_FORMAT)


def readable_document(name: str) -> dict[str, Any]:
    """Empty if it is missing or damaged."""
    with suppress(UnreadableRecord):
        return job_document(name) or {}
    return {}


def holds_local_job(name: str) -> bool:
    """Whether there is a local job of that name, whatever state its documents are in."""
    return any(os.path.exists(os.path.join(job_dir(name), each)) for each in (STATUS_FILE, LEDGER_FILE, OUTPUTS_DIR))


def has_brought_outputs(name: str) -> bool:
    return bool(_brought_runs(name))


def cluster_documents() -> Iterator[dict[str, Any]]:
    # Only a local job has a status here, which spares reading the documents of a thousand of them.
    folder = os.path.join(home_dir(), JOBS)
    names = [name for name in job_names() if not os.access(f"{folder}/{name}/{STATUS_FILE}", os.F_OK)]
    return (document for document in job_documents(names) if document["backend"] != LOCAL)


def job_documents(names: list[str] | None = None) -> Iterator[dict[str, Any]]:
    return filter(None, map(readable_document, job_names() if names is None else names))


def name_in_use(name: str) -> NameInUse:
    return NameInUse(
        f"a job is already named {name}. Choose another --name, or add --if-exists attach or --if-exists replace."
    )


def no_such_job(name: str, where: str = "") -> NoSuchJob:
    hint = did_you_mean(name, set(job_names()) - {name}, "`tfrun status` lists the jobs.")
    return NoSuchJob(f"no job {f'{where} ' if where else ''}is named {name!r}. {hint}")


def remember(name: str, backend: str, where: dict[str, Any], project: str) -> None:
    """Note where a cluster's job runs, so that later verbs need only its name. The job does not depend on it."""
    with suppress(OSError, TfrunError):
        if not holds_local_job(name):
            # The name may be another cluster's too. What was brought home from there needs a folder of its own.
            for run_id in _brought_runs(name):
                _keep_brought(name, run_id, f"{name[:45]}-{run_id}")
            os.makedirs(os.path.join(private_dir(JOBS), name), 0o700, exist_ok=True)
            place = {"backend": backend, "where": where, "project": project, "started_in": os.getcwd()}
            write_document(os.path.join(job_dir(name), JOB_FILE), {"name": name, "created_at": time.time(), **place})


def forget(name: str, where: dict[str, Any], deleted_run: str | None = None) -> None:
    """Drop the note of a job that has gone from `where`. Outputs brought home stay, but for those of `deleted_run`."""
    with suppress(OSError, TfrunError):
        known = job_document(name)
        if known and known["backend"] != LOCAL and where == known["where"]:
            runs = [run_id for run_id in _brought_runs(name) if run_id != deleted_run]
            newest = runs.pop() if runs and deleted_run is None else None
            for run_id in runs:
                _keep_brought(name, run_id, f"{name[:45]}-{run_id}")
            if newest:
                _keep_brought(name, newest, name)
            else:
                shutil.rmtree(job_dir(name), ignore_errors=True)


def _keep_brought(name: str, run_id: str, new_name: str) -> None:
    stored = read_document(os.path.join(job_dir(name), BROUGHT_RECORD + run_id, BROUGHT_STORE))
    keep_as_local(name, run_id, new_name, stored and stored["folder"])


def keep_as_local(name: str, run_id: str, new_name: str, store_folder: dict[str, Any] | None = None) -> None:
    """Make a local job, which has ended, of what was brought home from a cluster. Raises OSError."""
    old, new = job_dir(name), job_dir(new_name)
    record, outputs = (os.path.join(old, kind + run_id) for kind in (BROUGHT_RECORD, BROUGHT_OUTPUTS))
    status, note = read_document(os.path.join(record, STATUS_FILE)) or {}, readable_document(name)
    shown = f"{store_folder['url']}/{OUTPUTS_DIR}" if store_folder else os.path.join(new, OUTPUTS_DIR)
    remark = f"{status['note']} It ran on {status['backend']}, as {name}.".strip()
    status.update(name=new_name, backend=LOCAL, outputs=shown, held_bytes=None, note=remark)
    status.update({} if new_name == name else {"sweep": None})
    document = {**note, "name": new_name, "backend": LOCAL, "where": {}, BROUGHT_HOME: store_folder}
    os.makedirs(new, 0o700, exist_ok=True)
    write_document(os.path.join(new, STATUS_FILE), status, sync=True)
    write_document(os.path.join(new, JOB_FILE), {**document, "created_at": status["created_at"]}, sync=True)
    for source, target in ((outputs, OUTPUTS_DIR), (os.path.join(record, LOG_FILE), LOG_FILE)):
        with suppress(FileNotFoundError):
            os.rename(source, os.path.join(new, target))
    shutil.rmtree(record, ignore_errors=True)


def _brought_runs(name: str) -> list[str]:
    """The runs of which both the outputs and the record are here, oldest first."""
    try:
        names = sorted(os.listdir(job_dir(name)), key=lambda each: os.path.getmtime(f"{job_dir(name)}/{each}"))
    except OSError:
        return []
    runs = [each.removeprefix(BROUGHT_RECORD) for each in names if each.startswith(BROUGHT_RECORD)]
    return [run_id for run_id in runs if BROUGHT_OUTPUTS + run_id in names]
