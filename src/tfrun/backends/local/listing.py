"""Listing this machine's jobs, with a cache of those that have ended, so that thousands need no reading."""

from __future__ import annotations

import os
import time
from typing import Any

from tfrun.backends import home, recorded
from tfrun.backends.local.job import LocalJob
from tfrun.config.backends import LOCAL
from tfrun.core.errors import TfrunError
from tfrun.core.status import Listed
from tfrun.runtime.debug import suppress
from tfrun.runtime.files import settled_stamp
from tfrun.runtime.record.documents import STATUS_FILE, read_document, write_document

_CACHE_FILE = "listing.json"
# Fewer are read as quickly as a cache is.
_WORTH_CACHING = 50


def listed() -> list[Listed]:
    folder, path = os.path.join(home.home_dir(), home.JOBS), os.path.join(home.home_dir(), _CACHE_FILE)
    now = time.time()
    # Each job's row, after the stamp that its status had.
    known: dict[str, list[Any]] = {}
    with suppress(OSError, TfrunError):
        cache = read_document(path) or {}
        known = cache["jobs"] if cache.get("fields") == list(Listed._fields) else {}
    found, kept = [], {}
    for name in home.job_names():
        stamp, row = settled_stamp(f"{folder}/{name}/{STATUS_FILE}", now), known.get(name)
        if row and row[0] == stamp:
            kept[name] = row
            found.append(Listed._make(row[1:]))
        elif home.holds_local_job(name):
            for status in recorded.statuses(LOCAL, [name], LocalJob):
                found.append(status.listed())
                # One that is only taken to have ended, since its supervisor is gone, is asked about again.
                if stamp and status.ended and _is_recorded_as_ended(name):
                    kept[name] = [stamp, *found[-1]]
    if kept != known and (known or len(kept) >= _WORTH_CACHING):
        with suppress(OSError):
            write_document(path, {"fields": Listed._fields, "jobs": kept})
    return found


def _is_recorded_as_ended(name: str) -> bool:
    with suppress(TfrunError):
        return (LocalJob(name).read(STATUS_FILE) or {}).get("ended_at") is not None
    return False
