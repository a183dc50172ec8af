"""Files that one save overwrites, such as `last/model.pt` and `last/optimizer.pt`, and that only make sense together.

Nothing says which those are. They are taken to be the stored weights of one folder that change, those that were last
written at about the same time as these, and small files such as `state.json` beside them.
"""

from __future__ import annotations

import os
import posixpath
import re
import time
from collections import Counter
from typing import Callable, Collection, Mapping

from tfrun.runtime.debug import suppress
from tfrun.runtime.files import stamp
from tfrun.runtime.storage.checkpoint_folders import is_shard
from tfrun.runtime.storage.checkpoints import is_pointer
from tfrun.runtime.storage.file_groups import Group, groups_of, is_log, is_weights, series_of
from tfrun.runtime.storage.known_store import STORE_ONLY, KnownStore
from tfrun.runtime.storage.snapshots import Changing, Snapshot, Snapshots

# Files that were written this close to each other are expected to change together again.
_SAME_SAVE_S = 60.0
# How long the rest of a save is waited for: this, plus twice what the last save took, up to the most.
LEAST_WAIT_S, MOST_WAIT_S = 2.0, 15.0
# A file that keeps the others from being stored for this long is no part of their save.
LONGEST_SAVE_S = 120.0
# A small file that is written later than this after the weights is on a schedule of its own.
_STATE_DELAY_S = 2.0
_RESTLESS_S = 0.1
_MOST_FILES = 64
_STATE = re.compile(r"[^.]+|.*\.(json|ya?ml|txt)")
_LARGEST_STATE_BYTES, _LARGEST_TEXT_STATE_BYTES = 2**18, 256

Listing = Mapping[str, os.stat_result]
IsOpen = Callable[[str, os.stat_result], bool]


def place_of(name: str) -> tuple[str, bool]:
    """What the files of one save have in common. `best.pt` is saved beside `last.pt`, and stands alone."""
    folder, base = posixpath.split(name)
    return folder, "best" in base.lower()


def cut_short_notice(names: Collection[str]) -> str:
    return (
        f"The last save of {', '.join(sorted(names))} was cut short, so the outputs keep the one before. "
        "What was whole of it has .tfrun-incomplete added to its name."
    )


