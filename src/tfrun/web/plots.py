"""Metrics and use as curves, which static/plots.js draws."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from tfrun.core.progress import ROW_KEYS
from tfrun.core.status import JobStatus

Rows = Sequence[Mapping[str, Any]]

_MOST_METRICS = 24
# Not 1: Keras reports an epoch's last step twice.
_RISE_WITHIN_ROWS = 3
_MEASURES = (
    ("CPU", "cpu_cores", "cores"),
    ("Memory", "memory_bytes", "bytes"),
    ("GPU", "gpu_percent", "%"),
    ("GPU memory", "gpu_memory_bytes", "bytes"),
)


class Curve(TypedDict):
    name: str
    x: Sequence[float]
    # None breaks the line.
    y: Sequence[float | None]


class Plot(TypedDict):
    title: str
    # "step", "report" for a count of the metric's values, or "time" in seconds since the submission.
    over: str
    unit: str
    curves: list[Curve]
    restarts: list[float]


def use_plots(job: JobStatus) -> list[Plot]:
    if job.usage is None or len(job.usage.times) < 2:
        return []
    times = [round(at - job.created_at, 1) for at in job.usage.times]
    restarts = [restart.at - job.created_at for restart in job.history]
    found: list[Plot] = []
    for title, measure, unit in _MEASURES:
        values = [(series.name, getattr(series, measure)) for series in job.usage.series]
        if curves := [Curve(name=name, x=times, y=each) for name, each in values if each]:
            found.append({"title": title, "over": "time", "unit": unit, "curves": curves, "restarts": restarts})
    return found


def metric_plots(jobs: Mapping[str, Rows]) -> list[Plot]:
    """A plot for each metric, with a curve for each job's rows. Only a single job's restarts are marked."""
    return [_metric_plot(name, jobs) for name in _metric_names(jobs)[:_MOST_METRICS]]


def left_out_note(jobs: Mapping[str, Rows]) -> str:
    """Name the metrics that `metric_plots` does not draw. Empty if it draws all."""
    names = _metric_names(jobs)[_MOST_METRICS:]
    return f"Only {_MOST_METRICS} metrics are drawn. Left out: {', '.join(names)}." if names else ""


def _metric_names(jobs: Mapping[str, Rows]) -> list[str]:
    names = {name for rows in jobs.values() for row in rows for name in row}.difference(ROW_KEYS)
    return sorted(names, key=lambda name: ("loss" not in name, name))


def _metric_plot(name: str, jobs: Mapping[str, Rows]) -> Plot:
    by_step = all(_steps_rise([row for row in rows if name in row]) for rows in jobs.values())
    plot: Plot = {"title": name, "over": "step" if by_step else "report", "unit": "", "curves": [], "restarts": []}
    for job, rows in jobs.items():
        points: dict[float, float | None] = {}
        for number, row in enumerate(rows):
            x = len(points) + 1 if not by_step else number if row["step"] is None else row["step"]
            if len(jobs) == 1 and number and row["attempt"] != rows[number - 1]["attempt"]:
                plot["restarts"].append(x)
            if name in row:
                # Steps that a restart makes again replace those that were lost.
                while points and next(reversed(points)) >= x:
                    points.popitem()
                points[x] = row[name] if math.isfinite(row[name]) else None
        if points:
            plot["curves"].append({"name": job, "x": list(points), "y": list(points.values())})
    return plot


def _steps_rise(rows: Rows) -> bool:
    """False if, within an attempt, the step stands still or starts again, as a count of an epoch's batches does."""
    places = [(row["attempt"], row["step"]) for row in rows if row["step"] is not None]
    return all(min(places[at - _RISE_WITHIN_ROWS : at]) < places[at] for at in range(_RISE_WITHIN_ROWS, len(places)))
