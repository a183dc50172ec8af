"""Saving what a task makes in a working folder that tfrun laid out, and that goes when the task does."""

from __future__ import annotations

import errno
import filecmp
import glob
import itertools
import os
import re
import shutil
import stat
import time
from collections import Counter
from typing import Iterator, NamedTuple

from tfrun.core.units import format_bytes, name_some, plural
from tfrun.runtime.debug import suppress
from tfrun.runtime.files import PARTIAL_SUFFIX, is_inside, path_in, replacing, stamp
from tfrun.runtime.record.documents import read_document, write_document
from tfrun.runtime.storage.folder import FolderStore

WORKDIR = "workdir"
MAX_BYTES = 2**30
MAX_FILES = 10_000

_CACHE_NAME = re.compile(
    r"__pycache__|node_modules|tensorflow_datasets|.*\.egg-info|\.(.*[-_])?cache"
    r"|\.(tfrun|git|keras|nv|triton|local|conda|ipynb_checkpoints)"
)
_CACHE_MARKS = ("CACHEDIR.TAG", "pyvenv.cfg", "conda-meta")
_DATA = re.compile(
    r"(^|/)(data|datasets?|downloads?|cache|tmp)/|(^|/)core(\.\d+)?$|\.(zip|tar|t?gz|bz2|xz|7z|tfrecords?(-[\w-]+)?)$",
    re.IGNORECASE,
)
_MODEL_FILE = re.compile(r"\.(keras|weights\.h5|ckpt|index|data-\d+-of-\d+|pb|tflite|onnx|safetensors)$", re.IGNORECASE)
_MODEL_HINT = re.compile(r"model|checkpoint|ckpt|weights", re.IGNORECASE)
# A folder with more new files than this is taken for a data set.
_MANY_FILES = 1000
# These concern one file. Any other error is the disk's, and is raised.
_FILE_ERRORS = (errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG)
# File times come from a clock that lags by up to a tick.
_TICK_S = 0.02


class _Entry(NamedTuple):
    path: str
    # Any text that changes when the entry does.
    version: str
    size: int
    modified_at: float
    is_link: bool


