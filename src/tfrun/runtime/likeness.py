"""Keeps a job from starting if its tasks differ in Python, TensorFlow or script."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfrun.core.builds import mismatch
from tfrun.core.cluster import TENSORBOARD
from tfrun.core.ledger import HELD

if TYPE_CHECKING:
    from tfrun.runtime.supervisor import Supervisor


class Likeness:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._compared: object = None
        self._said = ""

    def check(self) -> None:
        """Call it before each decision, since the report that completes the picture also lets the job start."""
        supervisor, ledger = self._supervisor, self._supervisor.ledger
        if ledger.hold is None or ledger.verdict:
            return
        seats = [seat for seat in supervisor.seats.values() if seat.role.name != TENSORBOARD]
        held = [seat for seat in seats if ledger.tasks[seat.task].phase == HELD]
        # With all in, the many can be told from the few.
        if not all(seat.taken and seat.build is not None for seat in held):
            return
        builds = {seat.task: seat.build or {} for seat in seats}
        if (ledger.attempt, builds) == self._compared:
            return
        self._compared, found = (ledger.attempt, builds), mismatch(supervisor.job, builds)
        if found and found.fatal and held:
            blamed = next((seat for seat in held if seat.task in found.tasks), held[0])
            supervisor.cannot_start(blamed.task, found.message)
        elif found and found.message != self._said:
            self._said = found.message
            supervisor.say(f"Note that {found.message}")
