"""Turns the steps that agents send into the job's progress, and into the points of its curves."""

from __future__ import annotations

import json
import math
from collections import deque
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Callable

from tfrun.core.log import METRICS
from tfrun.core.progress import Progress
from tfrun.core.status import JobStatus
from tfrun.runtime.net.messages import Point, StepsMade

if TYPE_CHECKING:
    from tfrun.runtime.supervisor.supervisor import Supervisor

_PACE_WINDOW_S = 60.0
_MOST_METRICS = 100
# The log takes this many points as they come. After that they are as far apart as this share of the job's age.
_FREE_POINTS, _SHARE_OF_AGE = 1000, 1 / 300


class ProgressTracker:
    def __init__(self, supervisor: Supervisor, record: Callable[[dict[str, Any]], None]) -> None:
        self._supervisor, self._record = supervisor, record
        self._order = {task: number for number, task in enumerate(supervisor.job.tasks)}
        self._progress: Progress | None = None
        # The task that speaks for the job, in this attempt of its own, and its recent times and steps.
        self._lead, self._attempt = "", 0
        self._recent: deque[tuple[float, int]] = deque()
        self._stalled_s: dict[str, tuple[int, float]] = {}
        self._is_nan = False
        # For each set of metrics: when it was last recorded, and the entry that has been held back since.
        self._recorded_at: dict[frozenset[str], float] = {}
        self._held_back: dict[frozenset[str], dict[str, Any]] = {}
        self._count = 0

    def restore(self, last: JobStatus) -> None:
        self._progress = last.progress

    def stalled_s(self) -> float:
        """How long every task that reports its steps has been overdue with the next, but for roles that may idle."""
        slots = self._supervisor.slots
        # Any one that has lately made a step settles it, so a large job seldom looks at more.
        least = math.inf
        for task, (attempt, stalled_s) in self._stalled_s.items():
            if slots[task].runs(attempt) and (least := min(least, stalled_s)) == 0:
                break
        return 0.0 if least == math.inf else least

    def heard(self, task: str, message: StepsMade) -> bool:
        """Return whether the progress has changed."""
        entries, attempt = self._supervisor.ledger.tasks, message["attempt"]
        if message["stalled_s"] is not None and self._supervisor.inspector.idle_limit_s(task) is not None:
            self._stalled_s[task] = attempt, message["stalled_s"]
        is_lead_current = self._lead and entries[self._lead].attempt == self._attempt
        if not message["points"] or (is_lead_current and self._order[task] > self._order[self._lead]):
            return False
        if (task, attempt) != (self._lead, self._attempt):
            self.flush()
            self._lead, self._attempt, self._is_nan = task, attempt, False
            self._recent.clear()
        for point in message["points"]:
            self._add(task, point)
        return True

    def flush(self) -> None:
        """Record the points that were held back, so that each curve has its end."""
        for entry in sorted(self._held_back.values(), key=lambda entry: entry["time"]):
            self._record(entry)
        self._held_back.clear()

    def added_to(self, status: JobStatus) -> JobStatus:
        progress = self._progress
        if progress and (status.ended or self._supervisor.ledger.hold):
            progress = replace(progress, eta_s=None)
        return replace(status, progress=progress)

    def _add(self, task: str, point: Point) -> None:
        last, at = self._progress or Progress(), point["time"] + self._supervisor.slots[task].clock_offset_s
        step, total = point.get("step"), point.get("total_steps")
        if step is None:
            # As when a script reports a metric of its own beside those of Keras.
            step, total = last.step, last.total_steps
        values = {name: value if math.isfinite(value) else None for name, value in point["metrics"].items()}
        pace = self._pace(at, step) if step is not None else None
        eta_s = round(max(total - step, 0) / pace, 1) if pace and total and step is not None else None
        metrics = dict(list({**last.metrics, **values}.items())[:_MOST_METRICS])
        self._progress = Progress(step, total, pace, eta_s, metrics)
        broken = next((name for name, value in values.items() if value is None and "loss" in name.lower()), None)
        if broken and not self._is_nan:
            self._is_nan, what = True, "NaN" if math.isnan(point["metrics"][broken]) else "infinite"
            when = "" if step is None else f" at step {step}"
            self._supervisor.warn(
                f"warning: {broken} became {what}{when}. Try a lower learning rate, or check the data."
            )
        self._keep(frozenset(values), at, task, replace(self._progress, metrics=values))

    def _pace(self, at: float, step: int) -> float | None:
        recent = self._recent
        if recent and step < recent[-1][1]:
            recent.clear()
        if not recent or step > recent[-1][1]:
            recent.append((at, step))
        while len(recent) > 2 and at - recent[1][0] > _PACE_WINDOW_S:
            recent.popleft()
        span_s = recent[-1][0] - recent[0][0]
        return float(f"{(step - recent[0][1]) / span_s:.4g}") if span_s > 0 else None

    def _keep(self, names: frozenset[str], at: float, task: str, point: Progress) -> None:
        entry = {"type": METRICS, "time": at, "task": task, "attempt": self._attempt, "text": json.dumps(vars(point))}
        least_s = (at - self._supervisor.ledger.created_at) * _SHARE_OF_AGE
        # Past _MOST_METRICS sets of names, new sets share one rate limit, so that `_recorded_at` stays bounded.
        names = names if names in self._recorded_at or len(self._recorded_at) < _MOST_METRICS else frozenset()
        if self._count >= _FREE_POINTS and at - self._recorded_at.get(names, 0) < least_s:
            self._held_back[names] = entry
        elif point.metrics or at - self._recorded_at.get(names, 0) >= 1:
            self._count, self._recorded_at[names] = self._count + 1, at
            self._held_back.pop(names, None)
            self._record(entry)
