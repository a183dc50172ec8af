"""Imports the framework once, and forks a task's process from that for each request.

The hook loads this while Python starts, in a process that has the task's own command line. `serve` returns only in a
forked process, and Python then goes on to run the script itself. That is why `__main__`, `sys.path`, tracebacks and
the exit are as in a cold start: nothing imitates them.

    agent ··· parent ── waiter ── the task's process
"""

from __future__ import annotations

import array
import contextlib
import importlib
import json
import os
import select
import signal
import socket
import sys
import time
import warnings
from typing import Any, Callable

from _tfrun_hook import early_import, preamble, saved_code  # type: ignore[import-not-found]

_WAITER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "fork_waiter.py")
_RANKS = os.path.join(os.path.dirname(_WAITER), "ranks.py")
_ROOM = "TFRUN_ROOM"
_PR_SET_CHILD_SUBREAPER = 36
_REQUEST_FDS = 3
_HOLD_POLL_S = 0.5
# A hold that is touched this often while a server has no agent is being used by jobs that need another.
_PASSED_OVER = 20


def serve(settings: dict[str, Any]) -> Callable[[], None]:
    """Return what to call just before the script runs.

    Raises if a forked process might differ from a cold one. The agents then see the socket close, and start cold.
    """
    os.environ.pop(_ROOM, None)
    # A cold task does not inherit these as ignored either.
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def read_recipe() -> Any:
        if saved_code.has_edits():
            raise RuntimeError("the files that would be read here are not those that will run")
        return preamble.recipe_of(settings["program"], os.getcwd(), settings["modules"], settings["own_names"])

    recipe = read_recipe()
    effects = early_import.follow(
        recipe, settings["own_names"], settings["modules"][0], settings["import_ahead"], settings["scratch"]
    )
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    held = _Held(settings["hold"], recipe, lambda: read_recipe() == recipe) if settings["hold"] else None
    listener = socket.socket(fileno=settings["listener"])
    stdout, stderr, channel = _fork_on_request(listener, lambda: read_recipe() == recipe, held)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setpgid(0, 0)
    request = json.loads(_read_line(channel))
    _take_variables(settings["own_names"], request["variables"])
    _fork_under_waiter(channel, stdout, stderr)
    # The agent may have given up and started cold.
    if not os.read(channel, 1):
        os._exit(1)
    os.close(channel)
    for number, fd in enumerate((stdout, stderr), 1):
        os.dup2(fd, number)
        os.close(fd)
    for argv in (sys.argv, getattr(sys, "orig_argv", None)):
        if argv:
            argv[len(argv) - settings["argument_count"] :] = request["arguments"]
    if settings["ranks"]:
        _fork_ranks(settings["ranks"])
    early_import.after_last_fork()
    # Python's own generator is seeded anew by the fork. NumPy's and PyTorch's are not.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
    return lambda: early_import.show_when_imported(effects)


def _fork_ranks(count: int) -> None:
    with open(_RANKS, "rb") as file:
        names: dict[str, Any] = {"__name__": "tfrun_ranks"}
        exec(compile(file.read(), _RANKS, "exec"), names)
    names["fork"](count)


