"""Writing a tree as a tar.gz: of the formats that a NodeManager unpacks, the one that keeps links and modes."""

from __future__ import annotations

import hashlib
import os
import tarfile
from collections.abc import Iterable, Iterator

from tfrun.core.errors import BadInput
from tfrun.packing.environments.tree import Content, File, Link, Tree, unreadable
from tfrun.packing.progress import progress_bar
from tfrun.runtime.processes import usable_cores

_CHUNK_BYTES = 2**20
_MOST_THREADS = 8
# One time for all, so that equal files give equal archives. tar warns of 0, and zipfile refuses years before 1980.
_MTIME = 1_577_836_800


class FileChanged(BadInput):
    """A file was written to between the listing and the packing."""


def write(path: str, tree: Tree, derived: Iterable[tuple[str, Content]], label: str) -> str:
    """Returns the hash of `tree`'s content. `derived` is read last and not hashed: bytecode varies from run to run."""
    # ISA-L deflates several times as fast as zlib, and its threads write one gzip member, which any reader takes.
    from isal import igzip_threaded

    digest = hashlib.sha256()
    threads = min(usable_cores(), _MOST_THREADS)
    with igzip_threaded.open(path, "wb", compresslevel=2, threads=threads) as out:  # type: ignore[no-untyped-call]
        with progress_bar(label, sum(entry.size for entry in tree.values() if isinstance(entry, File))) as advance:
            for name in sorted(tree):
                for chunk in _member(name, tree[name]):
                    digest.update(chunk)
                    out.write(chunk)
                    advance(len(chunk))
        for name, content in derived:
            out.write(b"".join(_member(name, content)))
        out.write(bytes(2 * tarfile.BLOCKSIZE))
    return digest.hexdigest()[:32]


def _member(name: str, entry: File | Content | Link) -> Iterator[bytes]:
    header = tarfile.TarInfo(name)
    header.mtime = _MTIME
    if isinstance(entry, Link):
        header.type, header.linkname = tarfile.SYMTYPE, entry.target
    else:
        header.mode = 0o755 if entry.executable else 0o644
        header.size = entry.size if isinstance(entry, File) else len(entry.data)
    yield header.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
    if isinstance(entry, File):
        yield from _chunks(entry)
    elif isinstance(entry, Content):
        yield entry.data
    yield bytes(-header.size % tarfile.BLOCKSIZE)


def _chunks(entry: File) -> Iterator[bytes]:
    left = entry.size
    try:
        with open(entry.path, "rb", buffering=0) as file:
            while left and (chunk := file.read(min(left, _CHUNK_BYTES))):
                left -= len(chunk)
                yield chunk
            changed = left or os.fstat(file.fileno()).st_mtime_ns != entry.mtime_ns
    except OSError as error:
        raise unreadable(error) from error
    if changed:
        raise FileChanged(f"{entry.path} changed while it was being packed. Let any install finish, then try again.")
