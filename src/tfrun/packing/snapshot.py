"""Choosing the files of a local job that are code or configuration, and copying them.

This is done at every start, beside any amount of data. So what the programs import or name is found first, with no
folder listed, and the search for the rest is bounded.
"""

from __future__ import annotations

import contextlib
import glob
import heapq
import itertools
import os
import re
import shutil
import stat
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tfrun.core.job import Program
from tfrun.packing import imports
from tfrun.runtime.debug import suppress
from tfrun.runtime.files import is_inside, is_settled, strict_stamp

MAX_FILES, MAX_BYTES = 5000, 64 * 2**20
MAX_CONFIG_BYTES = 2**20
MAX_ENTRIES, MAX_ENTRIES_A_FOLDER = 30_000, 3000
_CODE = (".py", *imports.SHELL_SUFFIXES)
_CONFIG = (
    *(".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".config", ".gin", ".env", ".flags", ".properties"),
    *(".jsonnet", ".libsonnet", ".json5", ".jsonc", ".pbtxt", ".textproto", ".prototxt", ".sql", ".j2"),
)
# These hold data or a job's own state as often as settings.
_MAYBE_CONFIG = (".json", ".txt", ".xml")
_CONFIG_NAME = re.compile(r"conf|cfg|param|setting|option|flags|args", re.IGNORECASE)
_STATE_NAME = re.compile(
    r"state|status|progress|checkpoint|ckpt|result|metric|history|count|done|log|^(resume|latest|epoch|scores?)\.",
    re.IGNORECASE,
)
_NOT_CODE = ("__pycache__", "node_modules", "site-packages")
OUTPUT_FOLDER = re.compile(r"(runs?|out(puts?)?|logs?|checkpoints?|ckpts?|results?|wandb|mlruns|multirun|backups?)")
# A folder with more files of one kind, or more folders, than this is taken for data.
_MANY = 100


@dataclass
class Snapshot:
    # By their names under the root: the files that were copied, with their stamps, and those past the limits.
    stamps: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)


class Earlier(NamedTuple):
    """A copy of the same root. A file that has not changed since is linked to that."""

    folder: str
    stamps: Mapping[str, str]


def take(
    root: str,
    programs: Sequence[Program],
    cwd: str,
    folders: Iterable[str],
    skipped: Collection[str],
    copy: str,
    earlier: Earlier | None = None,
) -> Snapshot:
    """Copy what the programs reach under `root`, then what is found in `folders`. Raises OSError if a write fails."""
    reach = imports.follow(programs, cwd, root)
    _remove_stale_bytecode(reach.sources)
    named = (path for path in reach.named if _is_config(path, is_named=True) or _is_shell_script(path))
    packages = [os.path.dirname(path) for path in reach.sources if os.path.basename(path) == "__init__.py"]
    found = _search([*packages, *folders], skipped)
    snapshot, room, prefix, began = Snapshot(), MAX_BYTES, os.path.join(root, ""), time.time()
    for path in dict.fromkeys([*reach.sources, *named, *found]):
        if reach.redirected and os.path.basename(path) in reach.redirected:
            continue
        is_plainly_inside = path.startswith(prefix) and "/." not in path
        name = path.removeprefix(prefix) if is_plainly_inside else os.path.relpath(path, root)
        if len(snapshot.stamps) >= MAX_FILES:
            snapshot.left_out.append(name)
            continue
        try:
            info = os.stat(path)
        except OSError:
            continue
        if not stat.S_ISREG(info.st_mode) or (info.st_size > MAX_CONFIG_BYTES and not path.endswith(_CODE)):
            continue
        stamp = strict_stamp(info) if is_settled(info, began) else ""
        if info.st_size > room:
            snapshot.left_out.append(name)
            continue
        is_linked = earlier and stamp and earlier.stamps.get(name) == stamp and _link(earlier.folder, name, copy)
        if is_linked or _copy(path, name, copy):
            snapshot.stamps[name] = stamp
            room -= info.st_size
    return snapshot


def _remove_stale_bytecode(sources: Iterable[str]) -> None:
    """Python goes by a source's size and its time in whole seconds, so it can miss an edit just after a run."""
    for folder, name in (os.path.split(path) for path in sources if path.endswith(".py")):
        for cached in glob.glob(f"{glob.escape(folder)}/__pycache__/{glob.escape(name[:-2])}*.pyc"):
            with suppress(OSError):
                if 0 <= os.path.getmtime(os.path.join(folder, name)) - os.path.getmtime(cached) < 1:
                    os.unlink(cached)