class _Held:
    """What a server that outlives its job must check. runtime/holding.py has the rule for how long it may."""

    def __init__(self, hold_file: str, recipe: Any, is_current: Callable[[], bool]) -> None:
        self._hold_file, self._recipe, self._is_current, self._cwd = hold_file, recipe, is_current, os.getcwd()
        files = (vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
        # A folder's time shows a package that is new.
        self._paths = [
            *(each for each in files if isinstance(each, str)),
            *(each for each in sys.path if "-packages" in each),
        ]
        self._stamps = self._read_stamps()
        self._touches: set[float] = set()

    def suits_new_job(self) -> bool:
        self._touches.clear()
        # On a cluster the folder has been made anew.
        os.chdir(self._cwd)
        importlib.invalidate_caches()
        is_shadowed = early_import.shadowing_file(self._recipe.folders)
        return self._read_stamps() == self._stamps and not is_shadowed and self._is_current()

    def is_worth_keeping(self) -> bool:
        with contextlib.suppress(OSError, ValueError), open(self._hold_file) as file:
            touched_at = os.fstat(file.fileno()).st_mtime
            self._touches.add(touched_at)
            return time.time() < touched_at + json.load(file)["seconds"] and len(self._touches) < _PASSED_OVER
        return False

    def _read_stamps(self) -> list[object]:
        def stamp(path: str) -> object:
            try:
                found = os.stat(path)
            except OSError:
                return None
            return found.st_ino, found.st_size, found.st_mtime_ns

        return list(map(stamp, self._paths))


def _fork_on_request(listener: socket.socket, is_current: Callable[[], bool], held: _Held | None) -> list[int]:
    """Return in a child, with the descriptors that came with its request. Exit when the last agent has gone."""
    agents: list[socket.socket] = []
    while True:
        waiting = select.select([listener, *agents], [], [], None if agents or not held else _HOLD_POLL_S)[0]
        if held and not waiting and not held.is_worth_keeping():
            os._exit(0)
        for ready in waiting:
            if ready is listener:
                if held and not held.suits_new_job():
                    os._exit(0)
                agents.append(listener.accept()[0])
                with contextlib.suppress(OSError):
                    agents[-1].sendall(b"%d\n" % os.getsid(0))
                continue
            fds = _receive_fds(ready)
            if not fds:
                agents.remove(ready)
                ready.close()
                if not (agents or held):
                    os._exit(0)
            elif not is_current():
                raise RuntimeError("the program has been edited since the import")
            elif _fork() == 0:
                for sock in (listener, *agents):
                    sock.close()
                return fds
            for fd in fds:
                os.close(fd)


def _receive_fds(agent: socket.socket) -> list[int]:
    fds = array.array("i")
    with contextlib.suppress(OSError):
        for _, _, data in agent.recvmsg(1, socket.CMSG_SPACE(_REQUEST_FDS * fds.itemsize))[1]:
            fds.frombytes(data)
    return list(fds)


def _fork() -> int:
    with warnings.catch_warnings():
        # Python warns of OpenBLAS's threads, which that library stops and starts around a fork.
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()


def _read_line(fd: int) -> bytes:
    data = b""
    while not data.endswith(b"\n"):
        more = os.read(fd, 2**16)
        if not more:
            raise EOFError
        data += more
    return data


def _take_variables(own_names: list[str], variables: dict[str, str]) -> None:
    """Set the task's own variables, also in /proc/PID/environ, which `ps` shows. `_ROOM` kept space there for them."""
    early_import.assign(dict.fromkeys(own_names))
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as shown, open("/proc/self/stat", "rb") as stat:
        entries = shown.read().split(b"\0")
        for place, entry in enumerate(entries):
            name, new = os.fsdecode(entry.partition(b"=")[0]), b""
            if name == _ROOM:
                for own in sorted((os.fsencode(f"{key}={value}\0") for key, value in variables.items()), key=len):
                    new += own if len(new + own) < len(entry) else b""
            if name == _ROOM or name in own_names:
                entries[place] = new.ljust(len(entry))
        with open("/proc/self/mem", "r+b", buffering=0) as memory:
            memory.seek(int(stat.read().rpartition(b")")[2].split()[47]))
            memory.write(b"\0".join(entries))
    os.environ.update(variables)


def _fork_under_waiter(channel: int, *streams: int) -> None:
    """Return in the task's process. This one becomes the waiter, by an exec that gives its memory back."""
    import ctypes

    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    pid = _fork()
    if pid == 0:
        return
    os.setpgid(pid, pid)
    os.write(channel, b"%d %d\n" % (pid, os.getpid()))
    for fd in streams:
        os.close(fd)
    os.set_inheritable(channel, True)
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    os.execve(sys.executable, [sys.executable, "-S", _WAITER, str(channel), str(pid)], env)
