"""Taking turns with other jobs whose supervisors are on this machine, as a sweep's trials do."""

from __future__ import annotations

import os

from tfrun.runtime.debug import suppress
from tfrun.runtime.locks import take_lock

_TURN = "turn"


class Queue:
    """A queue of jobs, by file locks. Each locks a file named for its creation time, and the oldest runs first."""

    def __init__(self, folder: str, created_at: float) -> None:
        self._folder, self._own = folder, f"{created_at:020.6f}"
        self._locks = {self._own: self._lock(self._own)}

    def is_my_turn(self) -> bool:
        """Whether no older job is queued and none is running. Once true, the turn is this job's until it leaves."""
        for name in sorted(name for name in os.listdir(self._folder) if name < self._own):
            if (lock := self._lock(name)) is None:
                return False
            with suppress(OSError):
                os.unlink(os.path.join(self._folder, name))
            os.close(lock)
        # An older job's supervisor may be slower to start than this one.
        self._locks[_TURN] = self._lock(_TURN)
        return self._locks[_TURN] is not None

    def leave(self) -> None:
        with suppress(OSError):
            os.unlink(os.path.join(self._folder, self._own))
            if os.listdir(self._folder) == [_TURN] and self._locks.get(_TURN):
                os.unlink(os.path.join(self._folder, _TURN))
            os.rmdir(self._folder)

    def _lock(self, name: str) -> int | None:
        os.makedirs(self._folder, 0o700, exist_ok=True)
        return take_lock(os.path.join(self._folder, name))
