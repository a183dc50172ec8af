"""A folder on Hadoop as a Store, for `tfrun tensorboard hdfs://…`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import IO

from tfrun.backends.yarn.installation import require_extra
from tfrun.core.errors import BackendError
from tfrun.runtime.stores import CHUNK_BYTES, Store, StoreError


class HadoopStore:
    def __init__(self, url: str) -> None:
        require_extra()
        from tfrun.backends.yarn.session import open_session

        self._files, self._url = open_session({}).files, url.rstrip("/")

    def versions(self) -> dict[str, str]:
        with _as_store_errors():
            return {name: info.version for name, info in self._files.walk(self._url).items()}

    def put(self, name: str, content: IO[bytes]) -> str:
        with _as_store_errors():
            with self._files.replacing(f"{self._url}/{name}") as file:
                while data := content.read(CHUNK_BYTES):
                    file.write(data)
            return self._files.info(f"{self._url}/{name}").version

    def get(self, name: str, into: IO[bytes]) -> None:
        with _as_store_errors():
            into.writelines(
                self._files.chunks(f"{self._url}/{name}", size=self._files.info(f"{self._url}/{name}").size)
            )

    def remove(self, name: str) -> None:
        with _as_store_errors():
            self._files.remove(f"{self._url}/{name}")


def open_store(url: str) -> contextlib.AbstractContextManager[Store]:
    """Raises BackendError if there is no Hadoop here."""
    return contextlib.nullcontext(HadoopStore(url))


@contextlib.contextmanager
def _as_store_errors() -> Iterator[None]:
    try:
        yield
    except BackendError as error:
        raise StoreError(str(error)) from error