class WorkingFolder:
    """Its methods block. `state_path` must last as long as the folder does."""

    def __init__(self, folder: str, state_path: str) -> None:
        self._folder, self._state_path = os.path.realpath(folder), os.path.realpath(state_path)

    def mark(self) -> bool:
        """Record the folder as tfrun laid it out. Only the first call, by any process, counts and returns True."""
        if is_first := not os.path.exists(self._state_path):
            laid_out = {name: entry.version for name, entry in self._walk(self._folder, "", "")}
            os.makedirs(os.path.dirname(self._state_path), exist_ok=True)
            state = {"marked_at": time.time() - _TICK_S, "laid_out": laid_out, "saved": {}, "not_kept": []}
            write_document(self._state_path, state)
        return is_first

    def save(self, outputs_dir: str, task: str, is_restart: bool = False) -> list[str]:
        """Copy what is new or changed to OUTPUTS/workdir/TASK, and return notices that were not given before.

        After a restart, files of that name may be from another folder and the only copy, so they are set aside.
        Does nothing before `mark`. Raises OSError if the outputs cannot be written, and may then be called again.
        """
        state = read_document(self._state_path)
        if state is None or not os.path.isdir(self._folder):
            return []
        outputs = os.path.realpath(outputs_dir)
        destination, saved = os.path.join(outputs, WORKDIR, task), state["saved"]
        made = self._made(state["laid_out"], state["marked_at"], outputs)
        before = (dict(saved), state["not_kept"])
        try:
            # The task removed these itself, as it does old checkpoints.
            for name in [name for name in saved if name not in made]:
                with suppress(OSError, ValueError):
                    os.unlink(path_in(destination, name))
                del saved[name]
            copied, failed, chosen = [], {}, _within_limits(made)
            new = {name: made[name] for name in chosen if is_restart and name not in saved}
            notices = _set_aside(destination, new)
            for name in chosen:
                if saved.get(name) == made[name].version:
                    continue
                try:
                    self._copy(made[name], destination, name)
                except OSError as error:
                    if error.errno not in _FILE_ERRORS and os.path.lexists(made[name].path):
                        raise
                    failed[name] = error.strerror or str(error)
                else:
                    saved[name] = made[name].version
                    copied.append(name)
            state["not_kept"] = sorted(name for name, entry in made.items() if saved.get(name) != entry.version)
        finally:
            if (saved, state["not_kept"]) != before:
                write_document(self._state_path, state)
        if copied:
            names = name_some(list(dict.fromkeys(map(_top, copied))))
            notices.append(f"Saved {names} from {task}'s working folder to {WORKDIR}/{task}/ in the outputs.")
        if state["not_kept"] and state["not_kept"] != before[1]:
            notices.append(_not_kept(task, {name: made[name].size for name in state["not_kept"]}, failed))
        return notices

    def _made(self, laid_out: dict[str, str], marked_at: float, outputs: str) -> dict[str, _Entry]:
        """What the task made or changed. A link counts only if it leads to something that the task made."""
        found = self._walk(self._folder, "", outputs)
        changed = {name: entry for name, entry in found if laid_out.get(name) != entry.version}
        made = {name: entry for name, entry in changed.items() if not entry.is_link}
        files = list(made)
        for name, link in changed.items():
            if not link.is_link or is_inside(target := os.path.realpath(link.path), outputs):
                continue
            if not is_inside(target, self._folder):
                made.update(self._made_outside(target, name, marked_at, outputs))
                continue
            inner = os.path.relpath(target, self._folder)
            if any(file == inner or file.startswith(f"{inner}/") for file in files):
                made[name] = link._replace(version=inner)
        return made

    def _made_outside(self, target: str, name: str, marked_at: float, outputs: str) -> dict[str, _Entry]:
        """The new files that a link leads to elsewhere, as in /tmp. An old folder is data, and is not even listed."""
        try:
            found = os.stat(target)
        except OSError:
            return {}
        is_new = found.st_mtime >= marked_at and found.st_uid == os.geteuid()
        if not is_new or is_inside(self._folder, target) or ".cache" in target.split("/"):
            return {}
        if stat.S_ISREG(found.st_mode):
            return {name: _entry(target, found)}
        entries = self._walk(target, f"{name}/", outputs)
        return {inner: entry for inner, entry in entries if entry.modified_at >= marked_at and not entry.is_link}

    def _walk(self, folder: str, prefix: str, outputs: str) -> Iterator[tuple[str, _Entry]]:
        """Files and links, without caches. No link is followed."""
        try:
            with os.scandir(folder) as listing:
                children = list(listing)
        except PermissionError:
            # It stands for its files, so that the notice names it.
            yield prefix.rstrip("/") or os.curdir, _Entry(folder, "unreadable", 0, 0.0, False)
            return
        except (FileNotFoundError, NotADirectoryError):
            return
        if prefix and any(child.name in _CACHE_MARKS for child in children):
            return
        for child in children:
            if child.path in (outputs, self._state_path) or child.name.endswith(PARTIAL_SUFFIX):
                continue
            with suppress(FileNotFoundError):
                found = child.stat(follow_symlinks=False)
                if stat.S_ISREG(found.st_mode):
                    yield prefix + child.name, _entry(child.path, found)
                elif _CACHE_NAME.fullmatch(child.name):
                    continue
                elif stat.S_ISLNK(found.st_mode):
                    yield prefix + child.name, _Entry(child.path, os.readlink(child.path), 0, found.st_mtime, True)
                elif stat.S_ISDIR(found.st_mode):
                    yield from self._walk(child.path, f"{prefix}{child.name}/", outputs)

    def _copy(self, entry: _Entry, destination: str, name: str) -> None:
        path = destination
        for part in name.split("/"):
            path = os.path.join(path, part)
            # An earlier attempt's link must not be written through.
            if os.path.islink(path):
                os.unlink(path)
        if entry.is_link:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.symlink(os.path.relpath(os.path.realpath(entry.path), os.path.dirname(entry.path)), path)
            return
        with open(entry.path, "rb") as source, replacing(path) as copy:
            shutil.copyfileobj(source, copy, 2**20)


