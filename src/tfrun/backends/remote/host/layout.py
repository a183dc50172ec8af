"""Where things are on a host. The client and the hosts both go by these.

ROOT/cache/NAME             code, environments and tfrun's runtime, named by content, while a run links to them
ROOT/runs/RUN_ID/           on every host: the job's document, those links, and the work folders
ROOT/runs/hold-KEY/         on every host: a hold's file, and links to what it keeps in the cache
ROOT/BACKEND/NAME/          on the first host: the job's record
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, TypedDict

ROOT_NAME = ".tfrun"
CACHE_DIR, RUNS_DIR, HOLD_PREFIX = "cache", "runs", "hold-"

# In a run's folder, which is the current one of all that tfrun starts.
LINKS_DIR, START_SCRIPT, DRAFT_DIR = "links", "start.sh", "record"
RUNTIME_LINK, CODE_LINK, PACKAGES_LINK = "runtime", "code", "packages"
# tfrun's own output, and a mark that its submission is complete.
OWN_LOG, LAUNCHED_FILE = "tfrun.log", "launched"
# The last line of that output begins so if `--setup` has failed.
SETUP_FAILED = "tfrun: --setup exited with code"
# The tracking record of the supervisor's keeper. A daemon's is named by `daemon_dir`.
SUPERVISOR_RECORD = "supervisor"

# In a job's record. The run's id is there too, so that the job can be deleted when its documents are damaged.
RUN_ID_FILE, SUPERVISOR_FILE = "run-id", "supervisor.json"
# A client cancels by creating one of these, so it need not reach the supervisor.
CANCEL_FILE, CANCEL_NOW_FILE = "cancel", "cancel-now"

# In a hold's folder on Slurm: the id of the run that has its allocation.
TAKEN_FILE = "taken"

# Beside the work folders on a Slurm node. Its daemon and agents lock it, and the folder is left alone while any does.
IN_USE_FILE = "in-use"

# In a work folder: why its agent is sent SIGTERM, and a mark that its outputs may exist nowhere else.
NOTICE_FILE, UNSAVED_FILE = "notice.json", "unsaved"

# What may be asked of the supervisor: by a daemon, and by a client that looks for the daemon of a task.
HOST_REQUEST, LOCATE_REQUEST = "host", "locate"
# With SSH: by a host whose daemon did not start.
NO_DAEMON_REQUEST = "no-daemon"


def hold_dir(key: str) -> str:
    """From a run's folder."""
    return os.path.join(os.path.dirname(os.getcwd()), HOLD_PREFIX + key)


def daemon_dir(number: int) -> str:
    """Hosts may share their home folder, so each has its own in the run's."""
    return f"host-{number}"


class Python(TypedDict, total=False):
    """A role's Python: a `program` on the hosts, or the `link` to an environment and that to its editable packages."""

    program: str
    link: str
    editable_link: str


if TYPE_CHECKING:
    from tfrun.runtime.record.job_document import JobDocument

    class RemoteDocument(JobDocument):
        # As `ssh` takes them. On Slurm this is the login node, or empty if the job was submitted there.
        hosts: list[str]
        setup: str
        # The paths, on the first host, of the record and of a `store` that is a folder.
        record_dir: str
        store_dir: str | None
        pythons: dict[str, Python]
        interface: str | None
        # On Slurm: the cluster's name, the nodes that the user has left out, and the TMPDIR that sbatch was given.
        cluster: str
        excluded: str
        tmpdir: str
        # On Slurm: the variables that would win over the batch script. A name that ends in `_` is a prefix.
        overriding: list[str]
