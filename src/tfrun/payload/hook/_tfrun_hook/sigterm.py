"""Tells the agent that a script has started, and that its SIGTERM handler is being run.

No handler is installed here. The script's own is wrapped, and `signal.signal` and `signal.getsignal` give it back
unwrapped, so the script sees what it would without tfrun.
"""

import _signal  # type: ignore[import-not-found]
import os
import sys

from .reports import send_event

_FRAMEWORKS = ("tensorflow", "keras", "torch", "jax")
# The signals that the script's handler has been given.
handled: "list[int]" = []


def install(path: str, rank: "int | None") -> None:
    set_handler, get_handler, pid = _signal.signal, _signal.getsignal, os.getpid()

    class Reporting:
        def __init__(self, handler: object) -> None:
            self.handler = handler

        def __call__(self, number: int, frame: object) -> None:
            # A forked data loader inherits the handler, and is often ended with SIGTERM.
            if os.getpid() == pid:
                handled.append(number)
                send_event(path, "sigterm", trains=any(name in sys.modules for name in _FRAMEWORKS))
            self.handler(number, frame)  # type: ignore[operator]

    def unwrapped(handler: object) -> object:
        return handler.handler if isinstance(handler, Reporting) else handler

    def signal(number: int, handler: object) -> object:
        wraps = number == _signal.SIGTERM and callable(handler)
        return unwrapped(set_handler(number, Reporting(handler) if wraps else handler))

    def getsignal(number: int) -> object:
        return unwrapped(get_handler(number))

    signal.__doc__, getsignal.__doc__ = set_handler.__doc__, get_handler.__doc__
    # The `signal` module looks these up at each call.
    _signal.signal, _signal.getsignal = signal, getsignal
    ranked = {} if rank is None else {"rank": rank}
    # A shell starts `command &` with SIGINT ignored.
    send_event(path, "started", background=get_handler(_signal.SIGINT) == _signal.SIG_IGN, **ranked)
