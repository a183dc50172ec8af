"""Archives named by their content: the user's code, and the part of tfrun that runs in their image."""

from __future__ import annotations

import gzip
import hashlib
import io
import os
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import tfrun
from tfrun.core.errors import BadInput
from tfrun.packing.progress import progress_bar

_CHUNK_BYTES = 2**18
_PACKAGE_DIR = os.path.dirname(os.path.abspath(tfrun.__file__))
_ALWAYS_SENT = ("__init__.py", "core", "frameworks", "runtime", "payload")


@dataclass
class Archive:
    """A tar.gz in a temporary file that has no name, and so cannot be left behind."""

    file: IO[bytes]
    size: int
    sha256: str

    def chunks(self) -> Iterator[bytes]:
        self.file.seek(0)
        return iter(lambda: self.file.read(_CHUNK_BYTES), b"")


def total_bytes(files: Mapping[str, str | bytes]) -> int:
    return sum(len(source) if isinstance(source, bytes) else os.path.getsize(source) for source in files.values())


def pack(files: Mapping[str, str | bytes], label: str) -> Archive:
    """`files` maps each name to a path, or to the content itself. Equal content gives an equal archive."""
    # A small one stays in memory: the operator packs empty projects, and has no folder to write in.
    file: IO[bytes] = tempfile.SpooledTemporaryFile(_CHUNK_BYTES)  # noqa: SIM115 - the Archive keeps it
    with (
        progress_bar(label, total_bytes(files)) as advance,
        gzip.GzipFile("", "wb", 3, file, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w|") as tar,
    ):
        for name, source in sorted(files.items()):
            member = tarfile.TarInfo(name)
            try:
                with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as content:
                    member.size = content.seek(0, os.SEEK_END)
                    member.mode = 0o755 if isinstance(source, str) and os.stat(source).st_mode & 0o100 else 0o644
                    content.seek(0)
                    tar.addfile(member, content)
            except OSError as error:
                raise BadInput(
                    f"{name} cannot be packed ({error.strerror or error}). Leave it out with --exclude."
                ) from error
            advance(member.size)
    archive, digest = Archive(file, file.tell(), ""), hashlib.sha256()
    for chunk in archive.chunks():
        digest.update(chunk)
    archive.sha256 = digest.hexdigest()
    return archive


def runtime_files(main: str, more: Iterable[str]) -> dict[str, bytes]:
    """A folder that Python can run. `main` and `more` are paths in the package, besides what always travels."""
    sources = {f"tfrun/{name}": name for part in (*_ALWAYS_SENT, *more) for name in _modules(part)}
    return {name: Path(_PACKAGE_DIR, source).read_bytes() for name, source in {**sources, "__main__.py": main}.items()}


def runtime_zip(main: str, more: Iterable[str]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in runtime_files(main, more).items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _modules(part: str) -> list[str]:
    if part.endswith(".py"):
        return [part]
    return sorted(os.path.relpath(path, _PACKAGE_DIR) for path in Path(_PACKAGE_DIR, part).rglob("*.py"))
