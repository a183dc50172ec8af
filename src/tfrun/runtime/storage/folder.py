"""A folder as a Store.

What is read from it stands alone. A link that stays inside the folder is listed as a link file with a relative target,
and one that leads out of it as the file or folder that it leads to.
"""

from __future__ import annotations

import contextlib
import errno
import io
import os
import shutil
import stat
import time
from typing import IO, Iterable, Iterator

from tfrun.runtime.debug import suppress
from tfrun.runtime.files import PARTIAL_SUFFIX, is_inside, path_in, stamp, sync
from tfrun.runtime.storage.store import (
    ABSENT,
    CHUNK_BYTES,
    LINK_SUFFIX,
    Conflict,
    FileInfo,
    Readable,
    Store,
    StoreError,
    Writable,
    check_name,
)

_PERMANENT = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG)
_LONGEST_LINK_BYTES = 4096


class FolderStore(Store):
    def __init__(self, root: str, url: str = "") -> None:
        self.root = os.path.abspath(root)
        self.url = url or self.root

    def list(self) -> dict[str, FileInfo]:
        with self._explained():
            return {name: FileInfo(found.st_size, stamp(found)) for name, found in self.stats().items()}

    def stats(self) -> dict[str, os.stat_result]:
        """Each file that `list` names. A link file has its link's own. Raises OSError."""
        real_root = os.path.realpath(self.root)
        return dict(self._walk(self.root, "", real_root, (real_root,)))

    def open(self, name: str) -> IO[bytes]:
        """Raises OSError."""
        path = os.path.join(self.root, check_name(name))
        link = path[: -len(LINK_SUFFIX)]
        if name.endswith(LINK_SUFFIX) and os.path.islink(link):
            return io.BytesIO(os.fsencode(self._target_inside(link, os.path.realpath(self.root)) or ""))
        return open(path, "rb")

    def get(self, name: str, into: Writable, offset: int = 0) -> None:
        with self._explained():
            file = self.open(name)
        with file:
            file.seek(offset)
            while data := file.read(CHUNK_BYTES):
                into.write(data)

    def put(self, name: str, content: Readable, expect: str | None = None) -> str:
        if name.endswith(LINK_SUFFIX):
            target = b"".join(iter(lambda: content.read(_LONGEST_LINK_BYTES), b""))
            with self._explained():
                return self.link(name, target)
        with self._explained():
            path = path_in(self.root, name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            partial = os.path.join(os.path.dirname(path), os.urandom(6).hex() + PARTIAL_SUFFIX)
            file = open(partial, "wb")  # noqa: SIM115 - errors of `content` must not be taken for the folder's
        try:
            while data := content.read(CHUNK_BYTES):
                with self._explained():
                    file.write(data)
            with self._explained():
                sync(file)
                version = stamp(os.fstat(file.fileno()))
                self._commit(partial, path, expect)
            return version
        finally:
            with suppress(OSError):
                file.close()
            with suppress(FileNotFoundError):
                os.unlink(partial)

    def link(self, name: str, target: bytes) -> str:
        """Make the link that a link file stands for, and return its version. Raises OSError or ValueError."""
        path, relative = path_in(self.root, name[: -len(LINK_SUFFIX)]), os.path.normpath(os.fsdecode(target))
        leads_to = os.path.join(os.path.realpath(os.path.dirname(path)), relative)
        if not is_inside(os.path.normpath(leads_to), os.path.realpath(self.root)):
            raise ValueError(f"the link {name!r} leads out of {self.root}")
        os.makedirs(os.path.dirname(path), exist_ok=True)
        partial = os.path.join(os.path.dirname(path), os.urandom(6).hex() + PARTIAL_SUFFIX)
        os.symlink(relative, partial)
        try:
            os.replace(partial, path)
        except OSError:
            os.unlink(partial)
            raise
        return stamp(os.lstat(path))

    def remove(self, names: Iterable[str]) -> None:
        """A folder that this leaves empty goes too. Nothing is removed through a link that leads out."""
        for name in names:
            with suppress(FileNotFoundError), self._explained():
                path = self._first_link(name[: -len(LINK_SUFFIX)] if name.endswith(LINK_SUFFIX) else name)
                os.unlink(path)
                with suppress(OSError):
                    while (path := os.path.dirname(path)) != self.root:
                        os.rmdir(path)

    def at(self, folder: str) -> FolderStore:
        return FolderStore(os.path.join(self.root, check_name(folder)))

    def remove_folder(self, folder: str) -> None:
        path = self._first_link(folder)
        with suppress(FileNotFoundError), self._explained():
            os.unlink(path) if os.path.islink(path) else shutil.rmtree(path)

    def move(self, folder: str, new_folder: str) -> None:
        source = self.at(folder)
        with suppress(FileNotFoundError), self._explained():
            source.make_links_relative()
            os.rename(source.root, self.at(new_folder).root)

    def make_links_relative(self) -> None:
        """Rewrite the absolute links that stay inside the folder, so that they survive its move. Raises OSError."""
        real_root = os.path.realpath(self.root)
        for parent, folders, names in os.walk(self.root):
            for path in (os.path.join(parent, name) for name in (*folders, *names)):
                is_absolute = os.path.islink(path) and os.path.isabs(os.readlink(path))
                if is_absolute and (target := self._target_inside(path, real_root)):
                    self.link(os.path.relpath(path, self.root) + LINK_SUFFIX, os.fsencode(target))

    def remove_unfinished(self, older_than_s: float) -> int:
        count = 0
        for parent, _, names in os.walk(self.root):
            for path in (os.path.join(parent, name) for name in names if name.endswith(PARTIAL_SUFFIX)):
                with suppress(OSError):
                    if time.time() - os.lstat(path).st_mtime >= older_than_s:
                        os.unlink(path)
                        count += 1
        return count

    def _commit(self, partial: str, path: str, expect: str | None) -> None:
        if expect == ABSENT:
            try:
                os.link(partial, path)
                return
            except FileExistsError:
                raise Conflict(f"{path} already exists") from None
            except OSError:
                pass  # Some mounted file systems have no hard links.
        if expect is not None and expect != (stamp(os.stat(path)) if os.path.exists(path) else ABSENT):
            raise Conflict(f"{path} has been changed by another writer")
        os.replace(partial, path)

    def _walk(
        self, folder: str, prefix: str, real_root: str, above: tuple[str, ...]
    ) -> Iterator[tuple[str, os.stat_result]]:
        """A task may be adding and removing files meanwhile. `above` are the folders that led here, to stop loops."""
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except (FileNotFoundError, NotADirectoryError):
            return
        for entry in (entry for entry in entries if not entry.name.endswith(PARTIAL_SUFFIX)):
            name, is_link = prefix + entry.name, entry.is_symlink()
            try:
                if is_link and self._target_inside(entry.path, real_root):
                    yield name + LINK_SUFFIX, entry.stat(follow_symlinks=False)
                    continue
                found = entry.stat()
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                    raise
                continue
            if stat.S_ISREG(found.st_mode):
                yield name, found
            elif stat.S_ISDIR(found.st_mode) and not is_link:
                yield from self._walk(entry.path, f"{name}/", real_root, above)
            elif stat.S_ISDIR(found.st_mode):
                real, here = os.path.realpath(entry.path), os.path.realpath(folder)
                if not any(is_inside(each, real) for each in (*above, here)):
                    yield from self._walk(entry.path, f"{name}/", real_root, (*above, here))

    def _target_inside(self, link: str, real_root: str) -> str | None:
        """The link's target, relative to its place under the root, if that is inside the root."""
        target = os.path.join(os.path.dirname(link), os.readlink(link).rstrip("/") or "/")
        # Only the folders on the way are resolved, so that a link to a link stays one.
        real = os.path.normpath(os.path.join(os.path.realpath(os.path.dirname(target)), os.path.basename(target)))
        if not is_inside(real, real_root):
            return None
        place = os.path.join(real_root, os.path.relpath(os.path.dirname(link), self.root))
        return os.path.relpath(real, place)

    def _first_link(self, name: str) -> str:
        """The file's path, or that of the link through which it is reached."""
        path = self.root
        for part in check_name(name).split("/"):
            path = os.path.join(path, part)
            if os.path.islink(path):
                break
        return path

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except OSError as error:
            raise StoreError(f"{error.filename or self.root}: {error.strerror}", error.errno in _PERMANENT) from error
        except ValueError as error:
            raise StoreError(str(error), permanent=True) from error
