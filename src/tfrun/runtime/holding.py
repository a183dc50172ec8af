"""A hold: what stays on a machine after a job, for the project's next one.

It lasts while its file exists, until `seconds` after that was last touched. Whatever uses the hold touches it.
"""

from __future__ import annotations

import json
import os
import time
from typing import NamedTuple, TypedDict

from tfrun.runtime.debug import suppress

HOLDS_DIR, HOLD_FILE = "holds", "hold.json"
# In the work folder of a held pod or container.
HELD_DIR = "held"
TOUCH_EVERY_S = 2.0


class Terms(TypedDict):
    """What a job's document says of its hold."""

    # Equal for jobs of one project and shape.
    key: str
    seconds: float


class Access(TypedDict):
    """What the document of a job on held pods or containers says of them."""

    id: str
    # Credentials for the hold's own connections, which outlive any one job.
    secret: str
    certificate: str | None
    # IPs of held pods, which a new supervisor connects to so that they learn its address. Empty on YARN.
    ips: list[str]


class Hold(NamedTuple):
    file: str
    # For fork servers and caches, on this machine's own disk.
    folder: str
    key: str

    def touch(self) -> None:
        with suppress(OSError):
            os.utime(self.file)


def left_s(path: str) -> float | None:
    """The seconds left of the hold whose file is at `path`, or None once it has ended."""
    with suppress(OSError, ValueError, KeyError), open(path) as file:
        found = os.fstat(file.fileno()).st_mtime + json.load(file)["seconds"] - time.time()
        return found if found > 0 else None
    return None
