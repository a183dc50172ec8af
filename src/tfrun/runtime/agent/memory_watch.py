"""Watching a task's memory: its own limit, and the kernel's kills."""

from __future__ import annotations

import time
from typing import Iterable

from tfrun.runtime import processes

# A shell may go on for a moment after the kernel has killed its command.
_WRAPPER_EXIT_S = 10.0
_CGROUPS = "/sys/fs/cgroup"


class MemoryWatch:
    def __init__(self, group: int) -> None:
        self._group = group
        # The kills so far that were not of this task.
        self._kills_of_others = oom_kills()
        self._pids = [group]
        self._suspected_until = 0.0

    def over(self, limit_bytes: int) -> bool:
        running = processes.descendants(self._group)
        if sum(process.memory_bytes for process in running) <= limit_bytes:
            return False
        return processes.proportional_memory_bytes(running, confirm_above_bytes=limit_bytes) > limit_bytes

    def sample_oom_kills(self) -> None:
        """Attribute new OOM kills to other processes, unless one of this task's just died. Call it at each heartbeat.

        The kernel counts kills for a whole cgroup, and names their victims only to root.
        """
        kills, now = oom_kills(), time.monotonic()
        before, self._pids = self._pids, processes.task_pids(self._group)
        if kills == self._kills_of_others:
            return
        # A large process can take seconds to die.
        if any(map(processes.is_being_killed, {self._group, *before, *self._pids})):
            self._suspected_until = now + _WRAPPER_EXIT_S
        elif now >= self._suspected_until:
            self._kills_of_others = kills

    def kernel_killed_for_memory(self) -> bool:
        """Whether the SIGKILL that has just ended the task was for memory."""
        return oom_kills() > self._kills_of_others


def oom_kills() -> int:
    """How many processes the kernel has killed for memory in this process's cgroup, or else on this machine."""
    for path in oom_counters(processes.read_text("/proc/self/cgroup").splitlines()):
        for line in processes.read_text(path).splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return 0


def oom_counters(own_cgroups: Iterable[str]) -> list[str]:
    """The files that may count kills, narrowest first, from the lines of /proc/self/cgroup."""
    paths = dict(line.split(":", 2)[1:] for line in own_cgroups)
    # A container may have its own cgroup mounted as the root, under whatever path it is listed.
    if "memory" in paths:
        files = [f"{_CGROUPS}/memory{path}/memory.oom_control" for path in (paths["memory"].rstrip("/"), "")]
    else:
        files = [f"{_CGROUPS}{path}/memory.events" for path in (paths.get("", "").rstrip("/"), "")]
    return [*files, "/proc/vmstat"]
