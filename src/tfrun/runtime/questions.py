"""Questions that the supervisor puts to agents, whose answers come later or never."""

from __future__ import annotations

import itertools
from typing import Callable, Optional

from tfrun.runtime.loop import Loop, Timer
from tfrun.runtime.roster import Seat
from tfrun.runtime.wire import Message

Answered = Callable[[Optional[Message]], None]


class Questions:
    def __init__(self, loop: Loop) -> None:
        self._loop, self._numbers = loop, itertools.count(1)
        self._open: dict[tuple[str, int], tuple[Answered, Timer]] = {}

    def ask(self, seat: Seat, question: Message, patience_s: float, done: Answered) -> None:
        """Call `done` once: with the answer, or with None when the time is up."""
        if seat.connection is None:
            done(None)
            return
        number = next(self._numbers)
        timer = self._loop.later(patience_s, lambda: self.settle(seat.task, number, None))
        self._open[seat.task, number] = (done, timer)
        seat.connection.send({**question, "number": number})

    def settle(self, task: str, number: int, answer: Message | None) -> None:
        if (task, number) in self._open:
            done, timer = self._open.pop((task, number))
            timer.cancel()
            done(answer)
