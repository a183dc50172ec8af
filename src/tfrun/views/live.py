"""Following a job as it runs."""

from __future__ import annotations

from collections import Counter
from typing import Protocol

from tfrun.backends.base import Backend
from tfrun.core.cluster import index_of, role_of
from tfrun.core.log import NOTICE, PROGRESS, Entry
from tfrun.core.status import JobStatus
from tfrun.views.console import DIM, YELLOW, Console

# Where a bar cannot be redrawn, it is printed as a line this often.
_PRINTED_PROGRESS_S = 30.0


class Followed(Protocol):
    name: str
    backend: Backend


class LiveView:
    def __init__(self, console: Console) -> None:
        # How many lines were held back, for each task and attempt.
        self.folded: Counter[tuple[str, int]] = Counter()
        self._console = console
        self._bars: dict[str, str] = {}
        self._printed_at: dict[str, float] = {}

    def show(self, entry: Entry) -> None:
        console = self._console
        stream = console.out if entry.stream == "stdout" else console.err
        if entry.type == NOTICE:
            self.close()
            console.say(entry.text, YELLOW)
        elif entry.fold:
            if entry.type != PROGRESS:
                self.folded[entry.task, entry.attempt] += len(entry.texts)
            # TensorFlow can take ten seconds to exit after an exception, and the report waits for that.
            self._set_bar(entry.task, console.styled(console.err, "is stopping after an error...", DIM))
        elif entry.type != PROGRESS:
            if self._bars.pop(entry.task, None):
                self._draw_bars()
            self._printed_at[entry.task] = entry.time
            console.task_lines(stream, entry.task, entry.texts)
        elif console.can_redraw:
            self._set_bar(entry.task, entry.text)
        elif entry.time - self._printed_at.setdefault(entry.task, entry.time) >= _PRINTED_PROGRESS_S:
            self._printed_at[entry.task] = entry.time
            console.task_lines(stream, entry.task, entry.texts)

    def close(self) -> None:
        self._bars.clear()
        self._draw_bars()

    def _set_bar(self, task: str, text: str) -> None:
        self._bars[task] = self._console.task_prefix(self._console.err, task) + text
        self._draw_bars()

    def _draw_bars(self) -> None:
        in_order = sorted(self._bars, key=lambda task: (role_of(task), index_of(task)))
        self._console.show_live([self._bars[task] for task in in_order])


def follow(job: Followed, console: Console, view: LiveView | None = None) -> JobStatus:
    """Show the job's output until it has ended."""
    view = view or LiveView(console)
    try:
        for entry in job.backend.entries(job.name, follow=True):
            view.show(entry)
    finally:
        view.close()
    return job.backend.wait(job.name, None)
