"""What a mirror knows of its store, and the writes that a replaced writer must not make."""

from __future__ import annotations

import json
import os
import threading
import time
from typing import Collection, NamedTuple

from tfrun.runtime.debug import suppress
from tfrun.runtime.files import replacing, stamp
from tfrun.runtime.storage.fence import Fence
from tfrun.runtime.storage.snapshots import Content
from tfrun.runtime.storage.store import ABSENT, Conflict, FileInfo, Store

# In place of a stamp: the stored file has no counterpart in the folder.
STORE_ONLY = ""
# In place of a stamp: the folder's file has yet to be stored.
UNSENT = "unsent"
# In place of a stamp: what the folder holds under this name is left from a pull that has not finished.
DOWNLOADING = "downloading"
# In place of a version: the store has the file, from another task.
OTHER_TASKS_VERSION = "?"

_NO_VERSIONS = (ABSENT, OTHER_TASKS_VERSION)
_FORMAT = 1
_FENCE_CHECK_S = 1.0


class Entry(NamedTuple):
    """How a file stood in the folder and in the store when the two were last equal."""

    stamp: str
    version: str
    # Whether it came from the store, rather than from this task.
    pulled: bool = False
    size: int = 0
    crc: int | None = None

    @property
    def is_lost(self) -> bool:
        """Whether this is a copy of another task's file, from a store that has since been replaced."""
        return self.pulled and self.version == ABSENT and self.stamp != DOWNLOADING


NO_ENTRY = Entry(UNSENT, ABSENT)


class KnownStore:
    """A store with an entry for each file. Every put names the version that it replaces, so a late one is refused."""

    def __init__(self, store: Store, state_path: str, fence: Fence) -> None:
        self.store, self._state_path, self._fence = store, state_path, fence
        self.task, self.store_id, self.leads = fence.task, "", False
        self.entries: dict[str, Entry] = {}
        # What this task has stored since the last pull.
        self.sent: set[str] = set()
        self._listing: dict[str, FileInfo] = {}
        self._listed_at = self._checked_at = float("-inf")
        self._listing_lock, self._saving_lock, self._fence_lock = threading.Lock(), threading.Lock(), threading.Lock()
        with suppress(OSError, ValueError), open(state_path) as file:
            state = json.load(file)
            self.store_id, self.leads = state["store_id"], state["leads"]
            self.entries = {name: Entry(*entry) for name, entry in state["files"].items()}

    def save(self) -> None:
        """Write the entries to the state file. Losing them only costs uploads, so a full disk is no error."""
        with self._saving_lock, suppress(OSError), replacing(self._state_path) as file:
            state = {"format": _FORMAT, "store_id": self.store_id, "leads": self.leads, "files": self.entries.copy()}
            file.write(json.dumps(state).encode())

    def entry(self, name: str) -> Entry:
        return self.entries.get(name, NO_ENTRY)

    def holds(self, name: str) -> bool:
        return self.entry(name).version != ABSENT

    def is_mirrored(self, name: str) -> bool:
        """Whether the store holds it as one of the folder's files, unlike a mark or a withheld file."""
        return self.holds(name) and self.entry(name).stamp != STORE_ONLY

    def is_due(self, entry: Entry, found: os.stat_result) -> bool:
        return entry.stamp not in (DOWNLOADING, stamp(found)) or (self.leads and entry.is_lost)

    def check_fence(self) -> None:
        """Raises Replaced."""
        began = time.monotonic()
        self._fence.check()
        self._checked_at = began

    def expire_fence_check(self) -> None:
        """Make the next put look at the fence, however lately another did."""
        self._checked_at = float("-inf")

    def put(self, name: str, content: Content, stamped: str | None = None) -> None:
        """Store a file, also over another task's. Its entry gets the stamp `stamped`, or else the file's own."""
        began, before = time.monotonic(), self.entry(name)
        self._check_fence_if_due()
        # Recorded first: a put can succeed with its reply lost, and a later delete must still reach that file.
        self.entries[name] = before._replace(stamp=UNSENT if stamped is None else stamped, pulled=False)
        entry = Entry(stamp(content.found) if stamped is None else stamped, OTHER_TASKS_VERSION)
        version, is_current = before.version, False
        while True:
            reader = content.reader(self._check_fence_if_due)
            try:
                version = self.store.put(name, reader, expect=version)
                entry = entry._replace(version=version, size=reader.size, crc=reader.crc)
                self.sent.add(name)
                break
            except Conflict:
                if is_current:
                    # Another task stored it during this very upload, so counts as the later writer.
                    self.check_fence()
                    break
                version, is_current = self._other_version(name, version, began)
        self.entries[name] = entry

    def put_if_absent(self, name: str, content: Content) -> bool:
        try:
            version = self.store.put(name, content.reader(self._check_fence_if_due), expect=ABSENT)
        except Conflict:
            return False
        self.entries[name] = self.entry(name)._replace(version=version)
        return True

    def remove(self, names: Collection[str]) -> None:
        if names:
            self.check_fence()
            self.store.remove(self._not_rewritten(names))
            for name in names:
                self.entries.pop(name, None)

    def audit(self) -> None:
        """Mark for upload the files that this task stored and the store now lacks.

        Removals are not conditional, so a replaced writer's late one can delete a newer file.
        """
        entries = {name: self.entry(name) for name in self.sent.copy()}
        for name in set(entries).difference(self.store.list() if entries else ()):
            if self.entries.get(name) is entries[name] and entries[name].stamp != STORE_ONLY:
                self.entries[name] = NO_ENTRY

    def start_over(self, store_id: str, leads: bool) -> None:
        """Take the store to be empty."""
        pulled = {name: entry for name, entry in self.entries.items() if entry.pulled and entry.stamp != STORE_ONLY}
        self.entries = {name: entry._replace(version=ABSENT) for name, entry in pulled.items()}
        self.store_id, self.leads = store_id, leads
        self._listing, self._listed_at = {}, float("-inf")
        self.sent.clear()
        self.save()

    def _not_rewritten(self, names: Collection[str]) -> list[str]:
        """Deleting an old copy of another task's file must not take what that task has stored since."""
        entries = {name: self.entry(name) for name in names}
        copies = {name for name in names if entries[name].pulled and entries[name].version not in _NO_VERSIONS}
        stored = self.store.list() if copies else {}
        rewritten = {name for name in copies & stored.keys() if stored[name].version != entries[name].version}
        return [name for name in names if name not in rewritten]

    def _other_version(self, name: str, refused: str, since: float) -> tuple[str, bool]:
        """The version to expect next, and whether it was seen after `since`. One listing serves many conflicts."""
        with self._listing_lock:
            found = self._listing.get(name)
            if self._listed_at < since and (not found or found.version == refused):
                began, listing = time.monotonic(), self.store.list()
                # After the listing, so that no version in it can be a replacement's.
                self.check_fence()
                self._listing, self._listed_at, found = listing, began, listing.get(name)
            return found.version if found else ABSENT, self._listed_at >= since

    def _check_fence_if_due(self) -> None:
        with self._fence_lock:
            if time.monotonic() - self._checked_at >= _FENCE_CHECK_S:
                self.check_fence()