class Overwrites:
    """The passes of a mirror share one."""

    def __init__(self, known: KnownStore, snapshots: Snapshots) -> None:
        self._known, self._snapshots = known, snapshots
        # Since when a save has been tried in vain, and since when only for a pause that does not come.
        self._tried_since: dict[tuple[str, bool], float] = {}
        self._awaited_since: dict[tuple[str, bool], float] = {}
        # Files that are never joined, and files that were waited for in vain and have not changed since.
        self._apart: set[str] = set()
        self._not_expected: set[str] = set()

    def groups(self, changed: Collection[str], here: Listing, is_open: IsOpen = lambda *_: False) -> list[Group]:
        """As `Snapshots.groups`, with the files of each save joined."""
        groups = self._snapshots.groups(changed, here)
        places: dict[tuple[str, bool], list[str]] = {
            place_of(name): [] for name in changed if is_weights(name) and self._known.holds(name)
        }
        self._not_expected.difference_update(changed)
        for key, group in groups_of({*here, *self._known.entries.copy()} if places else ()).items():
            if place_of(key) in places and group.names == (key,) and not is_pointer(key):
                places[place_of(key)].append(key)
        joined = [
            Group(min(filter(is_weights, save)), tuple(sorted(save)), overwrites=True)
            for names in places.values()
            for save in self._split_at_torn(self._members(names, changed, here, is_open), changed, here, is_open)
            if len(save) > 1 and any(is_weights(name) and name in changed for name in save)
        ]
        taken = {name for group in joined for name in group.names}
        return [*joined, *(group for group in groups if group.key not in taken)]

    def is_mid_save(self, snapshot: Snapshot, is_last_try: bool) -> bool:
        """Whether more of the save may be to come. If so on the last try of a pass, the wait for that begins."""
        weights = list(filter(is_weights, snapshot.group.names))
        stored = [at for at in map(self._stored_at, weights) if at is not None] or [0.0]
        longest_s = min(LEAST_WAIT_S + 2 * (max(stored) - min(stored)), MOST_WAIT_S)
        times = [snapshot.contents[name].found.st_mtime if name in snapshot.contents else 0.0 for name in weights]
        # Within a save the files lie a whole interval apart, and the next write comes sooner than that.
        if time.time() - max(times) >= min(max(times) - min(times), longest_s):
            return False
        place, now = place_of(snapshot.group.key), time.monotonic()
        since = self._awaited_since.setdefault(place, now) if is_last_try else self._awaited_since.get(place, now)
        return now - since < longest_s

    def note_failed_try(self, group: Group) -> None:
        self._tried_since.setdefault(place_of(group.key), time.monotonic())

    def note_taken(self, group: Group, due: Collection[str]) -> None:
        self._not_expected.update(name for name in group.names if is_weights(name) and name not in due)
        self._tried_since.pop(place_of(group.key), None)
        self._awaited_since.pop(place_of(group.key), None)

    def _members(self, beside: list[str], changed: Collection[str], here: Listing, is_open: IsOpen) -> list[str]:
        """The files of the save that is being made among those `beside` each other."""
        self._set_busy_files_apart(beside, here, is_open)
        names = list(filter(self._may_join, beside))
        weights = [name for name in names if is_weights(name) and name in changed]
        if not 0 < len(weights) <= _MOST_FILES:
            return []
        latest = max(here[name].st_mtime for name in weights) + _STATE_DELAY_S
        stored = [at for at in map(self._stored_at, weights) if at is not None]
        in_series = Counter(map(series_of, beside))

        def is_state(name: str) -> bool:
            found = here.get(name)
            return found is not None and _is_state(name, found) and found.st_mtime < latest and not is_open(name, found)

        def is_expected(name: str) -> bool:
            """Also for weights that are gone, as a save may begin by removing them. Not for `epoch3.pt` of many."""
            own = self._stored_at(name)
            if own is None or name in self._not_expected or (in_series[series_of(name)] > 1 and not is_shard(name)):
                return False
            return any(abs(own - at) < _SAME_SAVE_S for at in stored)

        fitting = [name for name in names if is_weights(name) or is_state(name)]
        due = [name for name in fitting if name in changed]
        expected = [name for name in fitting if name not in changed and is_expected(name)]
        return next(save for save in (due + expected, due, weights) if len(save) <= _MOST_FILES)

    def _may_join(self, name: str) -> bool:
        return name not in self._apart and self._known.holds(name) and self._known.entry(name).stamp != STORE_ONLY

    def _set_busy_files_apart(self, beside: list[str], here: Listing, is_open: IsOpen) -> None:
        now = time.monotonic()
        if beside and now - self._tried_since.get(place_of(beside[0]), now) > LONGEST_SAVE_S:
            self._apart.update(name for name in beside if name in here and _is_busy(name, here[name], is_open))

    def _split_at_torn(
        self, names: list[str], changed: Collection[str], here: Listing, is_open: IsOpen
    ) -> list[list[str]]:
        """What the task wrote after it had left a file torn is another save, which that file must not hold up."""
        written = sorted((name for name in names if name in changed), key=lambda name: -here[name].st_mtime_ns)
        for name in written:
            later = [each for each in written if here[each].st_mtime_ns > here[name].st_mtime_ns]
            if later and is_weights(name) and not is_open(name, here[name]) and self._is_torn(name, here[name]):
                return [[each for each in names if each not in later], later]
        return [names]

    def _is_torn(self, name: str, listed: os.stat_result) -> bool:
        with suppress(Changing, OSError), self._snapshots.take(Group(name, (name,))) as snapshot:
            return snapshot.is_torn and stamp(snapshot.contents[name].found) == stamp(listed)
        return False

    def _stored_at(self, name: str) -> float | None:
        """When the task wrote the version that the store has."""
        nanoseconds = self._known.entry(name).stamp.partition(":")[2]
        return int(nanoseconds) / 1e9 if nanoseconds else None


def _is_state(name: str, found: os.stat_result) -> bool:
    """Such as `state.json` or `step.txt`, and not a log."""
    base = posixpath.basename(name)
    limit = _LARGEST_TEXT_STATE_BYTES if is_log(name) else _LARGEST_STATE_BYTES
    return _STATE.fullmatch(base) is not None and found.st_size <= limit


def _is_busy(name: str, found: os.stat_result, is_open: IsOpen) -> bool:
    return is_open(name, found) or time.time() - found.st_mtime < _RESTLESS_S
