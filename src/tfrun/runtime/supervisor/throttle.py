"""Throttles work that reads every task, so that N reports do not cost N times N."""

from __future__ import annotations

import time

from tfrun.runtime.net.loop import Callback, Loop

# A small job's work is shorter than this, and is never made to wait.
_LONG_S = 0.005


class Throttled:
    def __init__(self, loop: Loop, work: Callback, delay_factor: float) -> None:
        """After a slow run of `work`, the next is delayed by `delay_factor` times the CPU time that it took."""
        self._loop, self._work, self._delay_factor = loop, work, delay_factor
        self._is_due = False
        self._next_run_at = 0.0

    def soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            self._loop.later(max(self._next_run_at - self._loop.monotonic(), 0), self._run)

    def run_or_schedule(self) -> None:
        """Run the work now, or schedule it if a run is pending or the last one's delay has not passed."""
        if self._is_due or self._loop.monotonic() < self._next_run_at:
            self.soon()
        else:
            self._run()

    def _run(self) -> None:
        self._is_due, before_s = False, time.thread_time()
        self._work()
        cost_s = time.thread_time() - before_s
        self._next_run_at = self._loop.monotonic() + self._delay_factor * cost_s if cost_s > _LONG_S else 0.0
