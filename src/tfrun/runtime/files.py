"""Files under a folder, named by relative paths that cannot lead out of it."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from typing import IO, Callable, Iterator

from tfrun.runtime.debug import suppress

PARTIAL_SUFFIX = ".tfrun-partial"
# File times come from a clock that lags by up to a tick. Some file systems keep only whole seconds.
_TICK_S, _COARSEST_TICK_S = 0.05, 2.0


def is_inside(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies under it. Both are absolute."""
    return os.path.commonpath([path, folder]) == folder


def path_in(folder: str, name: str) -> str:
    """Raises ValueError for a name that would leave the folder, by itself or through a link."""
    parts = name.split("/")
    path = os.path.join(folder, *parts)
    if {"", ".", ".."} & set(parts) or not is_inside(os.path.realpath(os.path.dirname(path)), os.path.realpath(folder)):
        raise ValueError(f"{name!r} is not a path inside {folder}")
    return path


def list_files(folder: str) -> dict[str, os.stat_result]:
    """Regular files and links to them. A task may be adding and removing them meanwhile."""
    found = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            path = os.path.join(parent, name)
            with suppress(FileNotFoundError):
                if os.path.isfile(path) and not name.endswith(PARTIAL_SUFFIX):
                    found[os.path.relpath(path, folder)] = os.stat(path)
    return found


def stamp(found: os.stat_result) -> str:
    return f"{found.st_size}:{found.st_mtime_ns}"


def read_stamp(text: str) -> tuple[int, float | None]:
    """The size and the time in a `stamp`. Any other text has neither."""
    size, _, nanoseconds = text.partition(":")
    return (int(size), int(nanoseconds) / 1e9) if nanoseconds else (0, None)


def strict_stamp(found: os.stat_result) -> str:
    """It also changes with the mode, and when a file is replaced or written with its time set back."""
    return f"{found.st_size}:{found.st_ino}:{found.st_ctime_ns}"


def is_settled(found: os.stat_result, at: float) -> bool:
    """Whether it was old enough `at` that time for any later edit to change its strict stamp."""
    return found.st_ctime < at - (_TICK_S if found.st_ctime_ns % 10**9 else _COARSEST_TICK_S)


def settled_stamp(path: str, at: float) -> str:
    """The strict stamp, or nothing if the file is missing or not settled."""
    try:
        found = os.stat(path)
    except OSError:
        return ""
    return strict_stamp(found) if is_settled(found, at) else ""


def sync(file: IO[bytes]) -> None:
    """Write a file to its disk. Renamed without this, it can be empty after a power cut."""
    file.flush()
    os.fsync(file.fileno())


@contextlib.contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """Write a file that takes its name only once it is whole."""
    folder = os.path.dirname(path)
    if not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
    partial = os.path.join(folder, os.urandom(4).hex() + PARTIAL_SUFFIX)
    try:
        with open(partial, "wb") as file:
            yield file
        os.replace(partial, path)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(partial)
        raise


def remove_tree(path: str) -> None:
    """Remove a file, a link, or a folder with all in it, even one that a task has made read-only."""
    with suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            return
        os.chmod(path, 0o700)
        for name in os.listdir(path):
            remove_tree(os.path.join(path, name))
        os.rmdir(path)


def unpack(archive: IO[bytes], folder: str, is_wanted: Callable[[str], bool] = bool) -> None:
    """Take the regular files of a tar stream. Links and devices are left out, and so cannot be abused."""
    import tarfile

    os.makedirs(folder, exist_ok=True)
    checked = set()
    with tarfile.open(fileobj=archive, mode="r|*") as tar:
        for member in tar:
            if not member.isfile() or not is_wanted(member.name):
                continue
            path = os.path.join(folder, member.name)
            if os.path.dirname(path) not in checked:
                os.makedirs(os.path.dirname(path_in(folder, member.name)), exist_ok=True)
                checked.add(os.path.dirname(path))
            if os.path.lexists(path):
                os.unlink(path)
            with open(path, "xb") as file:
                shutil.copyfileobj(tar.extractfile(member), file)  # type: ignore[arg-type]
            if member.mode & 0o100:
                os.chmod(path, 0o755)
