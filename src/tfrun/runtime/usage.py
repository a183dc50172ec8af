"""Watching what a task's processes use: its memory limit, and whether it makes progress."""

from __future__ import annotations

import time
from collections import deque

from tfrun.runtime import processes

# A task that waits in a collective still uses about a hundredth of a core, for heartbeats.
_BUSY_CORES = 0.1
_BUSY_WINDOW_S = 1.0
# A large process can take seconds to die after the kernel has counted its kill.
_OOM_MEMORY_S = 10.0


class Usage:
    def __init__(self, group: int) -> None:
        self._group = group
        self._active_at = self._cpu_read_at = time.monotonic()
        self._cpu_s = 0.0
        self._oom_counts = deque([(self._active_at, processes.oom_kills())])

    @property
    def idle_s(self) -> float:
        return time.monotonic() - self._active_at

    def note_activity(self) -> None:
        self._active_at = time.monotonic()

    def sample_cpu(self) -> None:
        now = time.monotonic()
        if now - self._cpu_read_at >= _BUSY_WINDOW_S:
            cpu_s = sum(process.cpu_s for process in processes.descendants(self._group))
            if cpu_s - self._cpu_s > _BUSY_CORES * (now - self._cpu_read_at):
                self._active_at = now
            self._cpu_s, self._cpu_read_at = cpu_s, now

    def over(self, limit_bytes: int) -> bool:
        running = processes.descendants(self._group)
        if sum(process.memory_bytes for process in running) <= limit_bytes:
            return False
        return processes.shared_out_memory_bytes(running) > limit_bytes

    def sample_oom_kills(self) -> None:
        now = time.monotonic()
        self._oom_counts.append((now, processes.oom_kills()))
        while now - self._oom_counts[1][0] > _OOM_MEMORY_S:
            self._oom_counts.popleft()

    def kernel_killed_for_memory(self) -> bool:
        return processes.oom_kills() > self._oom_counts[0][1]
