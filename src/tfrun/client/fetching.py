"""`fetch`: the outputs are copied aside whole, compared with what the folder holds, and only then moved in."""

from __future__ import annotations

import contextlib
import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping

from tfrun.backends.base import Job
from tfrun.backends.copying import store_errors
from tfrun.client.outputs import Outputs, open_outputs
from tfrun.config.text_files import shown
from tfrun.core.errors import BadInput
from tfrun.core.units import name_some, plural
from tfrun.runtime.files import PARTIAL_SUFFIX, is_inside
from tfrun.runtime.storage.checkpoints import is_pointer
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.storage.store import LINK_SUFFIX, FileInfo


def fetch(job: Job, destination: str, force: bool) -> bool:
    """Return whether the job has outputs. If it has none, no folder is made."""
    # Before they are released, so that a second `fetch` and `--resume` find them too.
    is_home = job.bring_home()
    try:
        with contextlib.ExitStack() as cleanup:
            with open_outputs(job) as outputs:
                files = outputs.list()
                _refuse_own_outputs(outputs, destination)
                if not force:
                    _refuse_overwriting(_of_another_size(files, destination), destination)
                staged = cleanup.enter_context(_staging_folder(destination)) if files else None
                if staged:
                    outputs.copy_to(staged)
            if staged:
                with store_errors():
                    _move_in(staged, destination, force)
    except OSError as error:
        raise BadInput(
            f"cannot copy the outputs to {shown(destination)} ({error.strerror}). Choose another folder."
        ) from error
    if is_home:
        job.release()
    return bool(files)


def _refuse_own_outputs(outputs: Outputs, destination: str) -> None:
    for store in outputs.layers:
        if isinstance(store, FolderStore) and is_inside(os.path.realpath(destination), os.path.realpath(store.root)):
            raise BadInput(f"{shown(destination)} is inside the job's own outputs. Choose another folder.")


def _of_another_size(files: Mapping[str, FileInfo], destination: str) -> list[str]:
    """The outputs that the destination has in another size, but for checkpoint pointers, which may be rewritten."""
    paths = ((name, os.path.join(destination, name)) for name in files if not is_pointer(name))
    return [name for name, path in paths if os.path.isfile(path) and os.path.getsize(path) != files[name].size]


def _refuse_overwriting(names: list[str], destination: str) -> None:
    if names:
        raise BadInput(
            f"{shown(destination)} holds {plural(len(names), 'file')} that the job's would overwrite: "
            f"{name_some(names)}. Nothing was changed. Choose another folder, or add --force."
        )


@contextlib.contextmanager
def _staging_folder(destination: str) -> Iterator[str]:
    """A temporary folder on the destination's file system, so that moving in is only renaming."""
    parent = destination if os.path.lexists(destination) else os.path.dirname(destination)
    os.makedirs(parent, exist_ok=True)
    folder = os.path.join(parent, f".{os.urandom(4).hex()}{PARTIAL_SUFFIX}")
    os.mkdir(folder)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _move_in(staged: str, destination: str, force: bool) -> None:
    if not os.path.lexists(destination):
        os.rename(staged, destination)
        return
    names = [name.removesuffix(LINK_SUFFIX) for name in FolderStore(staged).list()]
    obstacles = _obstacles([name for name in names if not _is_same(name, staged, destination)], destination)
    folders = [name for name in obstacles if _is_folder(os.path.join(destination, name))]
    if folders:
        raise BadInput(
            f"{shown(destination)} has a folder where the job has a file or a link: {name_some(folders)}. "
            "Nothing was changed. Move it away, or choose another folder."
        )
    if not force:
        _refuse_overwriting(obstacles, destination)
    # A link in the way is replaced, and never written through. A file is replaced in one step, below.
    for name in set(obstacles) - set(names):
        os.unlink(os.path.join(destination, name))
    replaced = set(obstacles)
    for name in sorted(names, key=is_pointer):
        target = os.path.join(destination, name)
        if name in replaced or not os.path.lexists(target):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.replace(os.path.join(staged, name), target)


def _is_same(name: str, staged: str, destination: str) -> bool:
    new, old = os.path.join(staged, name), os.path.join(destination, name)
    if os.path.islink(new):
        return os.path.islink(old) and os.readlink(old) == os.readlink(new)
    return os.path.isfile(old) and filecmp.cmp(new, old, shallow=False)


def _obstacles(names: Iterable[str], destination: str) -> list[str]:
    """For each name, what is there under it, or the first thing on the way to it that is not a folder."""
    found = []
    for name in names:
        parts = name.split("/")
        for way in ("/".join(parts[:end]) for end in range(1, len(parts) + 1)):
            path = os.path.join(destination, way)
            if os.path.lexists(path) and (way == name or not _is_folder(path)):
                found.append(way)
                break
    return list(dict.fromkeys(found))


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
