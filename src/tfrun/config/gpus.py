"""The GPUs of this machine that a job may use."""

from __future__ import annotations

import itertools
import os
import re
import shutil
import subprocess
from collections.abc import Sequence

from tfrun.core.job import RoleSpec

VISIBLE = "CUDA_VISIBLE_DEVICES"
_DEVICE = re.compile(r"\d+|(GPU|MIG)-\S+")


def chosen(roles: Sequence[RoleSpec]) -> str | None:
    """The job's own CUDA_VISIBLE_DEVICES, or else the caller's."""
    return next((role.env[VISIBLE] for role in roles if VISIBLE in role.env), os.environ.get(VISIBLE))


def available(roles: Sequence[RoleSpec]) -> list[str]:
    visible = chosen(roles)
    return _installed_gpus() if visible is None else _listed(visible)


def _listed(visible: str) -> list[str]:
    """CUDA stops reading the list at the first entry that names no device, such as -1."""
    devices = itertools.takewhile(_DEVICE.fullmatch, map(str.strip, visible.split(",")))
    return list(dict.fromkeys(devices))


def _installed_gpus() -> list[str]:
    program = shutil.which("nvidia-smi")
    if program is None:
        return []
    try:
        listing = subprocess.run([program, "-L"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    # A GPU that is split (MIG) can be used only by its slices, which are listed below it.
    sections = re.findall(r"^GPU (\d+):(.*(?:\n[ \t].*)*)", listing, re.MULTILINE)
    return [each for index, text in sections for each in re.findall(r"UUID: (MIG-[^\s)]+)", text) or [index]]
