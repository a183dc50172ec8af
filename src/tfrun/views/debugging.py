"""Lending the terminal to tasks that stop at a breakpoint, one at a time, while a local job is followed."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from tfrun.backends.local.breakpoints import CONTINUE, QUIT, STOP, Debugger, Message, connect_to_waiting
from tfrun.core.log import Entry
from tfrun.runtime.debug import suppress
from tfrun.views.console import BOLD, Console, plain

_POLL_S = 0.2
# A step that takes longer may be waiting for a task at another breakpoint, which then gets its turn.
_TURN_KEPT_S = 3.0
# Lines travel through the log, and so come a little later than the prompt that follows them.
_LOG_DELAY_S = 0.2
_LONGEST_CATCH_UP_S = 2.0


def can_prompt() -> bool:
    on_terminal = all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))
    return on_terminal and threading.current_thread() is threading.main_thread()


class Printer(threading.Thread):
    """Shows the log from a thread, which leaves the main one to readline and Ctrl-C. Hold `lock` to pause it."""

    def __init__(self, entries: Iterable[Entry], show: Callable[[Entry], None]) -> None:
        super().__init__(daemon=True)
        self.lock = threading.Lock()
        self.error: Exception | None = None
        self._entries, self._show = entries, show
        self._shown_at, self._is_wanted = 0.0, True

    def run(self) -> None:
        try:
            for entry in self._entries:
                with self.lock:
                    if not self._is_wanted:
                        return
                    self._show(entry)
                self._shown_at = time.monotonic()
        except Exception as error:
            self.error = error

    def catch_up(self) -> None:
        deadline = time.monotonic() + _LONGEST_CATCH_UP_S
        time.sleep(_LOG_DELAY_S)
        while self._shown_at + _LOG_DELAY_S / 2 > time.monotonic() < deadline:
            time.sleep(_LOG_DELAY_S / 4)

    def stop(self) -> None:
        self._is_wanted = False
        with self.lock:  # Waits for a write that is under way.
            pass


class _TaskGone(Exception):
    pass


class Prompter:
    def __init__(
        self, job: str, console: Console, printer: Printer, clear_bars: Callable[[], None], cancel: Callable[[], None]
    ) -> None:
        self._job, self._console, self._printer = job, console, printer
        self._clear_bars, self._cancel = clear_bars, cancel
        self._connected: dict[int, Debugger] = {}
        # The prompts that wait for an answer, oldest first.
        self._asking: dict[Debugger, Message] = {}
        self._current: Debugger | None = None
        self._answered_at = 0.0
        self._may_interrupt = self._has_quit = False

    def run(self) -> None:
        """Block until the log has ended. Raises whatever reading or showing it raised."""
        usual = signal.getsignal(signal.SIGINT)

        def interrupted(number: int, frame: FrameType | None) -> None:
            if self._current and self._may_interrupt:
                self._may_interrupt = False
                with suppress(ProcessLookupError):
                    os.kill(self._current.pid, signal.SIGINT)
            elif callable(usual):
                usual(number, frame)

        self._printer.start()
        try:
            with _handling(signal.SIGINT, interrupted):
                while self._printer.is_alive():
                    self._listen()
                    self._take_turn()
        finally:
            self._printer.stop()
            self._disconnect_all()
        if self._printer.error:
            raise self._printer.error

    def _listen(self) -> None:
        if _is_in_foreground():
            self._connected.update((each.pid, each) for each in connect_to_waiting(self._job, self._connected))
        else:
            self._disconnect_all()
        if not self._connected:
            self._printer.join(_POLL_S)
            return
        wait_s = 0 if self._next() else _POLL_S
        for debugger in select.select(list(self._connected.values()), [], [], wait_s)[0]:
            for message in debugger.receive():
                if message.event not in (CONTINUE, QUIT):
                    self._asking[debugger] = message
                    continue
                if message.event == QUIT and not self._has_quit:
                    self._has_quit = True
                    self._cancel()
                if message.text.strip():
                    with self._printer.lock:
                        self._console.say(message.text.rstrip("\n"))
                self._disconnect(debugger)

    def _next(self) -> Debugger | None:
        if self._current in self._asking:
            return self._current
        if self._current and time.monotonic() < self._answered_at + _TURN_KEPT_S:
            return None
        return next(iter(self._asking), None)

    def _take_turn(self) -> None:
        debugger = self._next()
        if debugger is None:
            return
        message = self._asking.pop(debugger)
        if self._has_quit:
            debugger.send("")
            return
        if message.event == STOP:
            self._printer.catch_up()
        with self._printer.lock:
            self._clear_bars()
            if debugger is not self._current:
                self._console.say(f"{debugger.task} is at a breakpoint. `c` continues it, and `q` stops the job.", BOLD)
            self._current = debugger
            text, newline, prompt = plain(message.text).rpartition("\n")
            self._console.write(self._console.err, text + newline)
            try:
                debugger.send(self._read_line(debugger, prompt))
            except _TaskGone:
                self._console.say(f"\n{debugger.task} has left the debugger.")
                self._disconnect(debugger)
            except OSError:  # The terminal was closed, which is not the user's Ctrl-D.
                self._disconnect_all()
        self._answered_at, self._may_interrupt = time.monotonic(), True

    def _read_line(self, debugger: Debugger, prompt: str) -> str:
        with suppress(ImportError):
            import readline  # noqa: F401 - `input` then edits lines and keeps their history

        def check(*_: object) -> None:
            if debugger.has_news():
                raise _TaskGone

        while True:
            try:
                with _handling(signal.SIGINT, signal.default_int_handler), _every_poll(check):
                    if sys.stdout.isatty():
                        return input(prompt) + "\n"
                    self._console.write(self._console.err, prompt)
                    return input() + "\n"
            except KeyboardInterrupt:
                self._console.say("\n--KeyboardInterrupt--")
            except EOFError:
                os.tcgetpgrp(sys.stdin.fileno())  # Raises if the terminal was closed.
                self._console.say("")
                return ""

    def _disconnect(self, debugger: Debugger) -> None:
        debugger.close()
        self._connected.pop(debugger.pid, None)
        self._asking.pop(debugger, None)
        if debugger is self._current:
            self._current = None

    def _disconnect_all(self) -> None:
        for debugger in list(self._connected.values()):
            self._disconnect(debugger)


def _is_in_foreground() -> bool:
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return False


@contextlib.contextmanager
def _handling(number: int, handler: Callable[..., Any]) -> Iterator[None]:
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


@contextlib.contextmanager
def _every_poll(check: Callable[..., None]) -> Iterator[None]:
    """Call `check` at intervals from SIGALRM, since only a signal's handler can break into `input`."""
    with _handling(signal.SIGALRM, check):
        before = signal.setitimer(signal.ITIMER_REAL, _POLL_S, _POLL_S)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, *before)
