"""Asking a supervisor that may not have started yet, since the first host's `--setup` comes before it."""

from __future__ import annotations

from tfrun.backends.remote.host import layout
from tfrun.runtime.debug import suppress
from tfrun.runtime.net import wire
from tfrun.runtime.net.encryption import Credentials


def ask_supervisor(job: layout.RemoteDocument, address: tuple[str, int], request: wire.Message) -> bool:
    """Block until it answers, for up to `--start-timeout`. Return False if it has gone."""
    with suppress(OSError, wire.WireError):
        try:
            with wire.dial(address, Credentials.of(job), job["spec"]["policy"]["start_timeout_s"] or 1800) as call:
                call.ask(request)
        except ConnectionRefusedError:
            return False
    return True
