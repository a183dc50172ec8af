"""The lines that an agent has already delivered, kept in case their supervisor and its log are replaced."""

from __future__ import annotations

from collections import deque
from typing import Callable

from tfrun.runtime.agent.output import BATCH_OVERHEAD_CHARS
from tfrun.runtime.net.messages import Output

_MOST_CHARS = 4 * 2**20


class Backlog:
    def __init__(self, send: Callable[[Output], None]) -> None:
        self._send = send
        self._batches: deque[Output] = deque()
        self._chars = 0

    def send(self, message: Output) -> None:
        self._send(message)
        if message["type"] == "lines" and (not self._batches or message["first"] > self._batches[-1]["first"]):
            self._batches.append(message)
            self._chars += len(message["text"]) + BATCH_OVERHEAD_CHARS
            while self._chars > _MOST_CHARS:
                self._chars -= len(self._batches.popleft()["text"]) + BATCH_OVERHEAD_CHARS

    def send_again(self) -> None:
        """Resend every kept batch. Readers drop duplicates by line number."""
        for batch in self._batches:
            self._send(batch)
