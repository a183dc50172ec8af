"""A group of files as it stood at one moment, which can be uploaded while the task rewrites or removes them."""

from __future__ import annotations

import contextlib
import io
import os
import posixpath
import shutil
import tempfile
import time
import zlib
from dataclasses import dataclass
from typing import IO, Callable, Collection, Iterator

from tfrun.runtime.debug import suppress
from tfrun.runtime.files import stamp
from tfrun.runtime.storage import integrity, tensor_bundle
from tfrun.runtime.storage.checkpoints import is_pointer, latest_prefix, with_relative_paths
from tfrun.runtime.storage.file_groups import (
    INDEX,
    KERAS_EPOCH,
    Group,
    groups_of,
    in_order,
    index_of,
    is_data,
    is_temporary,
)
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.storage.store import CHUNK_BYTES, LINK_SUFFIX

# Files' times advance in ticks, so a second write within one cannot be seen.
_TICK_S = 0.02
_IN_MEMORY_BYTES = 2**18
_LONGEST_POINTER_BYTES = 2**24


class Changing(Exception):
    """The task is writing, or has just removed, a file that was wanted."""


@dataclass
class Content:
    """One version of a file. `file` is a private copy, or else the task's own, which must not change as it is read."""

    found: os.stat_result
    file: IO[bytes]
    is_private: bool

    def reader(self, at_end: Callable[[], object] = int) -> Reader:
        """Reads from the start. It calls `at_end` before it reports the end, which is when a store commits."""
        self.file.seek(0)
        return Reader(self, at_end)

    def read_all(self) -> bytes:
        self.file.seek(0)
        return self.file.read()

    def verify(self) -> None:
        if not self.is_private and stamp(os.fstat(self.file.fileno())) != stamp(self.found):
            raise Changing

    def starts_with(self, size: int, crc: int | None) -> bool:
        reader = self.reader()
        while reader.size < size and reader.read(min(CHUNK_BYTES, size - reader.size)):
            pass
        return (reader.size, reader.crc) == (size, crc)


class Reader:
    def __init__(self, content: Content, at_end: Callable[[], object]) -> None:
        self._content, self._at_end = content, at_end
        self.size = self.crc = 0

    def read(self, count: int) -> bytes:
        data = self._content.file.read(count)
        if not data:
            self._content.verify()
            self._at_end()
        self.size, self.crc = self.size + len(data), zlib.crc32(data, self.crc)
        return data


@dataclass
class Snapshot:
    group: Group
    contents: dict[str, Content]
    # Whether a file is half written, or an index and its data are of different saves.
    is_torn: bool

    @property
    def is_mid_save(self) -> bool:
        """Whether a file that is written last is older than the rest. Files that were copied in can also be."""
        key, index = self.group.key, self.group.index
        times = {name: content.found.st_mtime for name, content in self.contents.items()}
        if index and index in times and any(times[name] > times[index] for name in times if is_data(name)):
            return True
        return KERAS_EPOCH in key and times.get(key, float("inf")) < max(times.values())


