"""Keeps a job from being restarted or failed while a task is in the debugger.

Peers that wait for such a task can time out. Their failures are judged once the last task has left the debugger.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Callable

from tfrun.core.status import JobStatus
from tfrun.core.world import TaskReport


class Breakpoints:
    def __init__(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        self._places: dict[str, str] = {}

    def heard(self, task: str, place: str) -> None:
        """Record where a task has stopped in the debugger, such as `train.py:12`. `place` is empty if it has not."""
        if place != self._places.get(task, ""):
            self._places[task] = place
            self._changed()

    @property
    def has_any(self) -> bool:
        return any(self._places.values())

    def deferring_failures(self, reports: dict[str, TaskReport]) -> dict[str, TaskReport]:
        """While a task is in the debugger, report every task that has failed as still running."""
        if not any(place and reports[task].running for task, place in self._places.items()):
            return reports
        return {
            task: replace(report, failure=None, exit_code=None, running=True) if report.failure else report
            for task, report in reports.items()
        }

    def added_to(self, status: JobStatus) -> JobStatus:
        stopped = [f"{task} is at a breakpoint, {place}" for task, place in sorted(self._places.items()) if place]
        if not stopped or status.ended or status.cause:
            return status
        return replace(status, detail=f"{'; '.join(stopped)}. Debug it with: tfrun attach {status.name}")
