"""Measuring what one attempt of a task uses, and whether it makes progress.

Any sign of work is progress, because killing a healthy job costs more than missing a hang. The cheap signs are read
at every look, and the others only once the task seems idle. The one exception is a busy wait: a core or a GPU that
spins while every process of the task stays in one call that waits for its peers.
"""

from __future__ import annotations

import os
import re
from functools import partial
from typing import TYPE_CHECKING, Any, Callable, Mapping

from tfrun.frameworks import FRAMEWORKS
from tfrun.runtime import processes
from tfrun.runtime.agent import gpus
from tfrun.runtime.agent.site import LONGEST_BEAT_S
from tfrun.runtime.debug import suppress
from tfrun.runtime.net.loop import Loop
from tfrun.runtime.net.messages import Assignment

if TYPE_CHECKING:
    from tfrun.runtime.agent.stack_reader import StackReader, StacksOrProblem

# A task that waits in a collective still uses about a hundredth of a core, for heartbeats.
_BUSY_CORES = 0.05
_BUSY_BYTES_A_SECOND = 4096
# A thread that runs, or waits for a core, for this share of the time is starved and not stuck.
_RUNNABLE_SHARE = 0.5
_LONGEST_INTERVAL_S = 5.0
_EARLY_S = 0.1


class Meter:
    def __init__(
        self,
        loop: Loop,
        group: int,
        stacks_dir: str,
        env: Mapping[str, str],
        assignment: Assignment,
        ranks: Callable[[], Mapping[int, int]] = dict,
    ) -> None:
        """`ranks` gives the pid of each rank's script, if the task has several."""
        self.use: dict[str, Any] = {}
        # Where the task has stopped in the debugger, if it has.
        self.breakpoint = ""
        self._loop, self._group, self._stacks_dir = loop, group, stacks_dir
        self._ranks = ranks
        self._readers: dict[int | None, StackReader] = {}
        self._busy_wait = FRAMEWORKS[assignment["framework"]].busy_wait
        self._is_spinning = False
        # How long the task may be idle before something is made of it. None if nothing ever is.
        self._idle_limit_s = assignment["idle_limit_s"]
        self._interval_s = min((self._idle_limit_s or 3600) / 4, _LONGEST_INTERVAL_S)
        self._outputs, self._visible_gpus = env.get("TFRUN_OUTPUT_DIR"), env.get("CUDA_VISIBLE_DEVICES")
        self._gpu_query = gpus.query_command(env, assignment["gpus"])
        # `_checked_until` is the time up to which every sign of progress has been checked.
        self._started_at = self._printed_at = self._active_at = self._looked_at = self._checked_until = loop.monotonic()
        self._beat_at = self._started_at
        self._cpu_s, self._moved_bytes = 0.0, 0
        self._runnable_s: dict[str, float] = {}
        self._peaks: dict[int, int] = {}
        self._files = hash(frozenset())
        self._last_stack_positions: object = None
        self._carried_bytes: dict[int, int] | None = None
        self._is_checking = False

    @property
    def idle_s(self) -> float:
        """Time since the last look does not count, as the task may have worked in it."""
        return max(self._checked_until - self._active_at, 0.0)

    def note_activity(self) -> None:
        self._active_at, self._last_stack_positions = self._loop.monotonic(), None

    def note_output(self) -> None:
        self.note_activity()
        self._printed_at, self._is_spinning = self._active_at, False

    def read_stacks(self, done: Callable[[dict[int | None, StacksOrProblem]], None], insist: bool = True) -> None:
        """Call `done` with each rank's stacks, or the one process's under None. `insist` allows the SIGURG fallback."""
        from tfrun.runtime.agent.stack_reader import StackReader

        def note(rank: int | None, found: StacksOrProblem) -> None:
            seen[rank] = found
            if len(seen) == len(pids):
                done({rank: seen[rank] for rank in pids})

        pids = self._pids()
        seen: dict[int | None, StacksOrProblem] = {}
        for rank, pid in pids.items():
            if pid not in self._readers:
                self._readers[pid] = StackReader(self._loop, self._stacks_dir, self._group, pid)
            self._readers[pid].read(partial(note, rank), insist)

    def _pids(self) -> dict[int | None, int | None]:
        return {rank: pid for rank, pid in sorted(self._ranks().items())} or {None: None}  # noqa: C416

    def look(self) -> None:
        """Measure the task if that is due, which is more often in a young task. Call it at each heartbeat."""
        now = self._loop.monotonic()
        away_s, self._beat_at = max(now - self._beat_at - LONGEST_BEAT_S, 0.0), now
        self._active_at = min(self._active_at + away_s, now)
        self.breakpoint = _breakpoint_in(self._stacks_dir)
        if self.breakpoint:
            self._active_at = now
        # Stacks are read at every heartbeat. At the measuring interval, a loop of that period would look stuck.
        may_spin = self._busy_wait and self._idle_limit_s and now - self._printed_at >= self._idle_limit_s / 4
        if self._may_be_hung(now) or may_spin:
            self.read_stacks(self._check_stacks, insist=False)
        elapsed_s = now - self._looked_at
        if elapsed_s < max(min(self._interval_s, self._looked_at - self._started_at), 1.0) - _EARLY_S:
            return
        self._checked_until, self._looked_at = self._looked_at, now
        running = processes.descendants(self._group)
        if self._measure(running, elapsed_s):
            self._active_at, self._last_stack_positions, self._carried_bytes = now, None, None
        elif self._idle_limit_s is not None:
            self._check_connections(running, elapsed_s)
        is_doubtful = self._may_be_hung(now)
        if is_doubtful and not self._is_spinning:
            self._check_starved(running, elapsed_s)
        else:
            self._runnable_s = {}
        if not (is_doubtful or self._gpu_query):
            self._checked_until = now
        elif not self._is_checking:
            self._check_gpus_and_files(is_doubtful, now)

    def _may_be_hung(self, now: float) -> bool:
        """Whether the task has been idle long enough to be worth the costlier checks for progress."""
        return self._idle_limit_s is not None and now - self._active_at >= self._idle_limit_s / 4

    def _measure(self, running: list[processes.Process], elapsed_s: float) -> bool:
        # A child that is collected hands its counts to its parent, so the sums go on.
        all_cpu_s = sum(each.cpu_s for each in running)
        all_moved = sum(processes.bytes_moved(each.pid) for each in running)
        all_moved -= sum(reader.answered_bytes for reader in self._readers.values())
        cpu_s, moved = max(all_cpu_s - self._cpu_s, 0), all_moved - self._moved_bytes
        self._cpu_s, self._moved_bytes = all_cpu_s, all_moved
        last_bytes = self.use.get("memory_bytes", 0)
        memory = processes.proportional_memory_bytes(running, confirm_above_bytes=last_bytes) if len(running) > 1 else 0
        self.use.update(
            cpu_cores=round(cpu_s / elapsed_s, 2), memory_bytes=memory or sum(each.memory_bytes for each in running)
        )
        # A peak between two looks shows only in a process's own high-water mark.
        before, self._peaks = self._peaks, {each.pid: processes.peak_memory_bytes(each.pid) for each in running}
        risen = [peak for pid, peak in self._peaks.items() if peak > before.get(pid, 0)]
        self.use["peak_memory_bytes"] = max([self.use["memory_bytes"], *risen])
        return (cpu_s > _BUSY_CORES * elapsed_s and not self._is_spinning) or moved > _BUSY_BYTES_A_SECOND * elapsed_s

    def _check_connections(self, running: list[processes.Process], elapsed_s: float) -> None:
        """Count traffic on any one TCP connection as progress. A sum would count stuck peers' heartbeats too."""
        from tfrun.runtime.agent.sockets import bytes_carried

        before, self._carried_bytes = self._carried_bytes, bytes_carried(each.pid for each in running)
        if before is not None and any(
            total - before.get(inode, 0) > _BUSY_BYTES_A_SECOND * elapsed_s
            for inode, total in self._carried_bytes.items()
        ):
            self.note_activity()

    def _check_starved(self, running: list[processes.Process], elapsed_s: float) -> None:
        before, self._runnable_s = self._runnable_s, processes.runnable_s(running)
        if any(
            total - before.get(name, total) > _RUNNABLE_SHARE * elapsed_s for name, total in self._runnable_s.items()
        ):
            self.note_activity()

    def _check_stacks(self, seen: dict[int | None, StacksOrProblem]) -> None:
        """Count a change in the main threads' stacks as progress, and detect a busy wait."""
        mains = [threads[0] for threads in seen.values() if not isinstance(threads, str)]
        readers = [self._readers[pid] for pid in self._pids().values() if pid in self._readers]
        innermost = [f"{main.frames[-1].file} {main.frames[-1].code}" for main in mains if main.frames]
        if self._is_spinning and not all(reader.is_in_same_call for reader in readers):
            self.note_activity()
        self._is_spinning = (
            bool(self._busy_wait)
            and len(innermost) == len(seen)
            and all(re.search(self._busy_wait, frame) for frame in innermost)
            and all(reader.is_in_same_call for reader in readers)
        )
        if mains:
            before, self._last_stack_positions = self._last_stack_positions, [main.own_places for main in mains]
            if before not in (None, self._last_stack_positions):
                self._active_at = self._loop.monotonic()

    def _check_gpus_and_files(self, at_files: bool, now: float) -> None:
        """Check the GPUs and the output files for progress. In a thread, since a driver or a file server may hang."""

        def work() -> None:
            if self._gpu_query:
                percent, used = gpus.read(self._gpu_query, self._visible_gpus)
                self._loop.post(lambda: self.use.update(gpu_percent=percent, gpu_memory_bytes=used))
                if percent and not self._is_spinning:
                    self.note_activity()
            if at_files and self._outputs:
                from tfrun.runtime.files import list_files, stamp

                files = hash(frozenset((name, stamp(stat)) for name, stat in list_files(self._outputs).items()))
                if files != self._files:
                    self._files = files
                    self.note_activity()

        def done(_: Exception | None) -> None:
            self._is_checking, self._checked_until = False, max(self._checked_until, now)

        self._is_checking = True
        self._loop.in_thread(work, done)


def _breakpoint_in(folder: str) -> str:
    """Read what payload/hook/_tfrun_hook/remote_pdb.py writes for as long as a process is in the debugger."""
    with suppress(OSError):
        for name in os.listdir(folder):
            pid, _, ending = name.partition(".")
            if ending == "breakpoint" and processes.send_signal(int(pid), 0):
                with open(os.path.join(folder, name), encoding="utf-8", errors="replace") as file:
                    return file.read()
    return ""
