"""Where things are in a pod. The client renders pods by these, and the code inside them reads by these."""

from __future__ import annotations

import itertools
import os
import socket
from typing import TYPE_CHECKING, Iterator, Mapping, TypedDict

from tfrun.runtime.holding import HELD_DIR
from tfrun.runtime.record import job_document
from tfrun.runtime.record.documents import JOB_FILE
from tfrun.runtime.record.job_document import JobDocument

if TYPE_CHECKING:
    from tfrun.runtime.storage.store import Store

SUPERVISOR_HOST, SUPERVISOR_PORT, TASK_PORT = "supervisor", 2221, 2222
# Where a supervisor offers its job to held pods, and where these listen for one.
OFFER_PORT = 2220

# The argument that runs commands.py. It cannot change, since clients also give it to an older release's pods.
COMMANDS = "errands"
# How many seconds a task has after the kubelet's SIGTERM.
PREEMPTION_VARIABLE = "TFRUN_PREEMPTION_S"
# For a task in the stock GPU image: a library that the image may lack, and after a space what pip brings it with.
GPU_LIBRARY_VARIABLE = "TFRUN_GPU_LIBRARY"

SECRET_DIR = "/tfrun/secret"
RUNTIME_FILE = "runtime.zip"

# An emptyDir: any user can write it, and it outlives a container though not its pod.
WORK_DIR = "/tfrun/work"
HOME_DIR = f"{WORK_DIR}/home"
CODE_DIR = f"{WORK_DIR}/code"
ARCHIVES_DIR = f"{WORK_DIR}/archives"
OUTPUTS_DIR = f"{WORK_DIR}/outputs"
FENCES_DIR = f"{WORK_DIR}/fences"
RECORD_DIR = f"{WORK_DIR}/record"
RESUME_DIR = f"{WORK_DIR}/resume"
# In a held pod: a HoldState, and the id of the run after which the hold is to end.
HOLD_STATE_FILE, LAST_RUN_FILE = f"{WORK_DIR}/{HELD_DIR}/state.json", f"{WORK_DIR}/{HELD_DIR}/last-run"
STATUS_TAIL_LINES = 100
TERMINATION_LOG = "/dev/termination-log"

STORE_MOUNT = "/tfrun/store"
CLAIMS_MOUNT = "/tfrun/claims"

# The requests that the supervisor answers besides `cancel`.
SUPPLIED_REQUEST, FETCHED_REQUEST = "supplied", "fetched"
VERDICT_REQUEST, VERDICT_SHOWN_REQUEST = "verdict", "verdict_shown"
POD_FAULTS_REQUEST = "pod_faults"
# What the pod that shows the verdict exits with. Python and the shell use none of these for a failure.
VERDICT_CODES = {"Succeeded": 0, "Failed": 101, "Cancelled": 102, "Unknown": 103}


class PodDocument(JobDocument):
    # Whether the tasks must wait for the client to send the outputs of `--resume`.
    resumes: bool
    keep_s: float | None
    max_output_bytes: int
    # Whether a pod waits for the verdict. A TFJob has conditions of its own.
    shows_verdict: bool


class HoldState(TypedDict):
    # The last run that has ended here, and when the pod leaves. That is None while another runs.
    finished: str
    leaves_at: float | None
    # The hash of the code's archive that the pod has.
    code: str


def hold_name(hold_id: str) -> str:
    """Of its headless Service. The names of its other objects begin so."""
    return f"tfrun-hold-{hold_id}"


def read_job() -> PodDocument:
    job: PodDocument = job_document.read_job(f"{SECRET_DIR}/{JOB_FILE}")
    return job


def supervisor_service(run_id: str) -> str:
    return f"tfrun-{run_id}"


def supervisor_addresses(job: JobDocument) -> Iterator[tuple[str, int]]:
    """To try in turn: its Service, and its pod, for a cluster whose Services are slow or hide the caller's address.

    A cluster's DNS may cache for 30 s that the pod has no name yet, or its old address. The Service's never changes.
    """
    hosts = supervisor_service(job["run_id"]), f"{SUPERVISOR_HOST}.{job['spec']['name']}"
    return itertools.cycle((host, SUPERVISOR_PORT) for host in hosts)


def listen(port: int) -> socket.socket:
    address = ("", port)
    if socket.has_dualstack_ipv6():
        return socket.create_server(address, family=socket.AF_INET6, dualstack_ipv6=True, backlog=socket.SOMAXCONN)
    return socket.create_server(address, backlog=socket.SOMAXCONN)


def orphaned_s(job: JobDocument) -> float:
    """How long to wait for a supervisor. Kubernetes may take ten minutes for its pod, and fifteen for a node."""
    return float(max(1800, 2 * job["cut_off_s"], job["spec"]["policy"]["start_timeout_s"] or 0))


def job_store(job: JobDocument, env: Mapping[str, str]) -> Store | None:
    """The job's folder in its `--store`. Raises StoreError."""
    from tfrun.runtime.storage.folder import FolderStore

    if job["store"] is None:
        return None
    if job["shared_outputs"]:
        return FolderStore(os.path.dirname(job["shared_outputs"]), url=job["store"])
    from tfrun.runtime.storage.s3 import S3Store

    return S3Store(job["store"], env)


def supervisor_variables(job: JobDocument) -> dict[str, str]:
    return {**os.environ, **job["spec"]["roles"][0]["env"]}


def write_termination_message(text: str) -> None:
    """Kubernetes keeps these in the pod's status."""
    try:
        with open(TERMINATION_LOG, "w", errors="replace") as file:
            file.write(text)
    except OSError:
        pass  # The log has the same.
