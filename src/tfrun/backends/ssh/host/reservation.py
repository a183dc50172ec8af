"""The entry point of a process that keeps other jobs off a hold's GPUs, for as long as the hold lasts."""

from __future__ import annotations

import os
import time

from tfrun.backends.remote.host import capacity
from tfrun.runtime import holding
from tfrun.runtime.debug import suppress

_POLL_S = 0.5


def main(hold_file: str, key: str, *gpus: str) -> int:
    reserved = []
    for gpu in gpus:
        # An earlier job of the hold may have reserved it.
        with suppress(OSError):
            reserved += capacity.reserve(gpu, key)
    # Forked, so that it does not end with the daemon's descendants.
    if reserved and os.fork() == 0:
        os.chdir("/")
        while holding.left_s(hold_file):
            time.sleep(_POLL_S)
    return 0
