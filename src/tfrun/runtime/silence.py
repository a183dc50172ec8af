"""When the supervisor gives up an agent that it no longer hears."""

from __future__ import annotations

import time
from typing import Callable, Mapping

from tfrun.core.world import SILENT
from tfrun.runtime.platform import Platform
from tfrun.runtime.roster import Seat

# An agent that lives has dialled a supervisor that is back within this.
_RETURN_S = 5.0


class SilenceWatch:
    def __init__(
        self, seats: Mapping[str, Seat], platform: Platform, lost_after_s: float, gone: Callable[[str, str], None]
    ) -> None:
        self.silent: set[str] = set()
        self._seats, self._platform, self._lost_after_s, self._gone = seats, platform, lost_after_s, gone
        self._looked_at = self._listening_since = time.monotonic()

    def look(self) -> bool:
        """Call it with each heartbeat. Returns whether any agent has fallen silent, or stopped being so."""
        now, before = time.monotonic(), self.silent
        if now - self._looked_at > _RETURN_S:
            # The supervisor itself was stopped or starved. Its agents may be well, and their machines worth keeping.
            self._listening_since = now
        self._looked_at = now
        self.silent = {task for task, seat in self._seats.items() if seat.presence == SILENT}
        for task in self.silent:
            if self._seats[task].quiet_s > self._lost_after_s and now - self._listening_since > _RETURN_S:
                self._platform.remove(task)
                self._gone(task, "its agent stopped answering")
            else:
                self._platform.check(task)
        return self.silent != before
