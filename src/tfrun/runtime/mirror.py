"""Keeping a task's output folder and the job's store alike, where tasks share no folder."""

from __future__ import annotations

import contextlib
import io
import json
import os
import time

from tfrun.runtime.files import list_files, path_in, replacing, stamp
from tfrun.runtime.stores import Store

# TensorFlow's file that names the checkpoint to restore. The store must never hold it without that checkpoint.
_POINTER = "checkpoint"
_PULLED = "pulled"
_SETTLED_S = 2.0
# A file that is always growing, such as TensorBoard's, is copied this often.
_UNSETTLED_COPY_S = 60.0


class Mirror:
    """Remembers, in `state_path`, how each file stood here and in the store when the two were last equal."""

    def __init__(self, folder: str, store: Store, state_path: str) -> None:
        self._folder, self._store, self._state_path = folder, store, state_path
        self._waiting_since: dict[str, float] = {}
        self._store_id = ""
        self._known: dict[str, list[str]] = {}
        with contextlib.suppress(OSError, ValueError), open(state_path) as file:
            self._store_id, self._known = json.load(file)

    def use_store(self, store_id: str, leads: bool) -> None:
        """A store with a new id has lost what it held, so the files that this task wrote are sent again.

        Its copies of other tasks' files may be stale. Only the task that `leads` sends those, where they are missing.
        """
        if store_id == self._store_id:
            return
        pulled = {name: known for name, known in self._known.items() if _PULLED in known}
        if leads and pulled:
            here = list_files(self._folder)
            for name in sorted(set(pulled) - set(self._store.versions()), key=_is_pointer):
                if name in here and not self._differs(name, here[name]) and self._send(name):
                    self._known[name].append(_PULLED)
                    pulled[name] = self._known[name]
        self._store_id, self._known = store_id, pulled

    def pull(self) -> None:
        """Make the folder hold what the store does. The task must not be running."""
        versions, here = self._store.versions(), list_files(self._folder)
        try:
            for name, version in versions.items():
                if name not in here or self._known.get(name, [])[:2] != [stamp(here[name]), version]:
                    path = path_in(self._folder, name)
                    with contextlib.suppress(FileNotFoundError):
                        with replacing(path) as file:
                            self._store.get(name, file)
                        self._known[name] = [stamp(os.stat(path)), version, _PULLED]
            for name in set(self._known) - set(versions):
                if name in here and self._known[name][0] == stamp(here[name]):
                    os.unlink(os.path.join(self._folder, name))
                del self._known[name]
        finally:
            self._save_state()

    def push(self, running: bool) -> None:
        """Send what has changed: data first, then the pointers to it, and only then remove what is gone."""
        pointers = self._changed_pointers()
        # Listed after the pointers were read, so every file that they name is complete and in this list.
        here = list_files(self._folder)
        steady = {name for name in pointers if name in here and stamp(here[name]) == pointers[name][0]}
        unsent = {name for name in here if _is_pointer(name) and self._differs(name, here[name])} - steady
        due = [
            name
            for name, stat in here.items()
            if not _is_pointer(name)
            and self._differs(name, stat)
            and (not running or any(_under(name, pointer) for pointer in steady) or self._has_settled(name, stat))
        ]
        gone = set(self._known) - set(here)
        if not (due or steady or gone):
            return
        try:
            for name in due:
                if not self._send(name) and not _is_scratch(name):
                    unsent.update(pointer for pointer in steady if _under(name, pointer))
            for name in steady - unsent:
                self._known[name] = [pointers[name][0], self._store.put(name, io.BytesIO(pointers[name][1]))]
            # A file that replaces another may not have been sent yet, and until then the old one is all there is.
            waiting = unsent | {
                name for name in self._waiting_since if name in here and self._differs(name, here[name])
            }
            for name in sorted(gone, key=_is_pointer, reverse=True):
                if not any(_under(name, other) for other in waiting if _is_pointer(other) or other not in self._known):
                    self._store.remove(name)
                    del self._known[name]
        finally:
            self._save_state()

    def _changed_pointers(self) -> dict[str, tuple[str, bytes]]:
        pointers = {}
        for name, stat in list_files(self._folder).items():
            if _is_pointer(name) and self._differs(name, stat):
                with contextlib.suppress(FileNotFoundError), open(os.path.join(self._folder, name), "rb") as file:
                    pointers[name] = (stamp(os.fstat(file.fileno())), file.read())
        return pointers

    def _differs(self, name: str, stat: os.stat_result) -> bool:
        return self._known.get(name, [""])[0] != stamp(stat)

    def _has_settled(self, name: str, stat: os.stat_result) -> bool:
        now = time.time()
        return now - stat.st_mtime >= _SETTLED_S or now - self._waiting_since.setdefault(name, now) >= _UNSETTLED_COPY_S

    def _send(self, name: str) -> bool:
        """Return whether the file was still there."""
        try:
            with open(os.path.join(self._folder, name), "rb") as file:
                self._known[name] = [stamp(os.fstat(file.fileno())), self._store.put(name, file)]
        except FileNotFoundError:
            return False
        self._waiting_since.pop(name, None)
        return True

    def _save_state(self) -> None:
        with contextlib.suppress(OSError), replacing(self._state_path) as file:
            file.write(json.dumps([self._store_id, self._known]).encode())


def _is_pointer(name: str) -> bool:
    return os.path.basename(name) == _POINTER


def _is_scratch(name: str) -> bool:
    """What TensorFlow writes on the way to a checkpoint, and renames or removes."""
    return any(mark in name for mark in ("_temp/", "workertemp_", ".tmp", ".tempstate"))


def _under(name: str, beside: str) -> bool:
    """Whether a file is in the same folder as another, or below it."""
    folder = os.path.dirname(beside)
    return not folder or name.startswith(f"{folder}/")
