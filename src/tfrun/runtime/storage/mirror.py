"""Keeping a task's output folder and the job's store alike, where tasks share no folder."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from typing import Iterator

from tfrun.runtime.debug import suppress
from tfrun.runtime.storage import group_upload
from tfrun.runtime.storage.checkpoint_folders import INCOMPLETE_SUFFIX
from tfrun.runtime.storage.fence import Fence, Replaced
from tfrun.runtime.storage.file_groups import Group
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.storage.folder_marks import FolderMarks
from tfrun.runtime.storage.known_store import KnownStore
from tfrun.runtime.storage.pulling import Pull
from tfrun.runtime.storage.pushing import Pass, PushState
from tfrun.runtime.storage.snapshots import Changing, Snapshots
from tfrun.runtime.storage.store import Store, StoreError, for_each

# How long `push` waits for a pass before it lets another one start beside it.
PASS_TIMEOUT_S = 5.0
_MOST_PASSES = 16
_TRIES = 8
_AUDIT_INTERVAL_S = 60.0


class Mirror:
    """Copies `folder` to `store`, the job's `outputs` folder, and back.

    `state_path` outlives a restart of the agent, and is in a private folder with room for copies of checkpoints.
    Methods block, are called one at a time, and raise StoreError: Replaced, once `fence` names another writer.
    """

    def __init__(self, folder: str, store: Store, state_path: str, fence: Fence) -> None:
        self._folder = FolderStore(folder)
        self._known = KnownStore(store, os.path.abspath(state_path), fence)
        self._snapshots = Snapshots(self._folder, os.path.dirname(os.path.abspath(state_path)))
        self._push_state = PushState(self._known, self._snapshots)
        self._passes: list[threading.Thread] = []
        self._audited_at = time.monotonic()
        # An audit lists the store, to find what has changed there behind this task's back. One is due at its end.
        self._owes_audit = False

    def use_store(self, store_id: str, leads: bool) -> None:
        """Set the store's id. A new id means an emptied store, so the next push uploads this task's files again.

        Its copies of other tasks' files may be stale. Only the task that `leads` sends those, where they are missing.
        """
        if store_id != self._known.store_id:
            self._finish_passes()
            self._known.start_over(store_id, leads)
            self._push_state = PushState(self._known, self._snapshots)

    def pull(self) -> list[str]:
        """Make the folder hold what the store does, but keep whole files that have yet to be stored.

        Return the checkpoints' folders that were left out as unfinished. The task must not be running.
        """
        self._finish_passes()
        self._known.sent.clear()
        self._push_state.marks = FolderMarks(self._known)
        self._owes_audit = True
        try:
            with self._as_store_errors():
                os.makedirs(self._folder.root, exist_ok=True)
                for _ in range(_TRIES):
                    pull = Pull(self._known, self._folder, self._snapshots)
                    if pull.run():
                        return pull.unfinished
                raise StoreError(f"files keep vanishing from {self._known.store.url} while they are read")
        finally:
            self._known.save()

    def push(self, running: bool) -> bool:
        """Store what has changed, and remove what is gone. Return whether no upload is still under way.

        While the task is `running`, a slow upload goes on after this returns, and a later push reports its error.
        Otherwise, everything that is whole has been stored when this returns.
        """
        if (self._owes_audit and not running) or time.monotonic() - self._audited_at > _AUDIT_INTERVAL_S:
            with suppress(StoreError):
                self._known.audit()
                self._audited_at = time.monotonic()
        self._owes_audit = running
        if running:
            self._start_pass(running=True)
            self._wait(PASS_TIMEOUT_S)
        else:
            self._push_all()
        is_idle = self._wait(0)
        self._report(self._push_state.take_errors())
        return is_idle

    def take_notices(self) -> list[str]:
        notices = self._push_state.notices
        return [notices.pop(0) for _ in range(len(notices))]

    def rescue(self, other: Store) -> list[str]:
        """Put every whole file that the store lacks, or has stale, into `other`, and return their names.

        The task must not be running.
        """
        self._finish_passes()
        try:
            self._known.check_fence()
        except Replaced:
            raise
        except StoreError:
            pass  # The fence is in the store that is failing.
        errors: dict[str, StoreError] = {}
        rescued: list[str] = []

        def send(group: Group) -> None:
            try:
                with self._as_store_errors(), self._snapshots.take(group) as snapshot:
                    kept, suffix = group_upload.due_in(self._known, snapshot), ""
                    if snapshot.is_torn:
                        kept, suffix = group_upload.whole_parts(self._known, snapshot), INCOMPLETE_SUFFIX
                    for name in kept:
                        other.put(name + suffix, snapshot.contents[name].reader())
                        rescued.append(name + suffix)
            except StoreError as error:
                errors[group.key] = error

        with self._as_store_errors():
            here = self._snapshots.listing()
            due = {name for name, found in here.items() if self._known.is_due(self._known.entry(name), found)}
            for_each(self._push_state.overwrites.groups(due, here), send, other.parallel)
        self._report(errors)
        return sorted(rescued)

    def _push_all(self) -> None:
        """Start passes until one that ran alone has left no work. They overlap, so a slow file holds up no other."""
        self._push_state.take_errors()  # What failed in the background is tried again.
        for _ in range(_TRIES):
            is_alone, first = self._wait(0), self._start_pass(running=False)
            while not self._wait(PASS_TIMEOUT_S):
                is_alone = False
                self._start_pass(running=False)
            if self._push_state.is_down or (is_alone and first and not first.left_work):
                return
        raise StoreError(f"a process keeps changing files in {self._folder.root} after the task has stopped")

    def _start_pass(self, running: bool) -> Pass | None:
        if self._push_state.is_down or len(self._passes) >= _MOST_PASSES:
            return None
        work = Pass(self._push_state, running)
        self._passes.append(threading.Thread(target=work.run, daemon=True))
        self._passes[-1].start()
        return work

    def _wait(self, timeout_s: float) -> bool:
        """Return whether every pass has ended."""
        deadline = time.monotonic() + timeout_s
        for thread in self._passes:
            thread.join(max(0.0, deadline - time.monotonic()))
        self._passes = [thread for thread in self._passes if thread.is_alive()]
        return not self._passes

    def _finish_passes(self) -> None:
        while not self._wait(PASS_TIMEOUT_S):
            pass

    def _report(self, errors: dict[str, StoreError]) -> None:
        # An error under no file's name is of the whole store, and so explains the others.
        if "" in errors:
            raise errors[""]
        if errors:
            name, error = min(errors.items(), key=lambda item: (item[1].permanent, item[0]))
            others = f" and {len(errors) - 1} more" if len(errors) > 1 else ""
            raise StoreError(f"{name}{others} could not be stored: {error}", error.permanent) from error

    @contextlib.contextmanager
    def _as_store_errors(self) -> Iterator[None]:
        try:
            yield
        except Changing as error:
            raise StoreError(f"a process keeps changing files in {self._folder.root}") from error
        except OSError as error:
            raise StoreError(f"{error.filename or self._folder.root}: {error.strerror}") from error
