"""Files on HDFS, or on any other file system that Hadoop knows, by their URLs.

Methods block. They raise FileNotFoundError for what is not there, and HadoopError otherwise.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
import time
from typing import Any, Callable, Iterator, NamedTuple

from tfrun.backends.yarn.container.jvm import HadoopError, Jvm, explained
from tfrun.runtime.debug import suppress
from tfrun.runtime.files import PARTIAL_SUFFIX

_FS = "org.apache.hadoop.fs"
_CHUNK_BYTES = 8 * 2**20
# Py4J sends bytes as text, slowly. More than this goes through a temporary file.
_DIRECT_BYTES = 64 * 1024


class FileInfo(NamedTuple):
    size: int
    modified_ms: int
    is_folder: bool

    @property
    def version(self) -> str:
        return f"{self.size}:{self.modified_ms}"

    @property
    def age_s(self) -> float:
        return time.time() - self.modified_ms / 1000


class HadoopFiles:
    def __init__(self, jvm: Jvm) -> None:
        self._jvm = jvm
        self._systems: dict[str, Any] = {}

    def resolve(self, url: str) -> str:
        """The full URL of something that exists, with any mount point of ViewFS replaced by its target."""
        with self._at("find", url) as (system, path):
            return str(system.resolvePath(system.makeQualified(path)).toString())

    def home(self) -> str:
        with self._at("find", "/") as (system, _):
            return str(system.getHomeDirectory().toString())

    def info(self, url: str) -> FileInfo:
        with self._at("find", url) as (system, path):
            return _info(system.getFileStatus(path))

    def exists(self, url: str) -> bool:
        with self._at("look for", url) as (system, path):
            return bool(system.exists(path))

    def check_readable(self, url: str) -> None:
        """Not by `access`, which outside HDFS goes by permission bits that an object store makes up."""
        with self._at("read", url) as (system, path):
            if system.getFileStatus(path).isDirectory():
                system.listStatusIterator(path).hasNext()
            else:
                system.getFileBlockLocations(path, 0, 1)

    def names(self, url: str) -> list[str]:
        """What is directly in a folder, sorted. Nothing, if there is no such folder."""
        with suppress(FileNotFoundError), self._at("list", url) as (system, path):
            return sorted(each.getPath().getName() for each in system.listStatus(path))
        return []

    def walk(self, url: str) -> dict[str, FileInfo]:
        """The files under a folder, by their relative paths."""
        listed, found = {}, {}
        with suppress(FileNotFoundError), self._at("list", url) as (system, path):
            listed = {each.getPath().getName(): _info(each) for each in system.listStatus(path)}
        for name, info in listed.items():
            if info.is_folder:
                found.update({f"{name}/{inner}": each for inner, each in self.walk(f"{url}/{name}").items()})
            else:
                found[name] = info
        return found

    def make_folder(self, url: str, private: bool = False) -> None:
        with self._at("make the folder", url) as (system, path):
            if not system.mkdirs(path):
                raise HadoopError(f"cannot make the folder {url}. Check that you may write there.", ["IOException"])
            if private:
                system.setPermission(path, self._jvm.java(f"{_FS}.permission.FsPermission")("700"))

    def remove(self, url: str) -> None:
        with suppress(FileNotFoundError), self._at("remove", url) as (system, path):
            system.delete(path, True)

    def rename(self, url: str, new_url: str, replace: bool) -> None:
        """In one step on HDFS. Without `replace`, raises FileExistsError."""
        with self._at("rename", url) as (system, path):
            target = self._jvm.java(f"{_FS}.Path")(new_url)
            if url.startswith("hdfs:"):
                manner = self._jvm.java(f"{_FS}.Options$Rename").valueOf("OVERWRITE" if replace else "NONE")
                system.rename(path, target, self._jvm.array(f"{_FS}.Options$Rename", [manner]))
                return
            if system.exists(target) and not (replace and system.delete(target, False)):
                raise FileExistsError(new_url)
            if not system.rename(path, target):
                raise HadoopError(f"cannot rename {url} to {new_url}.", ["IOException"])

    def chunks(self, url: str, offset: int = 0, size: int | None = None) -> Iterator[bytes]:
        """With no `size`, all that can be read now: HDFS lists a file that is still open as shorter than it is."""
        with self._at("read", url) as (system, path), contextlib.closing(system.open(path)) as stream:
            if offset:
                stream.seek(offset)
            while (count := min(_CHUNK_BYTES, stream.available() if size is None else size - offset)) > 0:
                offset += count
                yield self._take(stream, count)

    def create(self, url: str) -> OpenFile:
        with self._at("write", url) as (system, path):
            return OpenFile(self._jvm, url, system.create(path, True))

    @contextlib.contextmanager
    def replacing(self, url: str, replace: bool = True) -> Iterator[OpenFile]:
        """Write a file that takes its name only once it is whole."""
        file = self.create(f"{url.rpartition('/')[0]}/{os.urandom(6).hex()}{PARTIAL_SUFFIX}")
        try:
            yield file
            file.close()
            self.rename(file.url, url, replace)
        except BaseException:
            with suppress(HadoopError):
                self.remove(file.url)
                file.close()
            raise

    def _take(self, stream: Any, count: int) -> bytes:
        buffer = self._jvm.java("org.apache.hadoop.io.DataOutputBuffer")(count)
        buffer.write(stream, count)
        if count <= _DIRECT_BYTES:
            return bytes(buffer.getData()[:count])
        with tempfile.NamedTemporaryFile() as spool:
            with contextlib.closing(self._jvm.java("java.io.FileOutputStream")(spool.name)) as out:
                buffer.writeTo(out)
            return spool.read()

    @contextlib.contextmanager
    def _at(self, doing: str, url: str) -> Iterator[tuple[Any, Any]]:
        try:
            with explained(f"{doing} {url}"):
                path = self._jvm.java(f"{_FS}.Path")(url)
                origin = "/".join(url.split("/")[:3]) if "://" in url else url.partition("/")[0]
                if origin not in self._systems:
                    system = path.getFileSystem(self._jvm.conf)
                    # The usual local one writes a checksum file beside every file.
                    self._systems[origin] = system.getRawFileSystem() if system.getScheme() == "file" else system
                yield self._systems[origin], path
        except HadoopError as error:
            if "FileNotFoundException" in error.kinds and "Permission denied" not in str(error):
                raise FileNotFoundError(2, "No such file or directory", url) from error
            if "FileAlreadyExistsException" in error.kinds and doing == "rename":
                raise FileExistsError(17, "File exists", url) from error
            raise


class OpenFile:
    def __init__(self, jvm: Jvm, url: str, stream: Any) -> None:
        self._jvm, self.url, self._stream = jvm, url, stream

    def write(self, data: bytes) -> None:
        if len(data) <= _DIRECT_BYTES:
            with explained(f"write {self.url}"):
                self._stream.write(data)
            return
        with tempfile.NamedTemporaryFile() as spool:
            spool.write(data)
            spool.flush()
            self.copy_from(spool.name)

    def copy_from(self, local_path: str, advance: Callable[[int], object] = lambda count: None) -> None:
        java, left = self._jvm.java, os.path.getsize(local_path)
        with explained(f"write {self.url}"):
            buffer = java("org.apache.hadoop.io.DataOutputBuffer")(min(left, _CHUNK_BYTES))
            source = java("java.io.DataInputStream")(java("java.io.FileInputStream")(os.path.abspath(local_path)))
            with contextlib.closing(source):
                while count := min(left, _CHUNK_BYTES):
                    buffer.reset().write(source, count)
                    buffer.writeTo(self._stream)
                    left -= count
                    advance(count)

    def flush(self) -> None:
        """Let readers see all that has been written."""
        with explained(f"write {self.url}"):
            self._stream.hflush()

    def close(self) -> None:
        with explained(f"write {self.url}"):
            self._stream.close()


def _info(status: Any) -> FileInfo:
    return FileInfo(status.getLen(), status.getModificationTime(), status.isDirectory())
