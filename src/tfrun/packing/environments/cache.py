"""Packed environments on this machine, found again by a fingerprint of what they were made from."""

from __future__ import annotations

import fcntl
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from tfrun.core.errors import BadInput
from tfrun.packing.environments import bytecode, tarball
from tfrun.packing.environments.model import Environment, Packed
from tfrun.packing.environments.tree import Tree, fingerprint, read, walk
from tfrun.runtime.debug import suppress

FORMAT = 1
MAX_BYTES = 10 * 2**30
MAX_IDLE_S = 30 * 86400
# Whoever asked for an archive this recently may still be uploading it.
IN_USE_S = 6 * 3600
_OURS = re.compile(r"[0-9a-f]{32}\.(tar\.gz|json|lock|\w+\.work)")


@dataclass
class Draft:
    """An archive to be written. `compiler` is a Python of its version that runs here."""

    tree: Tree
    python_version: str
    compiler: str | None
    packages: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def cached(cache: str, sources: list[object], label: str, draft: Callable[[str], Draft]) -> Environment:
    """What was packed from equal `sources` before, or else what `draft` makes, given a folder to work in."""
    cache = os.path.abspath(cache)
    # Another tfrun may pack the same sources differently.
    own_code = [read(entry) for _, entry in sorted(walk(os.path.dirname(__file__)).items())]
    key = fingerprint(FORMAT, own_code, *sources)
    record = os.path.join(cache, f"{key}.json")
    try:
        os.makedirs(os.path.join(cache, "bytecode"), 0o700, exist_ok=True)
        with open(os.path.join(cache, f"{key}.lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if found := _recall(record):
                return found
            with tempfile.TemporaryDirectory(".work", f"{key}.", cache) as work:
                _store(record, draft(work), work, label)
            made = _recall(record)
        prune(cache)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        raise BadInput(
            f"the environment could not be packed into {cache} ({where}{error.strerror or error}). "
            "If that folder is full or not writable, point TFRUN_HOME at another."
        ) from error
    if made is None:
        raise BadInput(f"{cache} was emptied while the environment was being packed. Try again.")
    return made


def _store(record: str, draft: Draft, work: str, label: str) -> None:
    cache, partial = os.path.dirname(record), os.path.join(work, "partial")
    with bytecode.compiling(draft.tree, draft.compiler, draft.python_version, os.path.join(cache, "bytecode")) as pycs:
        name = f"{tarball.write(partial, draft.tree, pycs, label)}.tar.gz"
    with open(partial, "rb") as archive:
        os.fsync(archive.fileno())
    size = os.path.getsize(partial)
    os.replace(partial, os.path.join(cache, name))
    about = {"python": draft.python_version, "packages": draft.packages, "notes": draft.notes}
    if draft.compiler is None:
        about["failed_compiler"] = _on_path(draft.python_version)
    with open(partial, "w") as file:
        json.dump({"format": FORMAT, "name": name, "size": size, **about}, file)
    os.replace(partial, record)


def _recall(record: str) -> Environment | None:
    try:
        with open(record) as file:
            about = json.load(file)
        path = os.path.join(os.path.dirname(record), about["name"])
        if about["format"] != FORMAT or os.path.getsize(path) != about["size"]:
            return None
        if "failed_compiler" in about and about["failed_compiler"] != _on_path(about["python"]):
            return None
        os.utime(path)
        os.utime(record)
        archive = Packed(about["name"], path, about["size"])
        return Environment(archive, about["packages"], tuple(about["notes"]))
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _on_path(version: str) -> str:
    return shutil.which(f"python{version}") or ""


def prune(cache: str) -> None:
    """Remove what is long unused, what a killed run left, and the least recently used archives over the limit."""
    entries = [entry for entry in os.scandir(cache) if _OURS.fullmatch(entry.name)]
    entries += os.scandir(os.path.join(cache, "bytecode"))
    found = []
    for entry in entries:
        with suppress(FileNotFoundError):
            found.append((time.time() - entry.stat().st_mtime, entry.stat().st_size, entry.path))
    kept_bytes = 0
    for idle_s, size, path in sorted(found):
        if path.endswith(".work"):
            if idle_s > IN_USE_S:
                shutil.rmtree(path, ignore_errors=True)
        elif idle_s > MAX_IDLE_S or (idle_s > IN_USE_S and kept_bytes + size > MAX_BYTES):
            with suppress(FileNotFoundError):
                os.unlink(path)
        else:
            kept_bytes += size
