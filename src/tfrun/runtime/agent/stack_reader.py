"""The agent's side of `stacks`. The other side is in payload/hook/_tfrun_hook/stacks.py.

A thread in the task answers when its pipe is opened, which needs the interpreter's lock. If native code holds that
lock, a signal has `faulthandler` write the stacks instead. That comes second because it reads frames with no lock,
which is safe only while no other thread can change them.
"""

from __future__ import annotations

import linecache
import os
import re
import signal
import time
from typing import Callable, Tuple, Union

from tfrun.core import stacks
from tfrun.core.stacks import Frame, Thread
from tfrun.frameworks import FRAMEWORKS
from tfrun.runtime import processes
from tfrun.runtime.agent.launch import PAYLOAD_DIR
from tfrun.runtime.debug import suppress
from tfrun.runtime.net.loop import Loop

# A task's threads, the main one first, or why there are none to show.
StacksOrProblem = Union[Tuple[Thread, ...], str]

_THREAD_TIMEOUT_S = 2.0
TIMEOUT_S = 5.0
_LOOK_INTERVAL_S = 0.05
_MOST_BYTES = 2**20
_MOST_THREADS = 24
_MOST_CODE_CHARS = 160
_HEADER = re.compile(r"(?:Current thread|Thread) 0x0*([0-9a-f]+)(?: \[(.*)\])? \(most recent call first\):")
_FRAME = re.compile(r'  File "(.*)", line (\d+|\?+) in (.*)')
_PACKAGED = re.compile(r".*/(?:site|dist)-packages/(.*)")
_STANDARD = re.compile(r".*/lib(?:64)?/python\d[\d.]*t?/(.*)|(<frozen .*>)|.*/(__autograph_generated_file).*")
_FRAMEWORKS = (*(module for each in FRAMEWORKS.values() for module in each.modules), "absl", "tfrun/")
_SAME_CALL = "The main thread has run no Python since the last question."
_OWN_THREAD = "_answer_for_stacks"


class StackReader:
    def __init__(self, loop: Loop, folder: str, group: int, pid: int | None = None) -> None:
        """With no `pid`, it reads the task's first process that has the hook."""
        # What the task has written only because it was asked, which is no sign of its own work.
        self.answered_bytes = 0
        # Whether the main thread was still in the native call in which the last reading found it.
        self.is_in_same_call = False
        self._loop, self._folder, self._group, self._pid = loop, folder, group, pid
        self._waiting: list[Callable[[StacksOrProblem], None]] = []
        self._insists = False

    def read(self, done: Callable[[StacksOrProblem], None], insist: bool = True) -> None:
        """Call `done` within TIMEOUT_S. With `insist`, a task whose thread does not answer is sent SIGURG."""
        self._waiting.append(done)
        self._insists |= insist
        if len(self._waiting) > 1:
            return
        hooked = (
            each.pid for each in processes.descendants(self._group) if os.path.exists(self._path(each.pid, "txt"))
        )
        pid = next((each for each in hooked if self._pid in (None, each)), None)
        self.is_in_same_call = False
        if self._is_stopped(pid):
            self._finish(stacks.STOPPED)
        elif pid is None:
            self._finish(stacks.NO_PYTHON if self._pid is None else stacks.FINISHED)
        else:
            with suppress(OSError):
                os.truncate(self._path(pid, "txt"), 0)
                os.close(os.open(self._path(pid, "ask"), os.O_WRONLY | os.O_NONBLOCK))
            self._await(pid, time.monotonic(), "", signalled=False)

    def _await(self, pid: int, asked_at: float, before: str, signalled: bool) -> None:
        text, waited_s = self._written(pid), time.monotonic() - asked_at
        # faulthandler writes word by word, and marks no end.
        if text.endswith("\n") and (not signalled or text == before):
            self.answered_bytes += len(text)
            self.is_in_same_call = _SAME_CALL in text
            self._finish(parse(text, _folder_of(pid)) or stacks.NO_ANSWER)
            return
        if self._is_stopped(pid):
            self._finish(stacks.STOPPED)
            return
        if waited_s > _THREAD_TIMEOUT_S and not signalled:
            if not _has_open(pid, self._path(pid, "txt")):
                self._finish(stacks.NO_PYTHON)
                return
            signalled = self._insists and processes.send_signal(pid, signal.SIGURG)
        if waited_s > (TIMEOUT_S if signalled else _THREAD_TIMEOUT_S):
            self._finish(stacks.NO_ANSWER)
        else:
            self._loop.later(_LOOK_INTERVAL_S, lambda: self._await(pid, asked_at, text, signalled))

    def _is_stopped(self, pid: int | None) -> bool:
        """Whether a signal has stopped the Python process, or the task's own, which may be a shell above it."""
        found = map(processes.find, {pid or self._group, self._group})
        return any(process and process.stopped for process in found)

    def _written(self, pid: int) -> str:
        try:
            with open(self._path(pid, "txt"), errors="replace", encoding="utf-8") as file:
                return file.read(_MOST_BYTES)
        except OSError:
            return ""

    def _finish(self, seen: StacksOrProblem) -> None:
        waiting, self._waiting, self._insists = self._waiting, [], False
        for done in waiting:
            done(seen)

    def _path(self, pid: int, ending: str) -> str:
        return os.path.join(self._folder, f"{pid}.{ending}")


