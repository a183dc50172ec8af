"""The local platform: an agent is a process, and a file lock shows that it lives."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tfrun.backends.local.document import LocalDocument
from tfrun.backends.local.scratch import SCRATCH_DIR, clear_scratch
from tfrun.backends.local.spawning import DAEMON_LOG, SETTINGS_VARIABLE, is_locked, spawn
from tfrun.runtime import tracking
from tfrun.runtime.debug import suppress
from tfrun.runtime.locks import take_lock
from tfrun.runtime.supervisor.platform import Platform

if TYPE_CHECKING:
    from tfrun.runtime.supervisor.supervisor import Supervisor

_STARTS_TRIED = 3
_RETRY_S = 0.1
_DYING_S = 10.0


def sweep(folder: str, task: str = "") -> None:
    """Kill every process of the job in `folder`, or of one of its tasks, and wait until they are gone."""
    tracking.kill_recorded(os.path.join(folder, SCRATCH_DIR), task, _DYING_S)


class LocalAgents(Platform):
    def __init__(self, folder: str, document: LocalDocument) -> None:
        self._folder, self._document = folder, document
        self._scratch = os.path.join(folder, SCRATCH_DIR)
        self._children: list[subprocess.Popen[bytes]] = []
        self._wanted: dict[str, str] = {}
        self._starts: Counter[str] = Counter()
        self._retry_is_due = False
        os.makedirs(self._scratch, 0o700, exist_ok=True)

    def start_early(self) -> None:
        """Let a new job's agents load while their supervisor does. One that fails is started again by `provide`."""
        for task in self._document["task_variables"]:
            with suppress(OSError), self._claimed(task) as lock:
                if lock is not None:
                    self._start(task, lock, port=0)

    def attach(self, supervisor: Supervisor) -> None:
        super().attach(supervisor)
        supervisor.loop.on_signal(signal.SIGCHLD, self._child_ended)

    def provide(self, task: str, last_address: str) -> None:
        if task not in self._wanted:
            self._wanted[task], self._starts[task] = last_address, 0
            self._start_if_needed(task)

    def check(self, task: str) -> None:
        if self.supervisor.slots[task].taken and not is_locked(self._lock(task)):
            self.remove(task)
            self.supervisor.agent_gone(task, "its agent was killed")

    def remove(self, task: str) -> None:
        sweep(self._folder, task)

    def close(self) -> None:
        sweep(self._folder)
        for child in self._children:
            child.kill()
            child.wait()
        clear_scratch(self._folder)

    def _lock(self, task: str) -> str:
        return os.path.join(self._scratch, f"{task}.lock")

    @contextlib.contextmanager
    def _claimed(self, task: str) -> Iterator[int | None]:
        """The lock for a new agent to inherit, or None if an agent has it."""
        lock = take_lock(self._lock(task))
        try:
            yield lock
        finally:
            if lock is not None:
                os.close(lock)

    def _child_ended(self) -> None:
        self._children = [child for child in self._children if child.poll() is None]
        for task, slot in self.supervisor.slots.items():
            if slot.connection is None:
                self.check(task)
        self._start_wanted()

    def _start_wanted(self) -> None:
        for task in list(self._wanted):
            self._start_if_needed(task)

    def _retry(self) -> None:
        self._retry_is_due = False
        self._start_wanted()

    def _start_if_needed(self, task: str) -> None:
        """Start an agent, unless one is still coming up or the last one is still leaving."""
        if self.supervisor.slots[task].taken or self.supervisor.ledger.verdict:
            del self._wanted[task]
            return
        try:
            with self._claimed(task) as lock:
                if lock is not None and self._starts[task] >= _STARTS_TRIED:
                    self._give_up(task, f"its agent keeps exiting. See {os.path.join(self._folder, DAEMON_LOG)}")
                elif lock is not None:
                    self._starts[task] += 1
                    self._start(task, lock, int(self._wanted[task].rpartition(":")[2] or 0))
        except OSError as error:
            self._give_up(task, f"its agent could not be started: {error}")
        if not self._retry_is_due:
            self._retry_is_due = True
            self.supervisor.loop.later(_RETRY_S, self._retry)

    def _start(self, task: str, lock: int, port: int) -> None:
        document = self._document
        own = {SETTINGS_VARIABLE: f"{lock} {port} {self._folder}"}
        env = {**os.environ, **document["variables"], **document["task_variables"][task], **own}
        title = ["tfrun-agent", document["name"], task]
        self._children.append(spawn("agent_main", title, self._folder, document["submitted"]["cwd"], env, [lock]))
        tracking.record_agent(self._scratch, task, self._children[-1].pid)

    def _give_up(self, task: str, reason: str) -> None:
        self._wanted.pop(task, None)
        self.supervisor.cannot_start(task, reason)
