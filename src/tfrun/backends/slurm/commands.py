"""Slurm's commands on the login node, and what their answers mean."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Iterable
from typing import NamedTuple

from tfrun.backends.remote.link import Link
from tfrun.backends.slurm.host.layout import INHERITED
from tfrun.backends.slurm.host.nodes import seconds
from tfrun.core.errors import BackendError

_NOT_FOUND = 127
_ENDED = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)
_QUEUED = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "SUSPENDED")
# For each link: the user's jobs, and when they were listed.
_listings: dict[Link, tuple[float, list[SqueueJob]]] = {}


class SqueueJob(NamedTuple):
    id: str
    state: str
    # Seconds since the epoch, if Slurm knows. A waiting job's start is its estimate.
    start: str
    end: str
    reason: str
    folder: str

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED

    @property
    def is_ending(self) -> bool:
        return self.state == "COMPLETING"

    @property
    def is_queued(self) -> bool:
        return self.state in _QUEUED


def run(link: Link, argv: list[str], cwd: str = "/", unset: Iterable[str] = ()) -> tuple[int, str, str]:
    variables: dict[str, str | None] = dict.fromkeys((*INHERITED, "SQUEUE_", "SINFO_", "SCANCEL_", *unset))
    variables.update({"SLURM_TIME_FORMAT": "%s"} if argv[0] == "squeue" else {})
    # On a login node, the compute nodes are likely to see the Python that tfrun itself runs in.
    variables.update({} if link.host else {"TFRUN_OWN_PYTHON": sys.executable})
    code, output, errors = link.call("run", argv, cwd, bool(link.host), variables)
    if code == _NOT_FOUND and errors == f"{argv[0]} was not found":
        fix = (
            "Name a login node of the cluster with --login HOST." if link.host else "From elsewhere, add --login HOST."
        )
        raise BackendError(f"{link.title} has no {argv[0]}, so it is not a login node of Slurm", fix)
    return code, output, errors


def ask(link: Link, *argv: str) -> str:
    code, output, errors = run(link, list(argv))
    if code:
        raise BackendError(f"{argv[0]} failed ({last_line(errors)})", "If Slurm is down, try again later.")
    return output


def last_line(text: str) -> str:
    return re.sub(r"^(\w+: )?(error: |fatal: )?", "", text.strip().rpartition("\n")[2])


def jobs_in(link: Link, *folders: str, fresh_s: float = 0.0) -> list[SqueueJob]:
    """The Slurm jobs of a run, oldest first. They are known by their folder, so no id need be kept in step."""
    listed_at, jobs = _listings.get(link, (0.0, []))
    if time.monotonic() - listed_at >= fresh_s or not any(job.folder in folders and not job.has_ended for job in jobs):
        rows = ask(link, "squeue", "--me", "-aht", "all", "-S", "i", "-o", "%i|%T|%S|%e|%r|%Z").splitlines()
        jobs = [SqueueJob(*row.split("|", 5)) for row in rows if row.count("|") >= 5]
        _listings[link] = time.monotonic(), jobs
    return [job for job in jobs if job.folder in folders]


def cluster_name(link: Link) -> str:
    found = re.search(r"^ClusterName *= *(.*)", ask(link, "scontrol", "show", "config"), re.MULTILINE)
    return found[1] if found else ""


def queues(link: Link) -> dict[str, float]:
    """Each partition's longest time, in seconds. The default partition is also under ""."""
    found = {}
    for name, limit in (row.split("|") for row in ask(link, "sinfo", "-h", "-o", "%P|%l").splitlines()):
        found.update(dict.fromkeys([name.rstrip("*"), *[""] * name.endswith("*")], seconds(limit)))
    return found
