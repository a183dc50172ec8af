"""Metrics and use as curves, which static/plots.js draws."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from tfrun.core.status import JobStatus

_MOST_METRICS = 24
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
    # "step", or "time" in seconds since the submission.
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


def metric_plots(jobs: Mapping[str, Sequence[Mapping[str, Any]]]) -> list[Plot]:
    """A plot for each metric, with a curve for each job's rows. Only a single job's restarts are marked."""
    curves: dict[str, list[Curve]] = {}
    restarts: list[float] = []
    for job, rows in jobs.items():
        points: dict[str, dict[float, float | None]] = {}
        for number, row in enumerate(rows):
            step = number if row["step"] is None else row["step"]
            if len(jobs) == 1 and number and row["attempt"] != rows[number - 1]["attempt"]:
                restarts.append(step)
            for name in row.keys() - {"time", "attempt", "step"}:
                own = points.setdefault(name, {})
                # Steps that a restart makes again replace those that were lost.
                while own and next(reversed(own)) >= step:
                    own.popitem()
                own[step] = row[name] if math.isfinite(row[name]) else None
        for name, own in points.items():
            curves.setdefault(name, []).append({"name": job, "x": list(own), "y": list(own.values())})
    names = sorted(curves, key=lambda name: ("loss" not in name, name))[:_MOST_METRICS]
    return [{"title": name, "over": "step", "unit": "", "curves": curves[name], "restarts": restarts} for name in names]
