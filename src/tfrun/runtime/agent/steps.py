"""The steps that one attempt of a task reports, or else writes into event files, until they are sent on."""

from __future__ import annotations

import math
import os
import time
from typing import TYPE_CHECKING, Any, Mapping

from tfrun.runtime.agent.site import LONGEST_BEAT_S
from tfrun.runtime.net.loop import Loop
from tfrun.runtime.net.messages import Point

if TYPE_CHECKING:
    from tfrun.runtime.agent.event_files import EventFiles

_MOST_POINTS = 400
_MOST_METRICS = 32
_READ_EVERY_S = 3.0
# A script that reports at uneven intervals has stalled only after this many times its longest.
_GAPS = 3
# Only so many strides are remembered, since the jump to a checkpoint's step looks like one too.
_STRIDES = 4


class Steps:
    def __init__(self, loop: Loop, events_dir: str | None = None) -> None:
        """Only one task of a job is given the `events_dir`, since all may see the same files."""
        self.last: Point | None = None
        self._loop, self._events_dir, self._began_at = loop, events_dir, time.time()
        self._points: list[Point] = []
        self._events: EventFiles | None = None
        self._read_at: float | None = self._loop.monotonic()
        self._rank: str | None = None
        self._looked_at, self._watched_s, self._is_paused = loop.monotonic(), 0.0, False
        # When the last step came, by `_clock_s`, while another is due.
        self._stepped_at: float | None = None
        self._longest_gap_s = 0.0
        # How far apart the latest reported steps were.
        self._strides = [1]
        self._has_news = False

    @property
    def stalled_s(self) -> float | None:
        """How long the next step is overdue. None if the task reports none."""
        if self._rank is None:
            return None
        waited_s = 0.0 if self._stepped_at is None else self._clock_s() - self._stepped_at
        return waited_s if waited_s > _GAPS * self._longest_gap_s else 0.0

    def add(self, report: Mapping[str, Any]) -> None:
        """Record a progress report. Only one rank's are used: the first to report, until rank 0 does."""
        if self._rank not in (None, report["rank"]) and report["rank"] != "0":
            return
        self._rank, now = report["rank"], self._clock_s()
        point: Point = {key: report[key] for key in ("time", "step", "total_steps", "metrics")}  # type: ignore[assignment]
        step, total = point["step"], point["total_steps"]
        self._has_news |= not self.last or (self.last["step"], self.last["metrics"]) != (step, point["metrics"])
        before = self.last["step"] if self.last else None
        if report["is_stepping"] is None and step is not None and before is not None and step > before:
            self._strides = [*self._strides, step - before][-_STRIDES:]
        stride = 1 if report["is_stepping"] else max(self._strides)
        if report["is_stepping"] is False or step is None or (total is not None and step + stride >= total):
            self._stepped_at = None
        elif self._stepped_at is None:
            self._stepped_at = now
        elif step != before:
            self._longest_gap_s = max(self._longest_gap_s, now - self._stepped_at)
            self._stepped_at = now
        self._keep([point])

    def take_news(self) -> bool:
        """Whether another step, or other values, have been reported since the last call."""
        has_news, self._has_news = self._has_news, False
        return has_news

    def look(self, is_paused: bool) -> None:
        """Advance the clock, and read the event files in a thread if that is due. Call it at each heartbeat."""
        self._watched_s, self._looked_at, self._is_paused = self._clock_s(), self._loop.monotonic(), is_paused
        if self._read_at and self._loop.monotonic() - self._read_at >= _READ_EVERY_S and self._reads_events():
            self._read_at = None
            self._loop.compute_in_thread(self._read, self._after_read)

    def finish(self) -> None:
        self._stepped_at = None
        if self._reads_events():
            self._keep(self._read())

    def take(self) -> list[Point]:
        points, self._points = self._points, []
        return points

    def _clock_s(self) -> float:
        """A clock that stands still while the task is at a breakpoint or the agent is suspended."""
        since_look_s = min(self._loop.monotonic() - self._looked_at, LONGEST_BEAT_S)
        return self._watched_s + (0.0 if self._is_paused else since_look_s)

    def _reads_events(self) -> bool:
        return self._rank is None and self._events_dir is not None

    def _read(self) -> list[Point]:
        if not (self._events_dir and os.path.isdir(self._events_dir) and os.listdir(self._events_dir)):
            return []
        from tfrun.runtime.agent.event_files import EventFiles

        # A second earlier, for writers that round their times down.
        self._events = self._events or EventFiles(self._events_dir, self._began_at - 1)
        points = self._events.new_points()
        for point in points:
            point["metrics"] = dict(list(point["metrics"].items())[:_MOST_METRICS])
        return points

    def _after_read(self, points: list[Point] | None) -> None:
        self._keep(points or [])
        self._read_at = self._loop.monotonic()

    def _keep(self, points: list[Point]) -> None:
        self._points += points
        self.last = points[-1] if points else self.last
        most_each = _MOST_POINTS
        while len(self._points) > _MOST_POINTS and most_each > 1:
            most_each //= 2
            self._points = thinned(self._points, most_each)
        del self._points[:-_MOST_POINTS]


def thinned(points: list[Point], most_each: int) -> list[Point]:
    """Keep at most so many points of each set of metrics, its last among them, so that a rare metric is not lost."""
    places: dict[frozenset[str], list[int]] = {}
    for place, point in enumerate(points):
        places.setdefault(frozenset(point["metrics"]), []).append(place)
    kept = (place for own in places.values() for place in own[:: -math.ceil(len(own) / most_each)])
    return [points[place] for place in sorted(kept)]
