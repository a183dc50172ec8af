"""The files of an archive before it is written, by their names in it."""

from __future__ import annotations

import hashlib
import marshal
import os
import stat
from collections.abc import Callable
from typing import NamedTuple

from tfrun.core.errors import BadInput
from tfrun.runtime.files import is_inside


class File(NamedTuple):
    path: str
    size: int
    executable: bool
    mtime_ns: int
    inode: int


class Content(NamedTuple):
    data: bytes
    executable: bool = False


class Link(NamedTuple):
    target: str


Tree = dict[str, File | Content | Link]


def file_at(path: str, status: os.stat_result | None = None) -> File:
    status = status or os.stat(path)
    return File(path, status.st_size, bool(status.st_mode & 0o100), status.st_mtime_ns, status.st_ino)


def read(entry: File | Content | Link, most_bytes: int = -1) -> bytes:
    if isinstance(entry, File):
        with open(entry.path, "rb") as file:
            return file.read(most_bytes)
    return entry.data if isinstance(entry, Content) else b""


def walk(folder: str, omit: Callable[[str], object] = lambda name: False, keep_links: bool = False) -> Tree:
    """All under `folder` but bytecode caches and the names that `omit` picks.

    Links are followed, since they would dangle elsewhere. `keep_links` spares those that stay inside the folder.
    """
    tree: Tree = {}
    top = os.path.realpath(folder)

    def visit(path: str, prefix: str, above: tuple[str, ...]) -> None:
        with os.scandir(path) as entries:
            for entry in entries:
                name, real = prefix + entry.name, entry.path
                if entry.name == "__pycache__" or omit(name):
                    continue
                if entry.is_symlink():
                    real = os.path.realpath(entry.path)
                    if not os.path.exists(real) or any(is_inside(parent, real) for parent in (*above, path)):
                        continue
                    if keep_links and is_inside(real, top):
                        inner = os.path.relpath(real, top)
                        tree[name] = Link(os.path.relpath(f"/{inner}", f"/{prefix}"))
                        continue
                status = entry.stat()
                if stat.S_ISDIR(status.st_mode):
                    visit(real, f"{name}/", (*above, path))
                elif stat.S_ISREG(status.st_mode):
                    tree[name] = file_at(entry.path, status)

    try:
        visit(top, "", ())
    except OSError as error:
        raise unreadable(error) from error
    return tree


def unreadable(error: OSError) -> BadInput:
    return BadInput(f"{error.filename} cannot be packed ({error.strerror}). Make it readable, or remove it.")


def under(folder: str, tree: Tree) -> Tree:
    return {f"{folder}/{name}": entry for name, entry in tree.items()}


def fingerprint(*parts: object) -> str:
    """Changes when a part does. Of a tree's files it takes the sizes and times, and reads none."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, dict):
            # Quicker than repr. Later versions of marshal depend on reference counts.
            digest.update(marshal.dumps([(name, *part[name]) for name in sorted(part)], 2))
        else:
            digest.update(ascii(part).encode())
    return digest.hexdigest()[:32]
