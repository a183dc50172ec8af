"""Watching a task's memory: its own limit, and the kernel's kills."""

from __future__ import annotations

import time
from collections import deque

from tfrun.runtime import processes

# A large process can take seconds to die after the kernel has counted its kill.
_OOM_MEMORY_S = 10.0


class Usage:
    def __init__(self, group: int) -> None:
        self._group = group
        self._oom_counts = deque([(time.monotonic(), processes.oom_kills())])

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
