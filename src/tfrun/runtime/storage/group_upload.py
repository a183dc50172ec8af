"""Storing one snapshot, in an order that leaves a checkpoint that loads in the store after every step."""

from __future__ import annotations

import io
import posixpath

from tfrun.runtime.files import stamp
from tfrun.runtime.storage import integrity, tensor_bundle
from tfrun.runtime.storage.checkpoint_folders import INCOMPLETE_SUFFIX
from tfrun.runtime.storage.checkpoints import is_pointer
from tfrun.runtime.storage.file_groups import INDEX, Group, index_of, is_data, series_of
from tfrun.runtime.storage.known_store import OTHER_TASKS_VERSION, STORE_ONLY, UNSENT, KnownStore
from tfrun.runtime.storage.snapshots import Content, Snapshot
from tfrun.runtime.storage.staging import Staging
from tfrun.runtime.storage.store import for_each


def store_snapshot(known: KnownStore, staging: Staging, snapshot: Snapshot, due: list[str]) -> bool:
    """Store the files that are `due`. Return False if the group must be stored once more to get its own names.

    A store replaces one file at a time, so a checkpoint that keeps its prefix cannot be replaced in place. But the
    names of the data files contain their number, which the index gives. So the data go to `PREFIX.data-*-of-N+1`,
    and an index that says N+1 switches over to them in one step. The next upload switches back.
    """
    group, contents, index = snapshot.group, snapshot.contents, snapshot.group.index
    staging.finish_broken(due)
    if group.overwrites and len(due) > 1:
        staging.store({name: contents[name] for name in due})
        return True
    if all(known.entry(name).is_lost and known.entry(name).stamp == stamp(contents[name].found) for name in due):
        _restore_lost_copies(known, snapshot, due)
        return True
    count = _conflicting_shard_count(known, snapshot, due)

    def put(name: str) -> None:
        if count and is_data(name):
            known.put(f"{name.rpartition('-')[0]}-{count + 1:05d}", contents[name], STORE_ONLY)
        elif count and name == index:
            switch = tensor_bundle.with_shard_count(contents[name].read_all(), count + 1)
            known.put(name, Content(contents[name].found, io.BytesIO(switch), True), UNSENT)
        else:
            known.put(name, contents[name])

    first = [name for name in due if name not in (index, group.key)]
    for_each(first, put, min(len(first), known.store.parallel))
    for name in due:
        if name in (index, group.key):
            put(name)
    if index and index in due and not count and known.entry(index).version != OTHER_TASKS_VERSION:
        known.remove(spare_data(known, {index}))
    return not count


def store_incomplete(known: KnownStore, snapshot: Snapshot) -> list[str]:
    """Keep a half-written save under other names, but for half-written files that the store has whole. Return them."""
    if snapshot.group.overwrites:
        names = whole_parts(known, snapshot)
    else:
        names = [] if any(map(known.holds, snapshot.group.names)) else list(snapshot.contents)
    for name in names:
        known.put(name + INCOMPLETE_SUFFIX, snapshot.contents[name], STORE_ONLY)
    return names


def whole_parts(known: KnownStore, snapshot: Snapshot) -> list[str]:
    """The files that a save had overwritten when it was cut short."""
    due = due_in(known, snapshot) if snapshot.group.overwrites else []
    return [name for name in due if not integrity.is_torn(name, snapshot.contents[name].file)]


def due_in(known: KnownStore, snapshot: Snapshot) -> list[str]:
    names, index = [name for name in snapshot.group.names if name in snapshot.contents], snapshot.group.index
    due = {name for name in names if known.is_due(known.entry(name), snapshot.contents[name].found)}
    if any(name == index or is_data(name) for name in due):
        # Data that were pulled may be in the store under their other names.
        due.update(name for name in names if name == index or (is_data(name) and known.entry(name).pulled))
    return [name for name in names if name in due]


def spare_data(known: KnownStore, indexes: set[str]) -> list[str]:
    """The data files of these checkpoints that are only in the store."""
    entries = known.entries.copy()
    return [
        name for name in entries if entries[name].stamp == STORE_ONLY and is_data(name) and index_of(name) in indexes
    ]


def leftovers(known: KnownStore, stored: list[Group]) -> list[str]:
    """What an earlier attempt left unfinished in the store, and these groups have made useless."""
    series = {series for group in stored for series in group.all_series}
    pointed = {(posixpath.dirname(group.key), group.series) for group in stored if is_pointer(group.key)}
    found = []
    for name, entry in known.entries.copy().items():
        if entry.stamp != STORE_ONLY or not entry.pulled:
            continue
        index = index_of(name[: -len(INCOMPLETE_SUFFIX)] if name.endswith(INCOMPLETE_SUFFIX) else name)
        if name.endswith(INCOMPLETE_SUFFIX):
            is_useless = series_of(index) in series
        else:
            # Data without an index may be another task's upload, unless this task writes the pointer beside them.
            is_useless = not known.holds(index) and (posixpath.dirname(name), series_of(index)) in pointed
        if is_useless:
            found.append(name)
    return found


def _conflicting_shard_count(known: KnownStore, snapshot: Snapshot, due: list[str]) -> int | None:
    """Return the shard count if this upload would overwrite data files that the stored index reads, else None."""
    index = snapshot.group.index
    if index is None or index not in snapshot.contents or not known.holds(index) or not any(map(is_data, due)):
        return None
    count = tensor_bundle.shard_count(snapshot.contents[index].read_all())
    is_own = count and tensor_bundle.data_name(index[: -len(INDEX)], 0, count) in snapshot.contents
    return count if is_own and count == tensor_bundle.shard_count(known.store.read(index) or b"") else None


def _restore_lost_copies(known: KnownStore, snapshot: Snapshot, due: list[str]) -> None:
    """Upload pulled copies of another task's files to an emptied store. Stop at the first that is already there."""
    for position, name in enumerate(due):
        if not known.put_if_absent(name, snapshot.contents[name]):
            known.entries.update(
                {rest: known.entry(rest)._replace(version=OTHER_TASKS_VERSION) for rest in due[position:]}
            )
            return
