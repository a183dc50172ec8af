"""What a host has free for tasks."""

from __future__ import annotations

import os
import socket
import subprocess
from typing import Dict, TypedDict

from tfrun.runtime.debug import suppress
from tfrun.runtime.processes import usable_cores

# A GPU with this much memory in use is busy. A display uses less, and other containers' processes are not listed.
_IN_USE_MIB = 1024
_TIMEOUT_S = 30.0

# Maps a GPU's unique id to its name in CUDA_VISIBLE_DEVICES.
Gpus = Dict[str, str]


class Capacity(TypedDict):
    # None where a scheduler has already found room.
    cores: int | None
    memory_bytes: int | None
    gpus: Gpus
    # How many others are in use.
    busy_gpus: int


def measure(with_gpus: bool, hold_key: str = "") -> Capacity:
    """Blocks while nvidia-smi runs. The GPUs that the hold with this key has reserved are free, and come first."""
    listing = _ask("--query-gpu=index,uuid,memory.used") if with_gpus else ""
    users = _ask("--query-compute-apps=gpu_uuid") if listing else ""
    idle = {uuid: index for uuid, index in idle_gpus(listing, users).items() if not _is_claimed(uuid)}
    free = {uuid: index for uuid, index in idle.items() if hold_key and _is_claimed(_reserved(uuid, hold_key))}
    free.update({uuid: index for uuid, index in idle.items() if not _is_claimed(_reserved(uuid))})
    return {
        "cores": usable_cores(),
        "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "gpus": free,
        "busy_gpus": len(listing.splitlines()) - len(free),
    }


def idle_gpus(listing: str, users: str) -> Gpus:
    rows = (line.split(", ") for line in listing.splitlines())
    return {
        uuid: index
        for index, uuid, used_mib in (row for row in rows if len(row) == 3)
        if uuid not in users.split() and not (used_mib.isdigit() and int(used_mib) >= _IN_USE_MIB)
    }


def claim(gpu: str) -> socket.socket:
    """Keep other jobs of tfrun, of any user, off a GPU that shows no use yet. Raises OSError if one has it."""
    # An abstract address needs no file, and is free again when its process ends.
    held = socket.socket(socket.AF_UNIX)
    try:
        held.bind(f"\0tfrun-{gpu}")
    except OSError:
        held.close()
        raise
    return held


def reserve(gpu: str, hold_key: str) -> list[socket.socket]:
    """Keep all jobs but a hold's own off a GPU, between jobs too. Raises OSError if a hold has it."""
    return [claim(_reserved(gpu)), claim(_reserved(gpu, hold_key))]


def _reserved(gpu: str, hold_key: str = "") -> str:
    return f"{gpu}-held-{hold_key}"


def _is_claimed(gpu: str) -> bool:
    with suppress(OSError), claim(gpu):
        return False
    return True


def _ask(query: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
        return subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True, timeout=_TIMEOUT_S)
    return ""
