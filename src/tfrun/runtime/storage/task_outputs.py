"""How an agent on a cluster keeps its task's outputs. It is the same on every backend."""

from __future__ import annotations

import os
from typing import NamedTuple

from tfrun.core.cluster import TENSORBOARD, role_of
from tfrun.runtime.debug import suppress
from tfrun.runtime.files import replacing
from tfrun.runtime.storage.checkpoint_folders import left_out_notice
from tfrun.runtime.storage.events import copy_new_events
from tfrun.runtime.storage.fence import Fence, Replaced
from tfrun.runtime.storage.mirror import Mirror
from tfrun.runtime.storage.store import Store, StoreError
from tfrun.runtime.storage.working_folder import WorkingFolder


class Stores(NamedTuple):
    outputs: Store
    fences: Store
    # Takes what `outputs` refuses at the task's end, if there is such a place.
    rescue: Store | None = None
    # Whether `rescue` is another place than `outputs`, and so must be cleared once that has caught up.
    rescue_is_apart: bool = True


class TaskOutputs:
    """Methods block, and raise StoreError or OSError."""

    def __init__(
        self,
        task: str,
        folder: str,
        stores: Stores | None,
        working_folder: str | None,
        scratch_dir: str,
        notices: list[str],
    ) -> None:
        """With no `stores`, `folder` is one that all tasks share. `working_folder` is given if it is tfrun's own."""
        self.folder, self._task, self._stores = folder, task, stores
        # Whether the task writes outputs. TensorBoard only reads them.
        self._writes = role_of(task) != TENSORBOARD
        self._notices = notices
        self._working = WorkingFolder(working_folder, f"{scratch_dir}/working.json") if working_folder else None
        self._mirror: Mirror | None = None
        self._attempt, self._store_id, self._fenced_id, self._leads = 0, "store", "", False
        self._rescued: set[str] = set()
        self._error: StoreError | None = None
        if stores and self._writes:
            self._fence = Fence(stores.fences, task, _writer_id(f"{scratch_dir}/writer"))
            self._mirror = Mirror(folder, stores.outputs, f"{scratch_dir}/mirror.json", self._fence)

    def use_store(self, store_id: str, attempt: int, leads: bool) -> None:
        """For a store that can lose its files: see `Mirror.use_store`. `attempt` is the last that ran here."""
        self._store_id, self._attempt, self._leads = store_id, max(attempt, self._attempt), leads

    def prepare(self, attempt: int) -> None:
        """Make the folder hold the job's outputs. Call it once the working folder has been laid out."""
        os.makedirs(self.folder, exist_ok=True)
        if self._working and self._writes and not self._working.mark():
            self._notices += self._working.save(self.folder, self._task, self._attempt > 1)
        self._attempt, self._fenced_id = attempt, ""
        self._copy(running=False)
        if self._mirror:
            self._notices += map(left_out_notice, self._mirror.pull())

    def save(self, running: bool) -> None:
        if self._working and self._writes and not running:
            self._notices += self._working.save(self.folder, self._task, self._attempt > 1)
        self._copy(running)

    def rescue(self) -> None:
        if isinstance(self._error, Replaced):
            return
        if not (self._mirror and self._stores and self._stores.rescue):
            raise StoreError("the job has no other place for them")
        self._rescued.update(self._mirror.rescue(self._stores.rescue))

    def _copy(self, running: bool) -> None:
        if self._stores and self._mirror:
            self._push(self._stores, self._mirror, running)
        elif self._stores:
            copy_new_events(self._stores.outputs, self.folder)

    def _push(self, stores: Stores, mirror: Mirror, running: bool) -> None:
        try:
            if self._attempt and self._fenced_id != self._store_id:
                self._fence.take(self._attempt)
                self._fenced_id = self._store_id
            mirror.use_store(self._store_id, self._leads)
            has_caught_up = mirror.push(running)
        except StoreError as error:
            self._error = error
            raise
        finally:
            self._notices += mirror.take_notices()
        # An upload that is still under way may yet fail as the last one did.
        if self._error and not has_caught_up:
            raise self._error
        self._error = None
        if self._rescued and stores.rescue and stores.rescue_is_apart and not running:
            stores.rescue.remove(self._rescued)
            self._rescued.clear()


def _writer_id(path: str) -> str:
    """Names this pod or container, also to an agent that is started in it again."""
    with suppress(FileNotFoundError), open(path) as known:
        return known.read()
    writer = os.urandom(8).hex()
    with replacing(path) as file:
        file.write(writer.encode())
    return writer
