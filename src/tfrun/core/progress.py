"""How training is going."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from typing import Any, Iterable, Mapping, Sequence, Tuple

from tfrun.core.log import METRICS, Entry
from tfrun.core.serialization import from_plain
from tfrun.core.units import format_duration

# The keys of a row that are not metrics.
ROW_KEYS = ("time", "attempt", "step")
_METRICS_SHOWN = 4


@dataclass(frozen=True)
class Progress:
    step: int | None = None
    total_steps: int | None = None
    steps_per_s: float | None = None
    eta_s: float | None = None
    # The latest value of each. JSON has no NaN or infinity, so those are None.
    metrics: dict[str, float | None] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.in_words(_METRICS_SHOWN)

    def in_words(self, most_metrics: int | None = None) -> str:
        parts = [] if self.step is None else [f"step {self.step}" + f" of {self.total_steps}" * bool(self.total_steps)]
        parts += [f"{format_value(self.steps_per_s, 3)} steps/s"] if self.steps_per_s else []
        parts += [f"{format_duration(self.eta_s)} left"] if self.eta_s else []
        losses_first = sorted(self.metrics, key=lambda name: "loss" not in name)[:most_metrics]
        return ", ".join([*parts, *(f"{name} {format_value(self.metrics[name])}" for name in losses_first)])

    @classmethod
    def from_plain(cls, data: Mapping[str, Any]) -> Progress:
        return from_plain(cls, data)


_Point = Tuple[Entry, Progress]


def metric_rows(entries: Iterable[Entry], tasks: Sequence[str]) -> list[dict[str, Any]]:
    """Points of one step are one row, unless a value or its order would be lost. A value that was not finite is NaN.

    `tasks` are the job's, in their order.
    """
    rows: list[dict[str, Any]] = []
    place_of_step: dict[tuple[int, int | None], int] = {}
    last_place: dict[str, int] = {}
    for entry, point in _without_repeats(entries, tasks):
        values = {
            f"metrics/{name}" if name in ROW_KEYS else name: math.nan if value is None else value
            for name, value in point.metrics.items()
        }
        if not values:
            continue
        place = None if point.step is None else place_of_step.get((entry.attempt, point.step))
        if place is None or not (
            all(last_place.get(name, -1) < place for name in values)
            or (place == len(rows) - 1 and _agree(rows[place], values))
        ):
            place = place_of_step[entry.attempt, point.step] = len(rows)
            rows.append({"time": entry.time, "attempt": entry.attempt, "step": point.step})
        rows[place].update(values)
        last_place.update(dict.fromkeys(values, place))
    return rows


def _agree(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    # Equal dicts may hold NaN, as long as it is the same object.
    return {**one, **other} == {**other, **one}


def _without_repeats(entries: Iterable[Entry], tasks: Sequence[str]) -> list[_Point]:
    """A task is recorded until an earlier one reports. Leave out the values that the earlier one then goes over."""
    points = [(entry, Progress.from_plain(json.loads(entry.text))) for entry in entries if entry.type == METRICS]
    order = {task: number for number, task in enumerate(tasks)}
    # By attempt and metric: the earliest task that reports it further on, and the first and last of those points.
    later: dict[tuple[int, str], tuple[int, _Point, _Point]] = {}
    for entry, point in reversed(points):
        own, place = (entry, point), order.get(entry.task, 0)
        for name in list(point.metrics):
            earliest, first, last = later.get((entry.attempt, name), (place, own, own))
            if place <= earliest:
                later[entry.attempt, name] = place, own, last if place == earliest else own
            elif _is_between(own, first, last):
                del point.metrics[name]
    return points


def _is_between(*points: _Point) -> bool:
    """Whether the first lies between the other two: by step, or by time where a step is missing."""
    steps = [point.step for _, point in points if point.step is not None]
    own, first, last = steps if len(steps) == len(points) else [entry.time for entry, _ in points]
    return first <= own <= last


def format_value(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "NaN/inf"
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"
