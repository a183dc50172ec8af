"""When an agent gets a fork server, and when it gives it up. Whatever goes wrong here, the task starts cold."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING

from tfrun.runtime.debug import suppress
from tfrun.runtime.holding import Hold
from tfrun.runtime.net.messages import Assignment

if TYPE_CHECKING:
    from tfrun.runtime.agent.fork_server import ForkServer

# Wait before starting a fork server: its import would slow the task's own, and a short job never needs it.
_START_DELAY_S = 10.0
# A fork server costs about 300 MiB, so it is closed when the task comes this close to its memory limit.
_SPARE_MEMORY_BYTES = 768 * 2**20


class ForkServerPolicy:
    def __init__(self, imports_framework: bool, report_path: str, hold: Hold | None = None) -> None:
        """If the program is known to import the framework, even its first start is warm."""
        self.server: ForkServer | None = None
        self._imports_framework, self._report_path = imports_framework, report_path
        self._hold = hold
        self._due_at: float | None = None
        self._given_up = False
        self._lock = threading.Lock()

    @property
    def is_wanted(self) -> bool:
        return self._imports_framework and not self._given_up

    def note_import(self) -> None:
        """Schedule a fork server's start, because a cold attempt is importing the framework."""
        if self.server is None:
            self._imports_framework, self._due_at = True, time.monotonic() + _START_DELAY_S

    def start_is_due(self) -> bool:
        """Return True, once, when it is time to start a fork server in the background."""
        is_due = self.is_wanted and self._due_at is not None and time.monotonic() >= self._due_at
        if is_due:
            self._due_at = None
        return is_due

    def get_ready(self, assignment: Assignment, argv: list[str], env: dict[str, str]) -> None:
        """Get a fork server that suits this command, or give up. Blocks while the framework is imported."""
        from tfrun.runtime.agent import fork_server

        with self._lock:
            if self.server and self.server.suits(argv, env):
                return
            self._close_server()
            if self.is_wanted and fork_server.may_start_warm(assignment, argv, env):
                with suppress(Exception):
                    self.server = fork_server.ForkServer(assignment, argv, env, self._report_path, self._hold)
            self._given_up = self.server is None

    def make_room(self, used_bytes: int, limit_bytes: int | None) -> None:
        """Close the fork server for good if the task is near its memory limit."""
        if limit_bytes and self.is_wanted and used_bytes + _SPARE_MEMORY_BYTES > limit_bytes:
            self._given_up = True
            self._close_server()

    def _close_server(self) -> None:
        server, self.server = self.server, None
        if server:
            server.close()
