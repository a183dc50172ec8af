"""A small event loop. Importing asyncio alone would take longer than an agent's whole start."""

from __future__ import annotations

import heapq
import itertools
import os
import selectors
import signal
import time
from collections import deque
from typing import Any, Callable, TypeVar

from tfrun.runtime.debug import suppress

T = TypeVar("T")
Callback = Callable[[], None]
# Longer waits overflow what the kernel's timeout can hold.
_LONGEST_WAIT_S = 3600.0


class Timer:
    def __init__(self, callback: Callback) -> None:
        self.callback: Callback | None = callback

    def cancel(self) -> None:
        self.callback = None


class Loop:
    """It is also the clock of Agent and Supervisor, so that a test can pass one whose time is simulated."""

    # For intervals, and for times that are recorded.
    monotonic: Callable[[], float] = staticmethod(time.monotonic)
    time: Callable[[], float] = staticmethod(time.time)

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._watched: dict[int, tuple[Callback | None, Callback | None]] = {}
        self._timers: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()
        self._posted: deque[Callback] = deque()
        self._stopped = False
        self._wake_read, self._wake_write = os.pipe()
        os.set_blocking(self._wake_read, False)
        os.set_blocking(self._wake_write, False)
        self.watch(self._wake_read, self._clear_wake)

    def watch(self, fd: int, readable: Callback | None = None, writable: Callback | None = None) -> None:
        """Set the callbacks of a descriptor. With none it is forgotten, as it must be before it is closed."""
        if self._watched.pop(fd, None):
            self._selector.unregister(fd)
        events = (selectors.EVENT_READ if readable else 0) | (selectors.EVENT_WRITE if writable else 0)
        if events:
            self._watched[fd] = (readable, writable)
            self._selector.register(fd, events)

    def later(self, delay_s: float, callback: Callback) -> Timer:
        timer = Timer(callback)
        heapq.heappush(self._timers, (self.monotonic() + delay_s, next(self._order), timer))
        return timer

    def every(self, interval_s: float, callback: Callback) -> None:
        def tick() -> None:
            self.later(interval_s, tick)
            callback()

        self.later(interval_s, tick)

    def on_signal(self, number: int, callback: Callback) -> None:
        signal.set_wakeup_fd(self._wake_write, warn_on_full_buffer=False)
        signal.signal(number, lambda *_: self._posted.append(callback))

    def post(self, callback: Callback) -> None:
        """Run `callback` in the loop. Any thread may call this."""
        self._posted.append(callback)
        with suppress(BlockingIOError):
            os.write(self._wake_write, b"\0")

    def in_thread(self, work: Callable[[], Any], done: Callable[[Exception | None], None]) -> None:
        """Run blocking `work` aside, then call `done` in the loop with what it raised, if anything."""
        import threading

        def run() -> None:
            failure = None
            try:
                work()
            except Exception as error:
                failure = error
            self.post(lambda: done(failure))

        threading.Thread(target=run, daemon=True).start()

    def compute_in_thread(self, work: Callable[[], T], done: Callable[[T | None], None]) -> None:
        """As `in_thread`, but call `done` with what `work` returned, or with None if it raised."""
        results: list[T] = []
        self.in_thread(lambda: results.append(work()), lambda error: done(None if error else results[0]))

    def stop(self) -> None:
        self._stopped = True

    def run(self) -> None:
        self._stopped = False
        while not self._stopped:
            wait_s = self._timers[0][0] - self.monotonic() if self._timers else _LONGEST_WAIT_S
            ready = self._select(0 if self._posted else min(max(wait_s, 0), _LONGEST_WAIT_S))
            # Signals go first: a SIGTERM explains what the descriptors are about to say.
            self.run_posted()
            for key, events in ready:
                for side, event in enumerate((selectors.EVENT_READ, selectors.EVENT_WRITE)):
                    # Looked up each time, because an earlier callback may have closed the descriptor.
                    callback = self._watched.get(key.fd, (None, None))[side]
                    if callback and events & event:
                        callback()
            now = self.monotonic()
            while self._timers and self._timers[0][0] <= now:
                callback = heapq.heappop(self._timers)[2].callback
                if callback:
                    callback()

    def run_posted(self) -> None:
        while self._posted:
            self._posted.popleft()()

    def _select(self, timeout_s: float) -> list[tuple[selectors.SelectorKey, int]]:
        return self._selector.select(timeout_s)

    def _clear_wake(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._wake_read, 4096)
