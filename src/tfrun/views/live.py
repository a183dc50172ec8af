"""Following a job as it runs."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Protocol

from tfrun.backends.base import Job
from tfrun.backends.local.breakpoints import has_scratch
from tfrun.core.cluster import index_of, role_of
from tfrun.core.log import METRICS, NOTICE, PROGRESS, Entry
from tfrun.core.progress import Progress
from tfrun.core.status import JobStatus
from tfrun.views import debugging
from tfrun.views.console import DIM, YELLOW, Console, plain

# Where a bar cannot be redrawn, it is printed as a line this often.
_PRINTED_PROGRESS_S = 30.0


class Followed(Protocol):
    name: str

    def open(self) -> Job: ...


class LiveView:
    def __init__(self, console: Console) -> None:
        # How many lines were held back, for each task and attempt.
        self.folded: Counter[tuple[str, int]] = Counter()
        self._console = console
        self._bars: dict[str, str] = {}
        self._printed_at: dict[str, float] = {}
        self._progress = ""
        self._metrics: dict[str, float | None] = {}

    def show(self, entry: Entry) -> None:
        console = self._console
        if entry.type == NOTICE:
            self.close()
            console.say(entry.text, YELLOW)
        elif entry.type == METRICS:
            self._show_progress(entry)
        elif entry.fold:
            if entry.type != PROGRESS:
                self.folded[entry.task, entry.attempt] += len(entry.texts)
            # TensorFlow can take ten seconds to exit after an exception, and the report waits for that.
            self._set_bar(entry.task, console.styled(console.err, "is stopping after an error...", DIM))
        elif entry.type != PROGRESS:
            if self._bars.pop(entry.task, None):
                self._draw_bars()
            self._printed_at[entry.task] = entry.time
            self._print(entry)
        elif console.can_redraw:
            self._set_bar(entry.task, entry.text)
        elif entry.time - self._printed_at.setdefault(entry.task, entry.time) >= _PRINTED_PROGRESS_S:
            self._printed_at[entry.task] = entry.time
            self._print(entry)

    def close(self) -> None:
        self._bars.clear()
        self._progress = ""
        self._draw_bars()

    def _show_progress(self, entry: Entry) -> None:
        point, console = Progress.from_plain(json.loads(entry.text)), self._console
        self._metrics.update(point.metrics)
        text = plain(str(replace(point, metrics=self._metrics)))
        if console.can_redraw:
            self._progress = console.styled(console.err, text, DIM)
            self._draw_bars()
        elif entry.time - self._printed_at.setdefault(METRICS, entry.time) >= _PRINTED_PROGRESS_S:
            self._printed_at[METRICS] = entry.time
            console.say(f"Progress: {text}")

    def _print(self, entry: Entry) -> None:
        console = self._console
        console.task_lines(console.out if entry.stream == "stdout" else console.err, entry.task, entry.texts)

    def _set_bar(self, task: str, text: str) -> None:
        self._bars[task] = self._console.task_prefix(self._console.err, task) + text
        self._draw_bars()

    def _draw_bars(self) -> None:
        in_order = sorted(self._bars, key=lambda task: (role_of(task), index_of(task)))
        self._console.show_live([self._bars[task] for task in in_order] + [self._progress] * bool(self._progress))


class LogView(LiveView):
    """For `logs`: all goes to stdout, and nothing is folded."""

    def __init__(self, console: Console, as_json: bool, names_attempts: bool) -> None:
        super().__init__(console)
        self._as_json, self._names_attempts = as_json, names_attempts

    def show(self, entry: Entry) -> None:
        super().show(replace(entry, fold=False) if entry.fold else entry)

    def _print(self, entry: Entry) -> None:
        console = self._console
        if self._as_json:
            console.write(console.out, "".join(json.dumps(vars(line)) + "\n" for line in entry.lines()))
        else:
            label = f"{entry.task} attempt {entry.attempt}" if entry.attempt > 1 and self._names_attempts else ""
            console.task_lines(console.out, entry.task, entry.texts, label)


def follow(job: Followed, console: Console, view: LiveView | None = None) -> JobStatus:
    """Show the job's output until it has ended. On a terminal, a local job's breakpoints get a prompt."""
    view = view or LiveView(console)
    try:
        opened = job.open()
        entries = opened.follow()
        if debugging.can_prompt() and has_scratch(job.name):
            printer, cancel = debugging.Printer(entries, view.show), partial(opened.cancel, False)
            debugging.Prompter(job.name, console, printer, view.close, cancel).run()
        else:
            for entry in entries:
                view.show(entry)
    finally:
        view.close()
    return opened.wait(None)
