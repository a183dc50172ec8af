"""What tasks use, now and over a job's life, in bounded room."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterable, Mapping, Optional, Sequence, Tuple

from tfrun.core.cluster import role_of
from tfrun.core.serialization import each, from_plain

MOST_POINTS = 120
MOST_SERIES = 16
_MEASURES = ("cpu_cores", "memory_bytes", "gpu_percent", "gpu_memory_bytes")

Values = Tuple[Optional[float], ...]


@dataclass(frozen=True)
class Use:
    """Of one task, with all the processes that it started. Only the peak outlives them."""

    cpu_cores: float | None = None
    memory_bytes: int | None = None
    gpu_percent: float | None = None
    gpu_memory_bytes: int | None = None
    peak_memory_bytes: int | None = None


@dataclass(frozen=True)
class Series:
    """Of a task, or of a role: its mean, but its largest task's memory.

    None is where it did not run, and () what it never had.
    """

    name: str
    cpu_cores: Values = ()
    memory_bytes: Values = ()
    gpu_percent: Values = ()
    gpu_memory_bytes: Values = ()


@dataclass(frozen=True)
class UsageHistory:
    # Seconds since the epoch.
    times: tuple[float, ...] = ()
    series: tuple[Series, ...] = ()
    # The least time between two points. It doubles whenever the history is full.
    step_s: float = 0.0

    def adding(self, now: float, uses: Mapping[str, Use]) -> UsageHistory:
        if self.times and now - self.times[-1] < self.step_s:
            return self
        members: dict[str, list[Use]] = {}
        for task, use in uses.items():
            members.setdefault(task if len(uses) <= MOST_SERIES else role_of(task), []).append(use)
        known, series = {series.name: series for series in self.series}, []
        for name, group in members.items():
            columns = {}
            for measure in _MEASURES:
                past, value = (
                    getattr(known.get(name), measure, ()),
                    _summed_up([getattr(use, measure) for use in group], measure),
                )
                columns[measure] = (*(past or [None] * len(self.times)), value) if past or value is not None else ()
            series.append(Series(name, **columns))
        grown = UsageHistory((*self.times, round(now, 1)), tuple(series), self.step_s)
        return grown._halved() if len(grown.times) >= MOST_POINTS else grown

    def _halved(self) -> UsageHistory:
        series = tuple(
            Series(series.name, **{measure: _paired(getattr(series, measure), measure) for measure in _MEASURES})
            for series in self.series
        )
        times = self.times[1::2]
        return UsageHistory(times, series, round((times[-1] - times[0]) / (len(times) - 1), 1))

    @classmethod
    def from_plain(cls, data: Mapping[str, Any]) -> UsageHistory:
        columns = dict.fromkeys(_MEASURES, tuple)
        return from_plain(cls, data, times=tuple, series=each(lambda series: from_plain(Series, series, **columns)))


def _paired(values: Sequence[float | None], measure: str) -> Values:
    return tuple(_summed_up(pair, measure) for pair in zip(values[::2], values[1::2]))


def _summed_up(values: Iterable[float | None], measure: str) -> float | None:
    """Memory keeps its peaks, which are what a limit is set by."""
    known = [value for value in values if value is not None]
    if measure.endswith("_bytes"):
        return max(known, default=None)
    return round(sum(known) / len(known), 2) if known else None
