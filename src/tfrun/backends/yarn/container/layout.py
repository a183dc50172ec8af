"""Where things are, in a job's staging folder and in a container. The client and the containers both go by these."""

from __future__ import annotations

import json
from typing import TypedDict

from tfrun.runtime.net.encryption import Credentials
from tfrun.runtime.record import job_document
from tfrun.runtime.record.documents import JOB_FILE
from tfrun.runtime.record.job_document import JobDocument

# In the staging folder, beside the record and the code.
KEYTAB_FILE, MASTER_FILE = "keytab", "master.json"
# A client cancels by creating one of these, so it need not reach the ApplicationMaster.
CANCEL_FILE, CANCEL_NOW_FILE = "cancel", "cancel-now"

# In a held job's: a mark that its submission is complete.
SUBMITTED_FILE = "submitted"

# A hold is an application that runs one job after another. Its folder has the first one's document and the keytab.
HOLDS_DIR = "holds"
# There: a Taker or CLOSED, the terms since it was last free, and a mark that it is to end.
TAKEN_FILE, IDLE_FILE, RELEASED_FILE = "taken", "idle.json", "released"
CLOSED = b"closed"

# How long a client may take from making a job's or a hold's folder to the end of its submission.
SUBMITTING_S = 600.0

# In a container's folder, linked there by YARN, and read-only.
AGENT_PYTHON, RUNTIME = "agent-python", "runtime"
ENVIRONMENT, EDITABLE = "environment", "editable"
INPUT_PREFIX = "input-"

# In a container's folder, and its own. YARN removes it with the container.
WORK_DIR = "work"
RECORD_DIR = f"{WORK_DIR}/record"
SUPERVISOR_FILE, TOKENS_FILE = f"{WORK_DIR}/supervisor.json", f"{WORK_DIR}/tokens"
ARCHIVES_DIR = f"{WORK_DIR}/archives"
# In master.json: the port of a container's sidecar.
SIDECAR_KEY = "door"

# What an agent may ask of the ApplicationMaster.
ARRIVED_REQUEST, STOPPING_REQUEST = "arrived", "stopping"
# What may be asked at a container's sidecar, besides `exec`.
NEWS_REQUEST, LEAVE_REQUEST = "news", "leave"

GPU = "yarn.io/gpu"


class Link(TypedDict, total=False):
    """A file that YARN brings to a container. One that is `cached` is an archive, which nodes unpack and keep."""

    url: str
    cached: bool


class Size(TypedDict, total=False):
    memory_mb: int
    vcores: int
    gpus: int
    label: str | None


class RoleContainer(Size, total=False):
    # A ready environment on the nodes, in place of one among the `links`.
    environment_folder: str | None
    links: dict[str, Link]


class Taker(TypedDict):
    """The job that has a hold."""

    run_id: str
    staging: str
    seconds: float


class _Staged(TypedDict, total=False):
    """What only the cluster can tell, and a dry run does without."""

    user: str
    secure: bool
    principal: str | None
    classpath: list[str]
    py4j_jar: str
    # The URLs of the job's staging folder, and of its `store` as Hadoop reaches that.
    staging: str
    hadoop_store: str | None
    # Those that need a delegation token.
    file_systems: list[str]
    # For every container, by their names there.
    links: dict[str, Link]


class YarnDocument(JobDocument, _Staged):
    """Its `run_id` is the application's id, and in a hold goes on with a dot and an id of its own."""

    queue: str | None
    acls: dict[str, str]
    master: Size
    roles: dict[str, RoleContainer]


def application_of(run_id: str) -> str:
    return run_id.partition(".")[0]


def verdict_prefix(state: str) -> str:
    """How the diagnostics of an application begin whose job ended in that state. The job's detail follows."""
    return f"The tfrun job {state.lower()}: "


def read_taker(claimed: bytes | None) -> Taker | None:
    """From the content of TAKEN_FILE. None if the hold is free or closed."""
    return json.loads(claimed) if claimed and claimed != CLOSED else None


def hold_folder(staging: str, application_id: str) -> str:
    """`staging` is the folder of any of the user's jobs."""
    return f"{staging.rsplit('/', 2)[0]}/{HOLDS_DIR}/{application_id}"


def sidecar_credentials(job: YarnDocument) -> Credentials:
    return Credentials.of(job["held"] or job)


def read_job() -> YarnDocument:
    job: YarnDocument = job_document.read_job(JOB_FILE)
    return job
