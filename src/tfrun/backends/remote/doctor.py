"""The checks that Slurm and SSH share."""

from __future__ import annotations

from collections.abc import Iterator

from tfrun.backends.base import Check
from tfrun.backends.remote.backend import FOLDER_VARIABLE, RemoteBackend
from tfrun.backends.remote.drafting import evaluating
from tfrun.backends.remote.link import Link
from tfrun.core.units import format_bytes

# Prints the free KiB of the nearest folder that exists, if that can be written.
_ROOM = 'at=$1; until [ -d "$at" ]; do at=$(dirname "$at"); done; [ -w "$at" ] && df -Pk "$at" | awk "END {print \\$4}"'


def folder_check(backend: RemoteBackend, link: Link) -> Check:
    root = backend.root_on(link)
    code, free_kib, _ = link.call("run", ["sh", "-c", _ROOM, "sh", root], "/", False, {})
    if code or not free_kib.strip().isdigit():
        return Check("folder", f"{root} on {link.title} cannot be written", f"Name another in {FOLDER_VARIABLE}.")
    return Check("folder", f"{root} on {link.title}, with {format_bytes(int(free_kib) * 1024)} free")


def setup_check(backend: RemoteBackend, link: Link) -> Iterator[Check]:
    if backend.setup:
        argv = ["bash", "-c", f"{'cd && ' * bool(link.host)}{evaluating(backend.setup)}"]
        code, _, errors = link.call("run", argv, "/" if link.host else ".", bool(link.host), {})
        said = errors.strip().rpartition("\n")[2] or f"it exited with code {code}"
        yield Check("setup", f"on {link.title}: {said if code else 'it runs'}", "Correct --setup." * bool(code))
