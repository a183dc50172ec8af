"""What an agent is told by the backend that started it."""

from __future__ import annotations

import socket
from typing import Callable

from tfrun.runtime.agent.ports import LOOPBACK
from tfrun.runtime.holding import Hold
from tfrun.runtime.net.encryption import Credentials
from tfrun.runtime.net.messages import Facts, Predecessor

HEARTBEAT_S = 1.0
# After a longer gap between heartbeats the agent was suspended, and its task probably too. The rest is not idle time.
LONGEST_BEAT_S = 2 * HEARTBEAT_S
# An agent that has not heard from its supervisor for this long kills its task. The supervisor waits that
# and a margin before it lets another agent take the task, so a task never runs twice.
CUT_OFF_S = 60.0
_CONNECT_TIMEOUT_S = 3.0


class StartError(Exception):
    """The task cannot be made ready, and trying again will not help."""

    def __init__(self, reason: str, last_lines: str = "") -> None:
        super().__init__(reason)
        self.last_lines = last_lines


class Site:
    """The defaults suit a machine that already has the task's code, and folders that all tasks share."""

    # Whether `prepare` and `save` have work to do. They are then called in a thread, one at a time, and may block.
    prepares = False
    saves = False

    # The name by which peers reach the task, the port to hold if it is free, and the address to hold it on.
    host, port, bind_host = LOOPBACK, 0, LOOPBACK
    # Whether the program is known to import the framework, so that even its first start can be warm.
    imports_framework = False
    # Whether the task's output is also written to the agent's own, for the platform's logs.
    echo = False
    # Whether the agent itself keeps the task to its memory limit.
    enforce_memory = False
    # The limit that the platform keeps it to, where the job has named none.
    memory_bytes: int | None = None
    # How long a preempted task has, where no platform follows its SIGTERM with a SIGKILL.
    preemption_s = 30.0
    preemption_reason = "the platform told it to stop (SIGTERM)"
    # How long a task's SIGKILL goes unreported, where the agent's own may be about to follow. That is a loss, no crash.
    kill_settle_s = 0.0
    # False where the platform signals every process itself, so that the task would get each signal twice.
    forwards_signals = True
    # With no supervisor for the first of these times it kills the task. After the second it exits.
    cut_off_s = orphaned_s = CUT_OFF_S

    # The agent's id, if the platform has one for it.
    placement = ""
    # If the fork server is to outlive the job.
    hold: Hold | None = None

    def __init__(
        self, task: str, credentials: Credentials, supervisor: tuple[str, int], scratch_dir: str, python: str
    ) -> None:
        self.task, self.credentials, self.supervisor = task, credentials, supervisor
        self.scratch_dir, self.python = scratch_dir, python
        # The hosts and domains that the task must reach without an HTTP proxy.
        self.peer_hosts = [LOOPBACK, "localhost"]
        # Lines for the user. Each is shown once, and kept among the job's warnings.
        self.notices: list[str] = []

    def connect(self) -> socket.socket:
        """Connect to the supervisor. Blocks, and raises OSError."""
        return socket.create_connection(self.supervisor, _CONNECT_TIMEOUT_S)

    def predecessor(self) -> Predecessor | None:
        """What became of an agent that ran in this very container before."""
        return None

    def note(self, placement: str, facts: Facts) -> None:
        """Called with each heartbeat and each change, for a site that keeps a journal."""

    def welcomed(self, record_id: str) -> None:
        """A supervisor has taken the agent in. A new id means that it has none of the last one's files."""

    def supervisor_is_gone(self) -> bool:
        """Whether it is known that no supervisor will come again. Asked while there is none."""
        return False

    def starting(self, env: dict[str, str]) -> None:
        """Adjust the task's environment in place. Called whenever its command is built, so it must be idempotent."""

    def launching(self, argv: list[str]) -> list[str]:
        """Called once an attempt, just before its process starts. Return the command to start."""
        return argv

    def told_to_stop(self) -> None:
        """The platform sent SIGTERM. Called before anything is reported, and may block briefly."""

    def released(self, encoded_status: str) -> None:
        """The job has ended, as `encoded_status` tells."""

    def leaving(self) -> None:
        """The job has ended, and the task's outputs are saved. Must not block."""

    def prepare(self, attempt: int, tell: Callable[[str], None]) -> None:
        """Bring what the attempt needs. Raises StartError, or anything else to be called again."""

    def save(self, running: bool) -> None:
        """Copy outputs to where they are kept: now and then while the task runs, and once it has stopped."""

    def rescue(self) -> None:
        """The last `save` keeps failing. Put what it could not store where it can still be fetched."""
