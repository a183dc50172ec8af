"""Files that one save overwrites, such as `last/model.pt` and `last/optimizer.pt`, and that only make sense together.

Nothing says which those are. They are taken to be the stored weights of one folder that change, those that were last
written at about the same time as these, and small files such as `state.json` beside them.
"""

from __future__ import annotations

import math
import os
import posixpath
import re
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Callable, Collection, Mapping

from tfrun.runtime.debug import suppress
from tfrun.runtime.files import read_stamp, stamp
from tfrun.runtime.storage.checkpoint_folders import is_shard
from tfrun.runtime.storage.checkpoints import is_pointer
from tfrun.runtime.storage.file_groups import Group, groups_of, is_log, is_weights, series_of
from tfrun.runtime.storage.known_store import KnownStore
from tfrun.runtime.storage.snapshots import Changing, Snapshot, Snapshots

# Files that were written this close to each other are expected to change together again.
_SAME_SAVE_S = 60.0
# How long the rest of a save is waited for: this, plus twice what the last save took, up to the most.
LEAST_WAIT_S, MOST_WAIT_S = 2.0, 15.0
# A file is no part of a save if it has been unfinished since this long before that began, or for this long at all.
HEAD_START_S, LONGEST_SAVE_S = 10.0, 300.0
# What is written later than this after a torn file, or for a small file after the weights, is not of their save.
_AFTER_TORN_S, _AFTER_WEIGHTS_S = 0.25, 2.0
_RESTLESS_S = 0.1
# More than these are a data set.
_MOST_FILES, _MOST_SAVES = 64, 16
_OTHER_COPY = re.compile(r"best|final|prev|backup")
_STATE = re.compile(r"[^.]+|.*\.(json|ya?ml|txt)")
_LARGEST_STATE_BYTES, _LARGEST_TEXT_STATE_BYTES = 2**18, 256

Listing = Mapping[str, os.stat_result]
IsOpen = Callable[[str, os.stat_result], bool]


def place_of(name: str) -> tuple[str, ...]:
    """What the files of one save have in common. `best.pt` is saved beside `last.pt`, and stands alone."""
    folder, base = posixpath.split(name)
    return (folder, *_OTHER_COPY.findall(base.lower()))


def cut_short_notice(names: Collection[str]) -> str:
    return (
        f"The last save of {', '.join(sorted(names))} was cut short, so the outputs keep the one before. "
        "What was whole of it has .tfrun-incomplete added to its name."
    )


@dataclass
class _History:
    """What has been seen of one file since it was last taken. The times are monotonic, and `inf` is "not yet"."""

    unfinished_since: float = math.inf
    # Since when it has waited for the rest of its save, and since when it has been tried in vain.
    awaited_since: float = math.inf
    tried_since: float = math.inf
    # When its present version was first seen, and that version's stamp once it was finished.
    seen_at: float = math.inf
    finished_stamp: str = ""
    # Whether it changed with the others in the last save that it was joined to.
    took_part: bool | None = None


