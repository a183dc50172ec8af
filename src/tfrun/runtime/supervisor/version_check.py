"""Keeps a job from starting if its tasks differ in Python, framework or script."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfrun.core.cluster import TENSORBOARD
from tfrun.core.ledger import HELD
from tfrun.core.versions import mismatch

if TYPE_CHECKING:
    from tfrun.runtime.supervisor.supervisor import Supervisor


class VersionCheck:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._compared: object = None
        self._said = ""

    def check(self) -> None:
        """Compare the tasks' versions. Call it before each decision, since the last report also lets the job start."""
        supervisor, ledger = self._supervisor, self._supervisor.ledger
        # `ledger.hold` is set while tasks wait to be launched. It has nothing to do with --hold.
        if ledger.hold is None or ledger.verdict:
            return
        slots = [slot for slot in supervisor.slots.values() if slot.role.name != TENSORBOARD]
        held = [slot for slot in slots if ledger.tasks[slot.task].phase == HELD]
        # Wait for every report, so that the task that differs from the majority gets the blame.
        if not all(slot.taken and slot.versions is not None for slot in held):
            return
        versions = {slot.task: slot.versions or {} for slot in slots}
        if (ledger.attempt, versions) == self._compared:
            return
        self._compared, found = (ledger.attempt, versions), mismatch(supervisor.job, versions)
        if found and found.fatal and held:
            blamed = next((slot for slot in held if slot.task in found.tasks), held[0])
            supervisor.cannot_start(blamed.task, found.message)
        elif found and found.message != self._said:
            self._said = found.message
            supervisor.say(f"Note that {found.message}")
