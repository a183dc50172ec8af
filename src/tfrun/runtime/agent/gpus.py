"""What a task's GPUs are doing, as nvidia-smi tells it."""

from __future__ import annotations

from typing import Mapping

from tfrun.runtime.agent.launch import find_program
from tfrun.runtime.debug import suppress

_QUERY = ("--query-gpu=index,uuid,utilization.gpu,memory.used", "--format=csv,noheader,nounits")
_TIMEOUT_S = 10.0


def query_command(env: Mapping[str, str], asked_for: int | None) -> list[str] | None:
    """The nvidia-smi command to run. None for a task that has no GPU, though its machine may."""
    visible = env.get("CUDA_VISIBLE_DEVICES")
    in_container = env.get("NVIDIA_VISIBLE_DEVICES", "void") not in ("", "void", "none")
    if visible in ("", "-1") or not (visible or asked_for or in_container):
        return None
    try:
        return [find_program("nvidia-smi", env), *_QUERY]
    except FileNotFoundError:
        return None


def read(command: list[str], visible: str | None) -> tuple[float | None, int | None]:
    """Blocks. Return how busy the GPUs are on average, in percent, and the memory in use on all of them."""
    import subprocess

    try:
        text = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None, None
    names = [name.strip() for name in (visible or "").split(",") if name.strip()]
    busy: list[float] = []
    used: list[int] = []
    for row in (line.split(", ") for line in text.decode(errors="replace").splitlines()):
        # CUDA takes an index, or the start of a UUID.
        if len(row) == 4 and (not names or any(name == row[0] or row[1].startswith(name) for name in names)):
            # A part of a GPU (MIG) has "[N/A]" for some.
            with suppress(ValueError):
                busy.append(float(row[2]))
            with suppress(ValueError):
                used.append(int(row[3]) * 2**20)
    return round(sum(busy) / len(busy), 1) if busy else None, sum(used) if used else None
