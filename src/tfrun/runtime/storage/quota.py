"""A folder that holds no more than a limit, for the outputs that a supervisor keeps in its own pod."""

from __future__ import annotations

import threading
from typing import Iterable

from tfrun.core.units import format_bytes
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.storage.store import Readable, StoreError


class QuotaFolder(FolderStore):
    """Uploads that are under way count too, but for the size of the file that each will replace."""

    def __init__(self, root: str, limit_bytes: int) -> None:
        super().__init__(root)
        self._limit_bytes, self._used_bytes = limit_bytes, 0
        self._sizes: dict[str, int] | None = None
        self._lock = threading.Lock()

    def put(self, name: str, content: Readable, expect: str | None = None) -> str:
        upload = _Metered(self, name, content)
        try:
            version = super().put(name, upload, expect)
        finally:
            self.reserve(name, -upload.reserved_bytes)
        self._resize(name, upload.size)
        return version

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            super().remove([name])
            self._resize(name, 0)

    def size_of(self, name: str) -> int:
        with self._lock:
            return self._known().get(name, 0)

    def reserve(self, name: str, count: int) -> None:
        with self._lock:
            if count > 0 and self._used_bytes + count > self._limit_bytes:
                raise StoreError(
                    f"with {name} the outputs pass the {format_bytes(self._limit_bytes)} that the supervisor holds. "
                    "Use --store, or raise --max-output-size",
                    permanent=True,
                )
            self._used_bytes += count

    def _resize(self, name: str, size: int) -> None:
        with self._lock:
            sizes = self._known()
            self._used_bytes += size - sizes.pop(name, 0)
            if size:
                sizes[name] = size

    def _known(self) -> dict[str, int]:
        # Counted late, since the outputs to resume from are put there by another process.
        if self._sizes is None:
            self._sizes = {name: info.size for name, info in self.list().items()}
            self._used_bytes = sum(self._sizes.values())
        return self._sizes


class _Metered:
    def __init__(self, folder: QuotaFolder, name: str, content: Readable) -> None:
        self._folder, self._name, self._content = folder, name, content
        self._replaced_bytes = folder.size_of(name)
        self.size = self.reserved_bytes = 0

    def read(self, count: int) -> bytes:
        data = self._content.read(count)
        self.size += len(data)
        more = max(self.size - self._replaced_bytes, 0) - self.reserved_bytes
        self._folder.reserve(self._name, more)
        self.reserved_bytes += more
        return data
