"""What `tfrun doctor` finds out about a backend."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    name: str
    found: str
    # What to do about it. Empty when all is well.
    fix: str = ""

    @property
    def ok(self) -> bool:
        return not self.fix
