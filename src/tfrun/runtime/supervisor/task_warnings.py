"""What agents have to tell the user while the job goes on: their notices, and outputs that are not being saved."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable

from tfrun.core.status import JobStatus
from tfrun.core.units import name_some
from tfrun.runtime.net.messages import AgentState

# Every task of a large job may have the same to say.
_MOST_NOTICES = 20


class TaskWarnings:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._notices: list[str] = []
        # For each task whose last save failed, why.
        self._unsaved: dict[str, str] = {}

    def restore(self, last: JobStatus) -> None:
        """Keep what an earlier supervisor had heard."""
        self._notices = list(last.notices)
        self._unsaved = dict.fromkeys(last.unsaved_tasks, last.save_error)

    def add(self, notice: str) -> None:
        if notice not in self._notices and len(self._notices) < _MOST_NOTICES:
            self._notices.append(notice)
            self._say(notice)

    def heard(self, task: str, state: AgentState) -> None:
        for notice in state.get("notices", ()):
            self.add(notice)
        error = state.get("unsaved")
        if error and not self._unsaved:
            self._say(f"warning: the outputs of {task} are not being saved: {error}")
        if error:
            self._unsaved[task] = error
        elif self._unsaved.pop(task, None) and not self._unsaved:
            self._say("Outputs are being saved again.")

    def added_to(self, status: JobStatus) -> JobStatus:
        tasks, error = tuple(self._unsaved), next(iter(self._unsaved.values()), "")
        status = replace(status, notices=tuple(self._notices), unsaved_tasks=tasks, save_error=error)
        if not tasks or status.ended or status.cause:
            return status
        return replace(status, detail=f"the outputs of {name_some(list(tasks))} are not being saved: {error}")
