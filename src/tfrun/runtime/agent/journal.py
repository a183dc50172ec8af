"""What an agent writes down for its successor, in a folder that outlives their container.

On cgroup v2 the kernel kills a whole container for memory, agent and all. Without this, that would look like
a lost machine, and be restarted almost without end.
"""

from __future__ import annotations

import json
import time
from typing import Any

from tfrun.runtime.debug import suppress
from tfrun.runtime.files import replacing
from tfrun.runtime.net.messages import AgentState, Facts, Predecessor
from tfrun.runtime.processes import KILLED_CODE, read_text

# Memory is read once a heartbeat, so a task that was killed at its limit was last seen somewhat below it.
_NEAR_LIMIT = 0.8
_CGROUP, _BOOT_ID = "/sys/fs/cgroup", "/proc/sys/kernel/random/boot_id"
# What cgroup v1 shows for no limit is near 2**63.
_NO_LIMIT_BYTES = 2**60


class Journal:
    def __init__(self, path: str) -> None:
        self._path = path
        self._written: dict[str, Any] = {}

    def write(self, placement: str, facts: Facts) -> None:
        near_limit = memory_share() >= _NEAR_LIMIT
        entry = {"placement": placement, "facts": dict(facts), "near_limit": near_limit, "boot": read_text(_BOOT_ID)}
        if entry != self._written:
            with suppress(OSError), replacing(self._path) as file:
                file.write(json.dumps(entry).encode())
                self._written = entry

    def close(self) -> None:
        """Record that the agent is exiting by itself, and so was not killed."""
        if self._written:
            with suppress(OSError), replacing(self._path) as file:
                file.write(json.dumps({**self._written, "closed": True}).encode())

    def predecessor(self) -> Predecessor | None:
        """The last agent's placement, and its state as it would have reported it."""
        try:
            with open(self._path) as file:
                entry = json.load(file)
        except (OSError, ValueError):
            return None
        facts: AgentState = entry["facts"]
        if facts["running"]:
            killed: AgentState = {"running": False, "paused": False, "exit_code": KILLED_CODE}
            facts = {"at": time.time(), **facts, **killed, "out_of_memory": _was_for_memory(entry)}
        return {"placement": entry["placement"], "state": {**facts, "prepared": "", "reason": ""}}


def _was_for_memory(entry: dict[str, Any]) -> bool:
    """Guess whether the container was OOM-killed: it was near its limit, or died with no reboot and no clean exit.

    The second test needs a limit and `memory.oom.group`. It catches one large allocation between two readings.
    """
    kills_all = read_text(f"{_CGROUP}/memory.oom.group") == "1" and memory_limit_bytes() is not None
    was_killed = not entry.get("closed") and entry.get("boot") == read_text(_BOOT_ID)
    return bool(entry["near_limit"] or (kills_all and was_killed))


def memory_limit_bytes() -> int | None:
    """The container's memory limit, which a LimitRange or a pod file may have set."""
    limit = read_text(f"{_CGROUP}/memory.max") or read_text(f"{_CGROUP}/memory/memory.limit_in_bytes")
    return int(limit) if limit.isdigit() and int(limit) < _NO_LIMIT_BYTES else None


def memory_share() -> float:
    """How much of the container's limit is taken by memory that the kernel cannot reclaim."""
    limit = memory_limit_bytes()
    if limit is None:
        return 0.0
    stat = read_text(f"{_CGROUP}/memory.stat")
    keys = ("anon", "shmem") if stat else ("total_rss", "total_shmem")
    amounts = dict(line.split() for line in (stat or read_text(f"{_CGROUP}/memory/memory.stat")).splitlines())
    return sum(int(amounts.get(key, 0)) for key in keys) / limit
