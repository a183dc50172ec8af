"""A keeper: a small parent that starts a process again if it is killed, and holds its sockets and locks meanwhile."""

from __future__ import annotations

import os
import signal
from typing import Callable

from tfrun.runtime.debug import suppress

_MOST_STARTS = 20
# Meant for the script, though a scheduler sends them to every process of a job.
USER_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)


def on_user_signals(action: Callable[[int], object] = lambda number: None) -> None:
    """Outlive them. It takes a handler, since the programs that this process starts would inherit SIG_IGN."""
    for each in USER_SIGNALS:
        signal.signal(each, lambda number, frame: action(number))


def keep(
    work: Callable[[], None],
    after_death: Callable[[], None] = lambda: None,
    on_user_signal: Callable[[int], object] = lambda number: None,
) -> bool:
    """Run `work` in a child until it returns in one, and say whether it did. SIGTERM is passed on to the child."""
    on_user_signals(on_user_signal)
    for number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    for _ in range(_MOST_STARTS):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        child = os.fork()
        if child == 0:
            on_user_signals()
            work()
            os._exit(0)
        _pass_sigterm_to(child)
        if os.waitpid(child, 0)[1] == 0:
            return True
        after_death()
    return False


def _pass_sigterm_to(child: int) -> None:
    def pass_on(*_: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGTERM)

    signal.signal(signal.SIGTERM, pass_on)
