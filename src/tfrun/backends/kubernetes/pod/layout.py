"""Where things are in a pod. The client renders pods by these, and the code inside them reads by these."""

from __future__ import annotations

from typing import Any

SUPERVISOR_HOST, SUPERVISOR_PORT, TASK_PORT = "supervisor", 2221, 2222

SECRET_DIR = "/tfrun/secret"
RUNTIME_KEY, JOB_KEY, CODE_KEY = "runtime.zip", "job.json", "code.tar.gz"

# An emptyDir: any user can write it, and it outlives a container though not its pod.
WORK_DIR = "/tfrun/work"
HOME_DIR = f"{WORK_DIR}/home"
CODE_DIR = f"{WORK_DIR}/code"
ARCHIVES_DIR = f"{WORK_DIR}/archives"
INPUTS_DIR = f"{WORK_DIR}/inputs"
OUTPUTS_DIR = f"{WORK_DIR}/outputs"
RECORD_DIR = f"{WORK_DIR}/record"
RESUME_DIR = f"{WORK_DIR}/resume"
TASK_FILE = f"{WORK_DIR}/task.json"
TERMINATION_LOG = "/dev/termination-log"

STORE_MOUNT = "/tfrun/store"
CLAIMS_MOUNT = "/tfrun/claims"
# In a store's folder for a job: the id of the run that made it. No other run writes there, or deletes it.
OWNER_FILE = "run-id"
# How the cause starts when the job never got its folder there.
STORE_REFUSED = "--store: "
# In the code's archive: what travels with the project without being part of it.
EXTRAS = ".tfrun"

# The requests that the supervisor answers besides `cancel`.
OUTPUTS_REQUEST, ARCHIVES_REQUEST, SUPPLIED_REQUEST, FETCHED_REQUEST = "outputs", "archives", "supplied", "fetched"


def read_job() -> dict[str, Any]:
    from tfrun.runtime.record import parse_document

    with open(f"{SECRET_DIR}/{JOB_KEY}", "rb") as file:
        return parse_document(file.read(), JOB_KEY)


def mounted_folder(store: dict[str, str] | None) -> str | None:
    """The job's folder in its store, if that is a mounted volume."""
    return f"{STORE_MOUNT}/{store['path']}" if store and "claim" in store else None


def leave_last_words(text: str) -> None:
    """Kubernetes keeps these in the pod's status."""
    try:
        with open(TERMINATION_LOG, "w", errors="replace") as file:
            file.write(text)
    except OSError:
        pass  # The log has the same.
