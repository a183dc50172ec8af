"""The fence: a small file for each task in the job's store, which names the one writer that may store its outputs."""

from __future__ import annotations

import io
import json
from typing import NamedTuple

from tfrun.runtime.storage.store import ABSENT, Conflict, Store, StoreError

FORMAT = 1
_TRIES = 8


class Replaced(StoreError):
    """Another writer has taken over the task, so this one must store nothing more."""


class _Holder(NamedTuple):
    attempt: int
    writer: str


class Fence:
    """`store` is the job's `fences` folder, and `writer` names this pod or container. Methods raise StoreError."""

    def __init__(self, store: Store, task: str, writer: str) -> None:
        self._store, self.task, self._writer = store, task, writer
        self._name = f"{task}.json"
        self._taken = 0

    def take(self, attempt: int) -> None:
        """Become the task's writer. Raises Replaced if a later attempt holds it, or another writer took it from us."""
        content = json.dumps({"format": FORMAT, "attempt": attempt, "writer": self._writer}).encode()
        # Creating is tried first, because the listing that a version costs grows with the number of tasks.
        version = ABSENT
        for _ in range(_TRIES):
            holder = self._holder()
            if holder and holder.writer == self._writer and holder.attempt >= attempt:
                break
            # A replacement may take the attempt that its predecessor only prepared, but that one cannot take it back.
            if holder and (holder.attempt > attempt or holder.attempt == attempt == self._taken):
                raise self._replaced_by(holder)
            try:
                self._store.put(self._name, io.BytesIO(content), expect=version)
                break
            except Conflict:
                found = self._store.list().get(self._name)
                version = found.version if found else ABSENT
        else:
            raise StoreError(f"{self._store.url}/{self._name} keeps being changed by another writer")
        self._taken = max(self._taken, attempt)

    def check(self) -> None:
        """Raises Replaced if another writer has taken the task since this one did."""
        holder = self._holder()
        if holder and holder.writer != self._writer and holder.attempt >= self._taken:
            raise self._replaced_by(holder)

    def _holder(self) -> _Holder | None:
        """The writer that the fence names. None if it is missing or damaged, and the next `take` writes over it."""
        try:
            record = json.loads(self._store.read(self._name) or b"")
            if record["format"] > FORMAT:
                raise StoreError(
                    f"{self._store.url}/{self._name} was written by a newer tfrun. Upgrade tfrun.", permanent=True
                )
            return _Holder(int(record["attempt"]), record["writer"])
        except (ValueError, KeyError, TypeError):
            return None

    def _replaced_by(self, holder: _Holder) -> Replaced:
        return Replaced(
            f"{self.task} now runs in {holder.writer} (attempt {holder.attempt}), "
            f"so {self._writer} may no longer store its outputs",
            permanent=True,
        )