class Snapshots:
    """Takes snapshots of files in `folder`, with private copies in `scratch`. Methods raise Changing or OSError."""

    def __init__(self, folder: FolderStore, scratch: str) -> None:
        self._folder, self._scratch = folder, scratch

    def listing(self) -> dict[str, os.stat_result]:
        """The files that are worth storing."""
        here = {name: found for name, found in self._folder.stats().items() if not is_temporary(name)}
        # Looked at again, because a pointer that is older than the listing may name a checkpoint that is not in it.
        for name in filter(is_pointer, here):
            with suppress(Changing):
                here[name] = self.stat(name)
        return here

    def groups(self, changed: Collection[str], here: Collection[str]) -> list[Group]:
        """The groups that have a changed file. A changed pointer is grouped with the checkpoint that it names."""
        groups = groups_of(here)
        for pointer in filter(is_pointer, changed):
            with suppress(Changing, OSError):
                groups[pointer], _ = self.with_latest(pointer)
                groups.pop(groups[pointer].index or "", None)
        return [group for group in groups.values() if any(name in changed for name in group.names)]

    def stat(self, name: str) -> os.stat_result:
        with _vanishing():
            return os.lstat(self.path(name)) if name.endswith(LINK_SUFFIX) else os.stat(self.path(name))

    def path(self, name: str) -> str:
        path = os.path.join(self._folder.root, name)
        link = path[: -len(LINK_SUFFIX)]
        return link if name.endswith(LINK_SUFFIX) and os.path.islink(link) else path

    def target(self, link: str) -> str:
        """The name that a link file leads to in the end."""
        return os.path.relpath(os.path.realpath(self.path(link)), os.path.realpath(self._folder.root))

    def with_latest(self, pointer: str) -> tuple[Group, Content | None]:
        """Group a pointer with the checkpoint that it names now. There is no content if it is not TensorFlow's."""
        with _vanishing(), self._folder.open(pointer) as file:
            found = os.fstat(file.fileno())
            text = file.read() if found.st_size <= _LONGEST_POINTER_BYTES else b""
            if stamp(os.fstat(file.fileno())) != stamp(found):
                raise Changing
        prefix = latest_prefix(pointer, text)
        if prefix is None:
            return Group(pointer, (pointer,)), None
        folder, base = posixpath.split(posixpath.join(self._folder.root, prefix))
        inside = os.path.relpath(os.path.realpath(folder), os.path.realpath(self._folder.root))
        if _leads_out(inside):
            inside = os.path.relpath(folder, self._folder.root)
        prefix = posixpath.normpath(posixpath.join(inside, base))
        parts = [] if _leads_out(prefix) else self._parts(prefix)
        # An absolute path is only rewritten to a checkpoint that is known to be the one meant.
        text = with_relative_paths(pointer, text, parts)
        if prefix + INDEX not in parts and stamp(self.stat(pointer)) != stamp(found):
            raise Changing
        return in_order(pointer, [*parts, pointer]), Content(found, io.BytesIO(text), True)

    @contextlib.contextmanager
    def take(
        self,
        group: Group,
        is_written: Callable[[str, os.stat_result], bool] | None = None,
        is_copied: Callable[[str, os.stat_result], bool] | None = None,
    ) -> Iterator[Snapshot]:
        """Hold the group's files open, so that they outlast their removal. Copies also outlast a rewrite."""
        contents = {}
        if is_pointer(group.key):
            group, pointer = self.with_latest(group.key)
            contents = {group.key: pointer} if pointer else {}
        names = [name for name in group.names if not group.overwrites or os.path.lexists(self.path(name))]
        found = {name: self.stat(name) for name in names if name not in contents}
        if is_written and any(is_written(name, each) for name, each in found.items()):
            raise Changing
        with contextlib.ExitStack() as files:
            for name, each in found.items():
                if abs(time.time() - each.st_mtime) < _TICK_S:
                    time.sleep(_TICK_S)
                contents[name] = self._open(name, each, files)
            if group.overwrites and any(stamp(self.stat(name)) != stamp(each) for name, each in found.items()):
                raise Changing
            is_torn = _is_torn(group, contents)
            for name in found:
                if is_copied and is_copied(name, found[name]) and not is_torn and not contents[name].is_private:
                    contents[name] = self._copy(contents[name], files)
            for content in contents.values():
                content.verify()
            yield Snapshot(group, contents, is_torn)

    @contextlib.contextmanager
    def take_so_far(self, name: str) -> Iterator[Content]:
        """Copy what a file that is being appended to holds now."""
        with _vanishing():
            source = self._folder.open(name)
        with source, self._temporary(os.fstat(source.fileno()).st_size) as copy:
            found = os.fstat(source.fileno())
            while copy.tell() < found.st_size:
                if not copy.write(source.read(min(CHUNK_BYTES, found.st_size - copy.tell()))):
                    raise Changing
            yield Content(found, copy, True)

    def _parts(self, prefix: str) -> list[str]:
        folder = posixpath.dirname(prefix)
        try:
            with os.scandir(os.path.join(self._folder.root, folder)) as entries:
                names = [posixpath.join(folder, each.name) for each in entries if each.is_file(follow_symlinks=False)]
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [name for name in names if name.startswith(prefix) and index_of(name) == prefix + INDEX]

    def _open(self, name: str, found: os.stat_result, files: contextlib.ExitStack) -> Content:
        with _vanishing():
            file = files.enter_context(self._folder.open(name))
        content = Content(found, file, isinstance(file, io.BytesIO))
        if content.is_private or is_data(name) or (found.st_size > _IN_MEMORY_BYTES and not name.endswith(INDEX)):
            return content
        with file:
            data = file.read()
            content.verify()
        return Content(found, io.BytesIO(data), True)

    def _copy(self, content: Content, files: contextlib.ExitStack) -> Content:
        """Return a private copy, or the task's own file if the disk has no room for one."""
        if shutil.disk_usage(self._scratch).free < 2 * content.found.st_size:
            return content
        copy = files.enter_context(self._temporary(content.found.st_size))
        content.file.seek(0)
        shutil.copyfileobj(content.file, copy, CHUNK_BYTES)
        content.verify()
        return Content(content.found, copy, True)

    def _temporary(self, size: int) -> IO[bytes]:
        return io.BytesIO() if size <= _IN_MEMORY_BYTES else tempfile.TemporaryFile(dir=self._scratch)


def _is_torn(group: Group, contents: dict[str, Content]) -> bool:
    index = group.index
    if index and index in contents:
        data = {name: content.file.fileno() for name, content in contents.items() if is_data(name)}
        if tensor_bundle.is_torn(index[: -len(INDEX)], contents[index].read_all(), data):
            return True
    return any(integrity.is_torn(name, content.file) for name, content in contents.items())


def _leads_out(path: str) -> bool:
    return path.split("/")[0] == ".."


@contextlib.contextmanager
def _vanishing() -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise Changing from None
