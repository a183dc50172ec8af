"""The .pyc files of an archive. A node cannot write its own, and they halve the time of TensorFlow's import."""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from typing import IO

from tfrun.core.errors import TfrunError
from tfrun.packing.environments.tree import Content, File, Tree
from tfrun.packing.progress import progress_bar
from tfrun.runtime.debug import suppress
from tfrun.runtime.processes import usable_cores

_COMPILER = os.path.join(os.path.dirname(__file__), "compiler.py")
_NOT_IMPORTED = re.compile(r"^bin/|/tests/|_test\.py$")
_SOURCES_PER_WORKER = 50
# Flags and hash of an "unchecked" .pyc (PEP 552), which stays valid whatever unpacking does to a source's time.
_UNCHECKED = b"\x01" + bytes(11)

_Worker = tuple[list[tuple[str, File]], "subprocess.Popen[bytes]", IO[bytes]]


@contextlib.contextmanager
def compiling(tree: Tree, python: str | None, version: str, store: str) -> Iterator[Iterator[tuple[str, Content]]]:
    """Start to compile what has no valid .pyc yet. Reading the result waits for that, so pack the rest first."""
    sources = [
        (name, entry)
        for name, entry in tree.items()
        if name.endswith(".py") and isinstance(entry, File) and not _NOT_IMPORTED.search(name)
    ]
    if python is None or not sources:
        yield iter(())
        return
    count = min(usable_cores(), 1 + len(sources) // _SOURCES_PER_WORKER)
    with contextlib.ExitStack() as stack:
        workers: list[_Worker] = []
        for share in (sources[first::count] for first in range(count)):
            # Files and not pipes, so that no worker waits for its answers to be read.
            paths, answers = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))
            paths.write(json.dumps([entry.path for _, entry in share]).encode())
            paths.seek(0)
            argv = [python, "-I", "-S", "-B", "-W", "ignore", _COMPILER, store]
            process = stack.enter_context(subprocess.Popen(argv, stdin=paths, stdout=answers, stderr=answers))
            stack.callback(process.kill)
            workers.append((share, process, answers))
        yield _collect(workers, f"cpython-{version.replace('.', '')}")


def _collect(workers: list[_Worker], tag: str) -> Iterator[tuple[str, Content]]:
    with progress_bar("Compiling", sum(entry.size for share, _, _ in workers for _, entry in share)) as advance:
        for share, process, answers in workers:
            for (name, entry), cached in zip(share, _answers(process, answers), strict=True):
                advance(entry.size)
                if cached:
                    with open(cached, "rb") as file:
                        data = file.read()
                    folder, base = os.path.split(name)
                    pyc = os.path.join(folder, "__pycache__", f"{base[:-3]}.{tag}.pyc")
                    yield pyc, Content(data[:4] + _UNCHECKED + data[16:])


def _answers(process: subprocess.Popen[bytes], file: IO[bytes]) -> Iterator[str | None]:
    """Follow a worker's output as it grows."""
    offset, rest, last = 0, b"", b""
    while True:
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.1)
        ended = process.returncode is not None
        chunk = os.pread(file.fileno(), os.fstat(file.fileno()).st_size - offset, offset)
        offset += len(chunk)
        *lines, rest = (rest + chunk).split(b"\n")
        for last in lines:
            if last == b"null" or last.startswith(b'"'):
                yield json.loads(last)
        if ended:
            break
    if process.returncode:
        raise TfrunError(f"compiling the environment failed (code {process.returncode}): {os.fsdecode(last)}")
