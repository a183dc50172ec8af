"""A job's use of its machines, as lines to draw."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tfrun.core.units import format_bytes, format_duration, plural
from tfrun.core.usage import UsageHistory

WIDTH, HEIGHT = 600, 140


@dataclass(frozen=True)
class Plot:
    title: str
    top: str
    span: str
    # Each series' name, and its SVG path.
    lines: list[tuple[str, str]]


_MEASURES: tuple[tuple[str, str, float, Callable[[float], str]], ...] = (
    ("CPU", "cpu_cores", 1, lambda cores: plural(cores, "core")),
    ("Memory", "memory_bytes", 2**20, format_bytes),
    ("GPU", "gpu_percent", 100, lambda percent: f"{percent:.0f}%"),
    ("GPU memory", "gpu_memory_bytes", 2**20, format_bytes),
)


def plots(usage: UsageHistory | None) -> list[Plot]:
    if usage is None or len(usage.times) < 2 or usage.times[-1] <= usage.times[0]:
        return []
    span_s = usage.times[-1] - usage.times[0]
    xs = [(time - usage.times[0]) / span_s * WIDTH for time in usage.times]
    found = []
    for title, field, least_top, in_words in _MEASURES:
        values = [(series.name, getattr(series, field)) for series in usage.series]
        highest = max((value for _, each in values for value in each if value is not None), default=None)
        if highest is not None:
            top = least_top * 2 ** math.ceil(math.log2(max(highest / least_top, 1)))
            lines = [(name, _path(xs, each, top)) for name, each in values]
            found.append(Plot(title, in_words(top), format_duration(span_s), lines))
    return found


def _path(xs: list[float], values: Sequence[float | None], top: float) -> str:
    """The line breaks where the task did not run. `h0` makes a dot of a lone reading."""
    pieces = []
    for _, run in itertools.groupby(zip(xs, values, strict=False), key=lambda point: point[1] is None):
        points = [f"{x:.1f},{HEIGHT * (1 - value / top):.1f}" for x, value in run if value is not None]
        if points:
            pieces.append(f"M{' '.join(points)}h0")
    return "".join(pieces)
