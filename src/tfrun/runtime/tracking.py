"""Records of the processes that tfrun has started, by which they are killed after their agent has died.

A process is known by its pid and start time, which it cannot change and no later process shares. Each record is a file
in a job's scratch folder.
"""

from __future__ import annotations

import json
import os
import signal
import time
from typing import Iterable

from tfrun.runtime import processes
from tfrun.runtime.debug import suppress
from tfrun.runtime.processes import Process

SUFFIX = ".pids"
_FORMAT = 1
_SPARED = "spared"
# For this long after a record was last written, a dead leader's group id is assumed not to have been reused.
_FRESH_S = 60.0
_RECHECK_S = 0.005


class Record:
    def __init__(self, path: str, with_children: bool = True) -> None:
        """Without `with_children`, a process's children are killed only if they are in its group or session."""
        self._path, self._with_children = path + SUFFIX, with_children
        self._written: dict[str, str] | None = None

    def write(self, pids: Iterable[int]) -> None:
        """Replace the record. A full disk does not stop the task, so this never raises."""
        started = {str(process.pid): process.started for process in map(processes.find, pids) if process}
        with suppress(OSError):
            if started == self._written:
                os.utime(self._path)
                return
            record = {"format": _FORMAT, "boot": processes.boot_id(), "with_children": self._with_children}
            with open(f"{self._path}.new", "w") as file:
                json.dump({**record, "started": started}, file)
            os.replace(f"{self._path}.new", self._path)
            self._written = started


def record_agent(folder: str, task: str, pid: int) -> None:
    # One of its children may be a fork server, under which other agents' tasks run.
    Record(os.path.join(folder, f"{task}.agent"), with_children=False).write([pid])


def record_shared(folder: str, pid: int, outlives_job: bool = False) -> None:
    """Record a process that serves several tasks, and so is killed only with the whole job, if at all."""
    Record(os.path.join(folder, f"{_SPARED if outlives_job else 'shared'}-{pid}")).write([pid])


def is_alive(path: str) -> bool:
    """Whether any process of the Record at `path` still runs."""
    with suppress(OSError, ValueError, KeyError), open(path + SUFFIX) as file:
        record = json.load(file)
        found = ((processes.find(int(pid)), started) for pid, started in record["started"].items())
        return record["boot"] == processes.boot_id() and any(each and each.started == at for each, at in found)
    return False


def remember(folder: str) -> Known:
    """All the records as they are now, for a folder that may be removed before their processes are killed."""
    known = Known()
    known.read(folder, "")
    return known


def kill_recorded(folder: str, task: str, timeout_s: float, remembered: Known | None = None) -> None:
    """Kill the processes of a task, or of all tasks, and those that they started. Wait until they are gone."""
    deadline = time.monotonic() + timeout_s
    known = remembered or Known()
    paths = known.read(folder, task)
    while time.monotonic() < deadline:
        # Stopped first: a killed parent's newest children could no longer be told from strangers.
        found, new = known.search()
        for pid in new:
            processes.send_signal(pid, signal.SIGSTOP)
        if new:
            # An agent may have recorded more before it stopped.
            paths = known.read(folder, task)
        elif found:
            for pid in found:
                processes.send_signal(pid, signal.SIGKILL)
            time.sleep(_RECHECK_S)
        else:
            for path in paths:
                with suppress(OSError):
                    os.unlink(path)
            return


class Known:
    """The processes that are ours for certain."""

    def __init__(self) -> None:
        self._started: dict[int, str] = {}
        self._without_children: set[int] = set()
        self._fresh: set[int] = set()
        self._found: set[int] = set()
        self._spared: set[int] = set()

    def read(self, folder: str, task: str) -> list[str]:
        """Add the records of a task, and return their paths."""
        try:
            names = [name for name in os.listdir(folder) if name.endswith(SUFFIX)]
        except OSError:
            return []
        paths = [os.path.join(folder, name) for name in names if not task or name.startswith(f"{task}.")]
        for path in paths:
            with suppress(OSError, ValueError, KeyError), open(path) as file:
                record = json.load(file)
                if (record["format"], record["boot"]) != (_FORMAT, processes.boot_id()):
                    continue
                started = {int(pid): at for pid, at in record["started"].items()}
                if os.path.basename(path).startswith(_SPARED):
                    self._spared.update(started)
                    continue
                self._started = {**started, **self._started}
                if task and not record["with_children"]:
                    self._without_children.update(started)
                if time.time() - os.path.getmtime(path) < _FRESH_S:
                    self._fresh.update(started)
        return paths

    def search(self) -> tuple[set[int], set[int]]:
        """The pids of ours that are alive, and those of them that no earlier search found."""
        alive = {process.pid: process for process in processes.everything()}
        ours = {pid for pid, started in self._started.items() if pid in alive and alive[pid].started == started}
        # The group or session of a leader of ours is ours, but a dead leader's id may have been used again since.
        dead = self._started.keys() - alive.keys()
        leaders = (dead & self._fresh) | (dead & {each for pid in ours for each in _ids(alive[pid])})
        while True:
            leading, parents = (leaders | ours) - {0, 1}, ours - self._without_children
            more = {pid for pid, each in alive.items() if each.parent in parents or leading & _ids(each)} - ours
            more -= {os.getpid(), *self._spared}
            if not more:
                break
            ours |= more
        ours -= {0, 1, os.getpid()}
        self._started.update({pid: alive[pid].started for pid in ours})
        new, self._found = ours - self._found, ours | self._found
        return ours, new


def _ids(process: Process) -> set[int]:
    return {process.group, process.session}