def _entry(path: str, found: os.stat_result) -> _Entry:
    return _Entry(path, stamp(found), found.st_size, found.st_mtime, False)


def _set_aside(destination: str, new: dict[str, _Entry]) -> list[str]:
    """Move the files that these would overwrite to a folder of their own, and return a notice if there are any."""
    paths = {name: os.path.join(destination, name) for name, entry in new.items() if not entry.is_link}
    others = [name for name, path in paths.items() if _is_other_file(path, new[name].path)]
    if not others:
        return []
    task, names = os.path.basename(destination), name_some(others)
    folders = glob.glob(f"{glob.escape(destination)}.earlier-*")
    used = sum(info.size for folder in folders for info in FolderStore(folder).list().values())
    if used + sum(os.path.getsize(paths[name]) for name in others) > MAX_BYTES:
        return [f"An earlier attempt's {names} in {WORKDIR}/{task}/ was replaced. Save under TFRUN_OUTPUT_DIR instead."]
    aside = next(path for n in itertools.count(1) if (path := f"{destination}.earlier-{n}") not in folders)
    for name in others:
        os.makedirs(os.path.dirname(os.path.join(aside, name)), exist_ok=True)
        os.rename(paths[name], os.path.join(aside, name))
    return [f"An earlier attempt's {names} is now in {WORKDIR}/{os.path.basename(aside)}/. {task} began without it."]


def _is_other_file(path: str, new: str) -> bool:
    with suppress(OSError):
        return os.path.realpath(path) == path and os.path.isfile(path) and not filecmp.cmp(path, new, shallow=False)
    return False


def _top(name: str) -> str:
    return "".join(name.partition("/")[:2])


def _within_limits(made: dict[str, _Entry]) -> list[str]:
    """Choose models first and data sets last. Within each, the newest: results are written after downloads."""
    in_top = Counter(map(_top, made))

    def rank(name: str) -> int:
        if _MODEL_FILE.search(name):
            return 0
        if _MODEL_HINT.search(os.path.basename(name)):
            return 1
        if _DATA.search(name) or in_top[_top(name)] > _MANY_FILES:
            return 3
        return 1 if _MODEL_HINT.search(name) else 2

    chosen: list[str] = []
    room = MAX_BYTES
    for name in sorted(made, key=lambda name: (rank(name), -made[name].modified_at, name)):
        if made[name].size <= room and len(chosen) < MAX_FILES:
            chosen.append(name)
            room -= made[name].size
    return chosen


def _not_kept(task: str, sizes: dict[str, int], failed: dict[str, str]) -> str:
    totals: Counter[str] = Counter()
    members: dict[str, list[str]] = {}
    for name in (name for name in sizes if name not in failed):
        totals[_top(name)] += sizes[name]
        members.setdefault(_top(name), []).append(name)
    parts = [f"{name} ({reason})" for name, reason in failed.items()]
    for top, size in totals.most_common():
        what = members[top][0] if len(members[top]) == 1 else f"{plural(len(members[top]), 'file')} in {top}"
        parts.append(f"{what} ({format_bytes(size)})")
    limit = f" At most {format_bytes(MAX_BYTES)} and {MAX_FILES:,} files are saved from there." if totals else ""
    return (
        f"NOT KEPT from {task}'s working folder: {name_some(parts, 8)}.{limit} "
        "Write what must be kept under TFRUN_OUTPUT_DIR."
    )
