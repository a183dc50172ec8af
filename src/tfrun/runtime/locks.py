"""Taking a file lock without waiting for it."""

from __future__ import annotations

import fcntl
import os


def take_lock(path: str) -> int | None:
    """Return a descriptor that holds the lock until every copy of it is closed, or None if it is held."""
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        return None
    return fd