class Overwrites:
    """The passes of a mirror share one."""

    def __init__(self, known: KnownStore, snapshots: Snapshots) -> None:
        self._known, self._snapshots = known, snapshots
        self._files: defaultdict[str, _History] = defaultdict(_History)

    def groups(self, changed: Collection[str], here: Listing, is_open: IsOpen | None = None) -> list[Group]:
        """As `Snapshots.groups`, with the files of each save joined. `is_open` is None once the task has stopped."""
        places: dict[tuple[str, ...], list[str]] = {
            place_of(name): [] for name in changed if is_weights(name) and self._known.is_mirrored(name)
        }
        is_few = 0 < len(places) <= _MOST_SAVES
        for key, group in groups_of({*here, *self._known.entries.copy()} if is_few else ()).items():
            if (place := place_of(key)) in places and group.names == (key,) and not is_pointer(key):
                places[place].append(key)
        saves = []
        for beside in places.values():
            names = self._members(beside, changed, here)
            due = [name for name in names if name in changed]
            if len(names) > 1 and is_open:
                apart = self._apart(due, here, is_open)
                saves.append([name for name in names if name not in apart])
            elif len(names) > 1:
                later = self._after_torn(due, here)
                saves += [[name for name in names if name not in later], later]
        joined = [
            Group(min(filter(is_weights, save)), tuple(sorted(save)), overwrites=True)
            for save in saves
            if len(save) > 1 and any(is_weights(name) and name in changed for name in save)
        ]
        taken = {name for group in joined for name in group.names}
        alone = (group for group in self._snapshots.groups(changed, here) if group.key not in taken)
        return [*joined, *(group for group in alone if not (is_open and self._awaits_weights(group.key)))]

    def is_mid_save(self, snapshot: Snapshot, is_last_try: bool) -> bool:
        """Whether more of the save may be to come. If so on the last try of a pass, the wait for that begins."""
        weights = list(filter(is_weights, snapshot.group.names))
        times = [snapshot.contents[name].found.st_mtime if name in snapshot.contents else 0.0 for name in weights]
        stored = [at for at in map(self._stored_at, weights) if at is not None] or [0.0]
        span_s, usual_s = max(times) - min(times), max(stored) - min(stored)
        is_usual = abs(span_s - usual_s) < usual_s / 4
        longest_s = min(LEAST_WAIT_S + (0 if is_usual else 2 * usual_s), MOST_WAIT_S)
        # Within a save the files lie a whole interval apart, and the next write comes sooner than that.
        if time.time() - max(times) >= min(span_s, longest_s):
            return False
        now = time.monotonic()
        since = min(now, *(self._files[name].awaited_since for name in weights))
        for name in weights if is_last_try else ():
            self._files[name].awaited_since = since
        return now - since < longest_s

    def note_failed_try(self, group: Group) -> None:
        for name in group.names:
            self._files[name].tried_since = min(self._files[name].tried_since, time.monotonic())

    def note_taken(self, group: Group, due: Collection[str]) -> None:
        for name in group.names:
            self._files.pop(name, None)
            if group.overwrites and (len(due) > 1 or name not in due):
                self._files[name].took_part = name in due

    def _members(self, beside: list[str], changed: Collection[str], here: Listing) -> list[str]:
        """The files of the save that is being made, among those `beside` each other."""
        names = list(filter(self._known.is_mirrored, beside))
        weights = [name for name in names if is_weights(name) and name in changed]
        if not 0 < len(weights) <= _MOST_FILES:
            return []
        # Beside other weights, NumPy's files are results.
        is_numpy = all(name.endswith(".npz") for name in weights)
        weights = [name for name in weights if name.endswith(".npz") == is_numpy]
        latest = max(here[name].st_mtime for name in weights) + _AFTER_WEIGHTS_S
        stored = [at for at in map(self._stored_at, weights) if at is not None]
        in_series = Counter(map(series_of, beside))

        def fits(name: str) -> bool:
            if is_weights(name):
                return name.endswith(".npz") == is_numpy
            is_in_time = name not in here or (here[name].st_mtime < latest and _is_state(name, here[name].st_size))
            return is_in_time and _is_state(name, read_stamp(self._known.entry(name).stamp)[0])

        def is_expected(name: str) -> bool:
            """Also for files that are gone, as a save may begin by removing them. Not for `epoch3.pt` of many."""
            own, stands_out = self._stored_at(name), in_series[series_of(name)] == 1 or is_shard(name)
            is_likely = stands_out and own is not None and any(abs(own - at) < _SAME_SAVE_S for at in stored)
            took_part = self._took_part(name)
            return is_likely if took_part is None else took_part

        def is_sound(name: str) -> bool:
            return not self._is_torn(name, here[name]) if name in here else not self._exists(name)

        fitting = list(filter(fits, names))
        due = [name for name in fitting if name in changed]
        expected = [name for name in fitting if name not in changed and is_expected(name)]
        if len(due) + len(expected) <= _MOST_FILES:
            return [*due, *filter(is_sound, expected)]
        return due if len(due) <= _MOST_FILES else weights

    def _apart(self, due: list[str], here: Listing, is_open: IsOpen) -> set[str]:
        """The files that stay unfinished, such as results that are kept open. They must not hold up the others."""
        now, held, finished, is_rewritten = time.monotonic(), set(), [], False
        for name in due:
            found, history = here[name], self._files[name]
            history.seen_at = min(history.seen_at, now)
            if history.finished_stamp not in ("", stamp(found)):
                history.seen_at, is_rewritten = now, is_rewritten or is_weights(name)
            if is_open(name, found) or self._is_torn(name, found):
                held.add(name)
            history.finished_stamp = "" if name in held else stamp(found)
            if name in held or time.time() - found.st_mtime < _RESTLESS_S:
                history.unfinished_since = min(history.unfinished_since, now)
            else:
                history.unfinished_since = math.inf
                finished += [(history.seen_at, found.st_mtime)] if is_weights(name) else []

        def is_apart(name: str) -> bool:
            since = min(self._files[name].unfinished_since, now)
            # One that was merely closed a moment ago is not overtaken by what was written after it.
            overtakers = (
                seen_at for seen_at, written_at in finished if name in held or here[name].st_mtime > written_at
            )
            is_overtaken = any(seen_at - since > HEAD_START_S for seen_at in overtakers)
            is_stream = not is_weights(name) and is_open(name, here[name])
            return is_overtaken or is_stream or now - since > LONGEST_SAVE_S

        # A task that begins each save as it ends the last leaves no moment to take them together.
        tried_at = min(self._files[name].tried_since for name in due)
        return set(due if is_rewritten and now - tried_at > MOST_WAIT_S + HEAD_START_S else filter(is_apart, due))

    def _after_torn(self, due: list[str], here: Listing) -> list[str]:
        """What the task wrote after it had left a file torn is another save."""
        torn_at = max((here[name].st_mtime for name in due if self._is_torn(name, here[name])), default=math.inf)
        return [name for name in due if here[name].st_mtime > torn_at + _AFTER_TORN_S]

    def _awaits_weights(self, name: str) -> bool:
        """Whether this small file has changed with the weights before, and these may yet follow it."""
        if is_weights(name) or not self._took_part(name):
            return False
        now, history = time.monotonic(), self._files[name]
        history.awaited_since = min(history.awaited_since, now)
        return now - history.awaited_since < min(LEAST_WAIT_S, MOST_WAIT_S)

    def _took_part(self, name: str) -> bool | None:
        return self._files[name].took_part if name in self._files else None

    def _exists(self, name: str) -> bool:
        return os.path.lexists(self._snapshots.path(name))

    def _is_torn(self, name: str, listed: os.stat_result) -> bool:
        with suppress(Changing, OSError), self._snapshots.take(Group(name, (name,))) as snapshot:
            return snapshot.is_torn and stamp(snapshot.contents[name].found) == stamp(listed)
        return False

    def _stored_at(self, name: str) -> float | None:
        """When the task wrote the version that the store has."""
        return read_stamp(self._known.entry(name).stamp)[1]


def _is_state(name: str, size: int) -> bool:
    """Such as `state.json` or `step.txt`, and not a log."""
    limit = _LARGEST_TEXT_STATE_BYTES if is_log(name) else _LARGEST_STATE_BYTES
    return _STATE.fullmatch(posixpath.basename(name)) is not None and size <= limit
