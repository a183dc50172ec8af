"""Bringing archives to the hosts' caches, each only where it is missing."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import IO, TYPE_CHECKING

from tfrun.backends.base import Tell
from tfrun.backends.copying import store_errors
from tfrun.backends.remote.drafting import Cached, Draft
from tfrun.backends.remote.link import Link, on_each
from tfrun.core.units import format_bytes, name_some
from tfrun.packing.progress import activity, progress_bar

if TYPE_CHECKING:
    from tfrun.backends.remote.backend import RemoteBackend

_WORTH_TELLING_BYTES = 50 * 2**20


class _Reading:
    """One host's place in a file that several read at once."""

    def __init__(self, file: IO[bytes], advance: Callable[[int], object]) -> None:
        self._file, self._advance, self._offset = file, advance, 0

    def read(self, count: int) -> bytes:
        data = os.pread(self._file.fileno(), count, self._offset)
        self._offset += len(data)
        self._advance(len(data))
        return data


def send_all(backend: RemoteBackend, draft: Draft, tell: Tell) -> None:
    run_id, links = draft.job["run_id"], {link: each.name for link, each in draft.cached.items()}

    def lacks(link: Link) -> list[str]:
        return list(link.call("link", backend.root_on(link), run_id, links))

    missing = dict(zip(backend.links, on_each(lacks, backend.links), strict=True))
    for each in {each.name: each for each in draft.cached.values()}.values():
        if not (targets := [link for link in backend.links if each.name in missing[link]]):
            continue
        with each.open() as file:
            _send(backend, run_id, each, file, targets[:1], tell)
            # The others may share their home folder with the first.
            if others := targets[1:]:
                lacking = zip(others, on_each(lacks, others), strict=True)
                _send(backend, run_id, each, file, [link for link, names in lacking if each.name in names], tell)


def _send(backend: RemoteBackend, run_id: str, each: Cached, file: IO[bytes], links: list[Link], tell: Tell) -> None:
    if not links:
        return
    file.flush()
    size, names = os.fstat(file.fileno()).st_size, name_some([link.title for link in links])
    uploads = {link: f"upload-{os.urandom(4).hex()}" for link in links}

    def upload(link: Link) -> None:
        link.store(backend.run_dir_on(link, run_id)).put(uploads[link], _Reading(file, advance))

    def add(link: Link) -> None:
        path = f"{backend.run_dir_on(link, run_id)}/{uploads[link]}"
        link.call("add_to_cache", backend.root_on(link), path, each.name, each.unpack)

    if size > _WORTH_TELLING_BYTES:
        tell(f"Sending {each.what} ({format_bytes(size)}) to {names}. Later jobs will reuse it.")
    with store_errors(), progress_bar(f"Sending {each.what} to {names}", size * len(links)) as advance:
        on_each(upload, links)
    with activity(f"Unpacking {each.what} on {names}"):
        on_each(add, links)
