"""What Slurm says of the allocation that this process is in."""

from __future__ import annotations

import math
import os
import re
import socket
import subprocess
import sys
from typing import NamedTuple

from tfrun.payload.hook._tfrun_hook import interfaces
from tfrun.runtime.retry import Backoff

_TIMEOUT_S = 20.0


class JobState(NamedTuple):
    state: str
    # It grows as soon as Slurm has decided to requeue the job.
    restarts: int
    is_preempted: bool
    left_s: float


def slurm(*argv: str, env: dict[str, str] | None = None) -> str:
    """Blocks. Raises OSError with what the command said."""
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_TIMEOUT_S, env=env
        )
    except subprocess.TimeoutExpired as error:
        raise OSError(f"{argv[0]} got no answer") from error
    if done.returncode:
        raise OSError(done.stderr.strip().rpartition("\n")[2])
    return done.stdout


def slurm_with_retries(*argv: str) -> str:
    """Run a Slurm command, with up to 6 tries: a busy controller drops requests. Blocks, and raises OSError."""
    return Backoff(2, 30, growth=2, tries=6).retry(lambda: slurm(*argv), OSError)


def addresses() -> dict[str, str]:
    """Each node's name and address, in Slurm's order."""
    nodes = os.environ["SLURM_JOB_NODELIST"]
    known = dict(line.split() for line in slurm_with_retries("sinfo", "-ahN", "-n", nodes, "-o", "%N %o").splitlines())
    names = (
        slurm_with_retries("scontrol", "show", "hostnames", nodes).split() if re.search(r"[\[,]", nodes) else [nodes]
    )
    return {name: known.get(name, name) for name in names}


def tasks_a_node(written: str) -> list[int]:
    """From a list such as 2(x3),1."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", written)
    return [int(count) for count, times in groups for _ in range(int(times or 1))]


def job_state() -> JobState:
    """Raises OSError."""
    fields = "State:40,RestartCnt:20,PreemptTime:40,TimeLeft:40"
    words = slurm("squeue", "-h", "-t", "all", "-j", os.environ["SLURM_JOB_ID"], "-O", fields).split()
    if len(words) < 4:
        raise OSError("squeue does not list this job")
    return JobState(words[0], int(words[1]), words[2] not in ("N/A", "None"), seconds(words[-1]))


def seconds(written: str) -> float:
    """Of a time as Slurm prints it: [DAYS-][HOURS:]MINUTES:SECONDS, or a word."""
    if not re.fullmatch(r"[\d:-]+", written):
        return 0.0 if written == "INVALID" else math.inf
    parts = reversed(re.split("[-:]", written))
    return float(sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400))))


def own_address(peer: str, interface: str | None) -> str:
    """Not by this node's name, which may resolve to loopback."""
    if interface is None:
        return interfaces.source_address(peer)
    for name, address, _, _ in interfaces.networks():
        if name == interface:
            return socket.inet_ntoa(address.to_bytes(4, "big"))
    sys.exit(f"tfrun: {socket.gethostname()} has no IPv4 address on {interface}. Check --interface.")