def _link(earlier: str, name: str, copy: str) -> bool:
    try:
        try:
            os.link(f"{earlier}/{name}", f"{copy}/{name}")
        except FileNotFoundError:
            os.link(f"{earlier}/{name}", _private_path(copy, name))
    except OSError:
        return False
    return True


def _copy(path: str, name: str, copy: str) -> bool:
    """Return False if it cannot be read."""
    with contextlib.ExitStack() as files:
        try:
            source = files.enter_context(open(path, "rb"))
        except (FileNotFoundError, PermissionError):
            return False
        shutil.copyfileobj(source, files.enter_context(open(private_file(copy, name), "wb")))
    return True


def private_file(folder: str, name: str) -> int:
    """Create a file that only its owner can reach, and return its descriptor."""
    return os.open(_private_path(folder, name), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)


def _private_path(folder: str, name: str) -> str:
    for part in ("", *name.split("/")[:-1]):
        folder = os.path.join(folder, part)
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
    return os.path.join(folder, os.path.basename(name))


def link_the_rest(project: str, copy: str) -> None:
    """Link all else of a project into a copy of its code, so that the copy can be sent as the project would be."""
    os.makedirs(copy, exist_ok=True)
    for folder in [folder for folder, _, _ in os.walk(copy)]:
        original = os.path.normpath(os.path.join(project, os.path.relpath(folder, copy)))
        with suppress(FileNotFoundError, NotADirectoryError):
            for name in os.listdir(original):
                source, link = os.path.join(original, name), os.path.join(folder, name)
                if not os.path.lexists(link):
                    os.symlink(source, link)
                elif os.path.isfile(link) and os.access(source, os.X_OK):
                    os.chmod(link, 0o700)


def _is_config(path: str, is_named: bool) -> bool:
    if not path.endswith(_MAYBE_CONFIG):
        return path.endswith(_CONFIG)
    folder, name = os.path.split(path)
    if _CONFIG_NAME.search(name) or _CONFIG_NAME.match(os.path.basename(folder)):
        return True
    return not _STATE_NAME.search(name) and (is_named or name.endswith(".json"))


def _is_shell_script(path: str) -> bool:
    return not os.path.splitext(path)[1] and os.access(path, os.X_OK) and os.path.getsize(path) < 2**17


def _search(folders: list[str], skipped: Collection[str]) -> Iterator[str]:
    """The nearest folders first, and those that look like data last. Of a home folder, only its top is read."""
    home = os.path.realpath(os.path.expanduser("~"))
    queue = [(0, 0, number, folder) for number, folder in enumerate(folders)]
    seen, budget, order = set(skipped), MAX_ENTRIES, itertools.count(len(queue))
    while queue and budget > 0:
        doubt, depth, _, folder = heapq.heappop(queue)
        if folder in seen:
            continue
        seen.add(folder)
        files, inner, count = _list(folder, MAX_ENTRIES_A_FOLDER if depth else MAX_ENTRIES // 3)
        # Opening a folder costs about as much as reading this many entries.
        budget -= count + 10
        if depth and ("pyvenv.cfg" in files or "conda-meta" in inner):
            continue
        code = [name for name in files if name.endswith(_CODE)]
        is_output = depth and OUTPUT_FOLDER.fullmatch(os.path.basename(folder))
        doubt = 0 if "__init__.py" in files else doubt + bool(is_output or (len(inner) > _MANY and not code))
        configs = [
            name
            for name in files
            if not (doubt or name.endswith(_CODE)) and _is_config(os.path.join(folder, name), is_named=False)
        ]
        if sum(name.endswith(_MAYBE_CONFIG) for name in configs) > _MANY:
            configs = [name for name in configs if not name.endswith(_MAYBE_CONFIG) or _CONFIG_NAME.search(name)]
        yield from map(os.path.join(folder, "").__add__, sorted([*code, *configs]))
        if not is_inside(home, os.path.realpath(folder)):
            for name in sorted(name for name in inner if name[0] != "." and name not in _NOT_CODE):
                heapq.heappush(queue, (doubt, depth + 1, next(order), os.path.join(folder, name)))


def _list(folder: str, most: int) -> tuple[list[str], list[str], int]:
    """The files that may be code or configuration, the folders, and how many entries were read."""
    files, inner, count = [], [], 0
    wanted = (*_CODE, *_CONFIG, *_MAYBE_CONFIG)
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in itertools.islice(entries, most):
            count += 1
            if entry.is_dir(follow_symlinks=False):
                inner.append(entry.name)
            elif entry.name.endswith(wanted):
                files.append(entry.name)
    return files, inner, count