def parse(text: str, folder: str) -> tuple[Thread, ...]:
    """Read faulthandler's form, in which the main thread is the last. `folder` is the one that the task runs in."""
    found: dict[str, tuple[str, list[tuple[str, int, str]]]] = {}
    stack: list[tuple[str, int, str]] = []
    for line in text.splitlines():
        header, frame = _HEADER.fullmatch(line), _FRAME.fullmatch(line)
        if header:
            # A late answer to an earlier question may come first.
            found.pop(header[1], None)
            stack = []
            found[header[1]] = (header[2] or "", stack)
        elif frame:
            stack.insert(0, (frame[1], int(frame[2]) if frame[2].isdigit() else 0, frame[3]))
    if not found:
        return ()
    *others, (_, main) = found.values()
    kept = [(name, frames) for name, frames in others if frames and frames[0][2] != _OWN_THREAD]
    # With no script in sight, the user's code is an installed package.
    installed = all(_library_name(path) for path, _, _ in main)
    threads = [
        Thread(name, tuple(_frame(folder, installed, *frame) for frame in frames))
        for name, frames in (("main", main), *kept)
    ]
    linecache.clearcache()
    return (threads[0], *sorted(threads[1:], key=lambda thread: not thread.own_places))[:_MOST_THREADS]


def _frame(folder: str, installed: bool, path: str, line: int, function: str) -> Frame:
    name = _library_name(path)
    if name and not (installed and _PACKAGED.fullmatch(path) and not name.startswith(_FRAMEWORKS)):
        return Frame(name, line, function, own=False)
    code = linecache.getline(os.path.join(folder, path), line).strip()[:_MOST_CODE_CHARS]
    return Frame(name or (path[len(folder) + 1 :] if path.startswith(folder + os.sep) else path), line, function, code)


def _library_name(path: str) -> str:
    if path.startswith(PAYLOAD_DIR):
        return f"tfrun/{os.path.basename(path)}"
    match = _PACKAGED.fullmatch(path) or _STANDARD.fullmatch(path)
    return next(filter(None, match.groups()), "") if match else ""


def _folder_of(pid: int) -> str:
    try:
        return os.readlink(f"/proc/{pid}/cwd")
    except OSError:
        return os.getcwd()


def _has_open(pid: int, path: str) -> bool:
    """Whether the process still has the stacks file open, and so can answer. True if /proc cannot tell."""
    try:
        return os.path.realpath(path) in processes.open_files(pid)
    except OSError:
        return True
