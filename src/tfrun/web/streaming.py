"""Sending a download as it is read."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import IO
from urllib.parse import quote

from starlette.responses import StreamingResponse

from tfrun.runtime.storage.store import CHUNK_BYTES


def download(name: str, chunks: Iterable[bytes]) -> StreamingResponse:
    """Send the chunks as an attachment: HTML among a job's outputs must not run with the dashboard's origin."""
    saved_as = f"attachment; filename*=utf-8''{quote(name, safe='', errors='replace')}"
    return StreamingResponse(chunks, media_type="application/octet-stream", headers={"Content-Disposition": saved_as})


def piped(write: Callable[[IO[bytes]], object]) -> Iterator[bytes]:
    """What `write` writes, in another thread. Its error is raised at the end, so the browser knows that it is cut."""
    read_fd, write_fd = os.pipe()
    errors: list[Exception] = []

    def fill() -> None:
        try:
            with open(os.dup(write_fd), "wb") as pipe:
                write(pipe)
        except Exception as error:
            errors.append(error)
        finally:
            os.close(write_fd)

    threading.Thread(target=fill, daemon=True).start()
    with open(read_fd, "rb") as pipe:
        yield from iter(lambda: pipe.read(CHUNK_BYTES), b"")
    if errors:
        raise errors[0]
