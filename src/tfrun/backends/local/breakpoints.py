"""Connecting to the tasks of a local job that wait at a breakpoint: see payload/hook/_tfrun_hook/remote_pdb.py."""

from __future__ import annotations

import json
import os
import select
import socket
import sys
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

from tfrun.backends import home
from tfrun.backends.local.scratch import SCRATCH_DIR
from tfrun.runtime.debug import suppress

# The debugger has come to a new line, asks again at the same line, has let the script go on, or was told to quit.
STOP, PROMPT, CONTINUE, QUIT = "stop", "prompt", "continue", "quit"


@dataclass(frozen=True)
class Message:
    event: str
    text: str = ""


class Debugger:
    """The connection to one process's pdb."""

    def __init__(self, task: str, pid: int, connection: socket.socket) -> None:
        self.task, self.pid, self._connection = task, pid, connection
        self._received = b""

    def fileno(self) -> int:
        return self._connection.fileno()

    def has_news(self) -> bool:
        return bool(select.select([self], [], [], 0)[0])

    def receive(self) -> list[Message]:
        """Call it when there is news. A process that has gone reads as one that continued."""
        try:
            data = self._connection.recv(2**20)
        except OSError:
            data = b""
        *lines, self._received = (self._received + data).split(b"\n")
        return [Message(**json.loads(line)) for line in lines] if data else [Message(CONTINUE)]

    def send(self, line: str) -> None:
        """A line with its newline, or nothing for the end of input."""
        with suppress(OSError):
            self._connection.sendall(json.dumps(line).encode() + b"\n")

    def close(self) -> None:
        self._connection.close()


def has_scratch(job: str) -> bool:
    """Whether the job has the folder in which tasks would listen. Only one that runs on this machine does."""
    return Path(home.job_dir(job), SCRATCH_DIR).is_dir()


def connect_to_waiting(job: str, known_pids: Container[int]) -> Iterator[Debugger]:
    # The folders go when the job ends, perhaps while they are read.
    with suppress(OSError):
        for path in sorted(Path(home.job_dir(job), SCRATCH_DIR).glob("*.report.stacks/*.pdb")):
            if int(path.stem) not in known_pids and (connection := _connect(path)):
                yield Debugger(path.parent.name.partition(".")[0], int(path.stem), connection)


def _connect(path: Path) -> socket.socket | None:
    folder, connection = os.open(path.parent, os.O_RDONLY), socket.socket(socket.AF_UNIX)
    connection.settimeout(1)
    try:
        # By way of the descriptor where possible, because a socket's whole path may have only 107 bytes.
        connection.connect(f"/proc/self/fd/{folder}/{path.name}" if sys.platform == "linux" else str(path))
    except OSError:
        connection.close()
        return None
    finally:
        os.close(folder)
    return connection
