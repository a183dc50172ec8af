"""The interface of every place that holds a job's files."""

from __future__ import annotations

import abc
import io
import itertools
from typing import Callable, ContextManager, Iterable, Mapping, NamedTuple, Protocol, Sequence, TypeVar

CHUNK_BYTES = 2**20
# The `expect` of a file that must not exist yet.
ABSENT = ""
# A store has no links, so the link NAME is kept as the file NAME.tfrun-link, which holds its relative target.
LINK_SUFFIX = ".tfrun-link"

T = TypeVar("T")


class StoreError(Exception):
    """A store operation failed. `permanent` means that a retry will not help."""

    def __init__(self, message: str, permanent: bool = False) -> None:
        super().__init__(message)
        self.permanent = permanent


class Conflict(StoreError):
    """A `put` found another version than it expected, and changed nothing."""


class FileInfo(NamedTuple):
    size: int
    # Any text that changes when the file does.
    version: str


class Readable(Protocol):
    def read(self, count: int, /) -> bytes: ...


class Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


class Store(abc.ABC):
    """Files under a root, named by relative paths. Methods block, raise StoreError, and may be called by any thread."""

    # The root, as users would write it.
    url: str
    # How many calls at once are worth making.
    parallel = 1

    @abc.abstractmethod
    def list(self) -> dict[str, FileInfo]:
        """Every whole file, at any depth. A root that does not exist has none."""

    @abc.abstractmethod
    def get(self, name: str, into: Writable, offset: int = 0) -> None:
        """Write one version of the file from `offset` on. Raises FileNotFoundError if there is none."""

    @abc.abstractmethod
    def put(self, name: str, content: Readable, expect: str | None = None) -> str:
        """Replace the file in one step, and return its version.

        That step comes only after `content.read` has returned no bytes. An error that it raises is passed on, and
        leaves the file as it was. With `expect`, raises Conflict unless that is the file's version.
        """

    @abc.abstractmethod
    def remove(self, names: Iterable[str]) -> None:
        """Files that are not there are passed over."""

    @abc.abstractmethod
    def at(self, folder: str) -> Store:
        """The store whose root is a folder of this one."""

    def remove_folder(self, folder: str) -> None:
        inner = self.at(folder)
        inner.remove(inner.list())

    def move(self, folder: str, new_folder: str) -> None:
        """Rename a folder to a name that is free. If this breaks off, one of the two holds every file."""
        source, target = self.at(folder), self.at(new_folder)
        for_each(source.list(), lambda name: copy_file(source, name, target, name), self.parallel)
        self.remove_folder(folder)

    def appender(self, name: str) -> Appender:
        """Return a writer for a new file that readers follow as it grows."""
        return Appender(self, name)

    def remove_unfinished(self, older_than_s: float) -> int:
        """Clear what uploads that broke off have left, and return how many there were."""
        return 0

    def claim(self, name: str, content: bytes) -> bytes | None:
        """Create the file unless it exists. Return what it then holds: of several claimants, exactly one's."""
        try:
            self.put(name, io.BytesIO(content), expect=ABSENT)
        except Conflict:
            return self.read(name)
        return content

    def read(self, name: str) -> bytes | None:
        content = io.BytesIO()
        try:
            self.get(name, content)
        except FileNotFoundError:
            return None
        return content.getvalue()

    def write(self, name: str, content: bytes) -> str:
        return self.put(name, io.BytesIO(content))

    def get_many(self, offsets: Mapping[str, int], target: Callable[[str], ContextManager[Writable]]) -> Sequence[str]:
        """Write each file from its offset on into `target(name)`. Return the names that were not there."""
        missing = []

        def get(name: str) -> None:
            try:
                with target(name) as into:
                    self.get(name, into, offsets[name])
            except FileNotFoundError:
                missing.append(name)

        for_each(offsets, get, self.parallel)
        return missing


class Appender:
    """Grows a file in a store that cannot append, by writing all of it again."""

    # The size past which the caller should begin another file.
    full_bytes = 8 * 2**20
    # Whether `append` may be called again after an error.
    survives_errors = True

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name, self._content = store, name, b""

    def append(self, data: bytes) -> None:
        """Readers see the data once this returns. After an error, the file may or may not have it."""
        self._store.write(self._name, self._content + data)
        self._content += data

    def close(self) -> None:
        pass


def copy_file(source: Store, name: str, target: Store, new_name: str, expect: str | None = None) -> None:
    """Raises as `get` and `put` do."""
    import tempfile

    with tempfile.TemporaryFile() as spool:
        source.get(name, spool)
        spool.seek(0)
        target.put(new_name, spool, expect)


def for_each(items: Iterable[T], action: Callable[[T], object], threads: int) -> None:
    """Call `action` in up to `threads` threads. The first error stops the rest, and is raised once they have."""
    import threading

    queue, lock = iter(items), threading.Lock()
    errors: list[BaseException] = []

    def work() -> None:
        try:
            while not errors:
                with lock:
                    taken = list(itertools.islice(queue, 1))
                if not taken:
                    return
                action(taken[0])
        except BaseException as error:
            errors.append(error)

    helpers = [threading.Thread(target=work, daemon=True) for _ in range(threads - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]


def check_name(name: str) -> str:
    if {"", ".", ".."} & set(name.split("/")):
        raise StoreError(f"{name!r} is not a path inside the store", permanent=True)
    return name
