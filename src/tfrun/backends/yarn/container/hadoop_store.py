"""A folder on HDFS, or on another file system that Hadoop knows, as a Store."""

from __future__ import annotations

import contextlib
import threading
from typing import Iterable, Iterator

from tfrun.backends.yarn.container import hadoop_files
from tfrun.backends.yarn.container.hadoop_files import HadoopFiles, OpenFile
from tfrun.backends.yarn.container.jvm import HadoopError
from tfrun.runtime.debug import suppress
from tfrun.runtime.files import PARTIAL_SUFFIX
from tfrun.runtime.storage.store import (
    ABSENT,
    CHUNK_BYTES,
    Appender,
    Conflict,
    FileInfo,
    Readable,
    Store,
    StoreError,
    Writable,
    check_name,
)

_PERMANENT = {
    *("AccessControlException", "InvalidPathException", "IllegalArgumentException"),
    *("DSQuotaExceededException", "NSQuotaExceededException", "ParentNotDirectoryException"),
}
# HDFS cannot replace a file on a condition. All of a job's writes pass through one process, where this does.
_COMMITTING = threading.Lock()
# These allow no colon in a name. What stands for it is not %3A, which names on HDFS often have of their own.
_WITHOUT_COLONS = ("hdfs:", "viewfs:", "webhdfs:", "swebhdfs:")
_COLON = "%colon%"


class HadoopStore(Store):
    parallel = 4

    def __init__(self, files: HadoopFiles, url: str) -> None:
        self._files, self.url = files, url if url.endswith(":///") else url.rstrip("/")

    def list(self) -> dict[str, FileInfo]:
        found = self._walk().items()
        return {name: FileInfo(info.size, info.version) for name, info in found if not name.endswith(PARTIAL_SUFFIX)}

    def get(self, name: str, into: Writable, offset: int = 0) -> None:
        with _as_store_errors():
            try:
                for chunk in self._files.chunks(self._url(name), offset):
                    into.write(chunk)
            except HadoopError as error:
                if "EOFException" not in error.kinds or offset <= self._files.info(self._url(name)).size:
                    raise

    def read(self, name: str) -> bytes | None:
        try:
            return super().read(name)
        except StoreError:
            # The file may have been replaced, and its blocks removed, after it was opened.
            return super().read(name)

    def put(self, name: str, content: Readable, expect: str | None = None) -> str:
        url = self._url(name)
        with _as_store_errors(), contextlib.ExitStack() as commit:
            file = commit.enter_context(self._files.replacing(url, replace=expect != ABSENT))
            while data := content.read(8 * CHUNK_BYTES):
                file.write(data)
            file.close()
            with _COMMITTING:
                if expect and expect != self._version(url):
                    raise Conflict(f"{url} has been changed by another writer")
                try:
                    commit.close()
                except FileExistsError as error:
                    raise Conflict(f"{url} already exists") from error
                return self._version(url)

    def remove(self, names: Iterable[str]) -> None:
        with _as_store_errors():
            for name in names:
                self._files.remove(self._url(name))

    def remove_folder(self, folder: str) -> None:
        self.remove([folder])

    def move(self, folder: str, new_folder: str) -> None:
        with suppress(FileNotFoundError), _as_store_errors():
            self._files.rename(self._url(folder), self._url(new_folder), replace=False)

    def remove_unfinished(self, older_than_s: float) -> int:
        found = self._walk()
        partial = [name for name in found if name.endswith(PARTIAL_SUFFIX)]
        old = [name for name in partial if not older_than_s or found[name].age_s >= older_than_s]
        self.remove(old)
        return len(old)

    def at(self, folder: str) -> HadoopStore:
        return HadoopStore(self._files, self._url(folder))

    def appender(self, name: str) -> Appender:
        with _as_store_errors():
            return _OpenPart(self._files.create(self._url(name)))

    def _walk(self) -> dict[str, hadoop_files.FileInfo]:
        with _as_store_errors():
            found = self._files.walk(self.url)
        if self.url.startswith(_WITHOUT_COLONS):
            return {name.replace(_COLON, ":"): info for name, info in found.items()}
        return found

    def _url(self, name: str) -> str:
        if self.url.startswith(_WITHOUT_COLONS):
            name = name.replace(":", _COLON)
        return f"{self.url}{'' if self.url.endswith('/') else '/'}{check_name(name)}"

    def _version(self, url: str) -> str:
        try:
            return self._files.info(url).version
        except FileNotFoundError:
            return ABSENT


class _OpenPart(Appender):
    full_bytes = 128 * 2**20
    # HDFS lets nobody append to a file whose writer has failed until its lease has run out.
    survives_errors = False

    def __init__(self, file: OpenFile) -> None:
        self._file = file

    def append(self, data: bytes) -> None:
        with _as_store_errors():
            self._file.write(data)
            self._file.flush()

    def close(self) -> None:
        with _as_store_errors():
            self._file.close()


@contextlib.contextmanager
def _as_store_errors() -> Iterator[None]:
    try:
        yield
    except HadoopError as error:
        raise StoreError(str(error), permanent=bool(error.kinds & _PERMANENT)) from error
