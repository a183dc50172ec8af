"""What a client can have done on a host, besides reading and writing files.

The client sends this module's source over `ssh`, after those in `link.SERVICE_MODULES`, which are all that it may
import of tfrun. So a verb works on a host that has nothing of tfrun, and leaves nothing there.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import glob
import json
import os
import select
import shutil
import socket
import subprocess
import sys
import tarfile
import time
from typing import Any, Callable, Iterator, Mapping

from tfrun.backends.remote.host import capacity, layout
from tfrun.backends.remote.host.variables import changed
from tfrun.payload.hook._tfrun_hook import interfaces
from tfrun.runtime import holding, processes, tracking
from tfrun.runtime.debug import suppress
from tfrun.runtime.record import log_files
from tfrun.runtime.storage import remote
from tfrun.runtime.storage.folder import FolderStore

_ABANDONED_S = 86400.0
_DYING_S = 10.0
_REACH_TIMEOUT_S = 3.0
_CHUNK_BYTES = 2**20
_PRINT_ENVIRONMENT = "import json, os; print(); print(json.dumps(dict(os.environ)))"

CALLS: dict[str, Callable[..., Any]] = {}
# What stays open for a later call: a socket that peers probe, and one to relay.
_open: dict[str, socket.socket] = {}


def _call(function: Callable[..., Any]) -> Callable[..., Any]:
    CALLS[function.__name__] = function
    return function


@_call
def resolve(path: str) -> str:
    return os.path.realpath(os.path.join(os.path.expanduser("~"), os.path.expanduser(path)))


@_call
def describe(with_gpus: bool, hold_key: str = "") -> dict[str, Any]:
    networks = interfaces.networks() if sys.platform == "linux" else []
    return {
        "system": f"{sys.platform} {os.uname().machine}",
        "python": sys.version.split()[0],
        "boot": processes.boot_id(),
        "networks": [[name, address, mask] for name, address, mask, _ in networks],
        "capacity": capacity.measure(with_gpus, hold_key),
    }


@_call
def names(folder: str) -> list[str] | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.listdir(folder)
    return None


@_call
def age_s(path: str) -> float | None:
    with suppress(FileNotFoundError):
        return time.time() - os.path.getmtime(path)
    return None


@_call
def tail(path: str, count: int = 4096) -> str:
    with suppress(OSError), open(path, "rb") as file:
        file.seek(max(os.fstat(file.fileno()).st_size - count, 0))
        return file.read().decode(errors="replace")
    return ""


@_call
def read_log(folder: str, inode: int, offset: int) -> tuple[int, int, str]:
    """What follows that place in a log that rotates, and the place after it. It is Latin-1, to pass for text."""
    with contextlib.ExitStack() as opened:
        found = {}
        # The newer is opened first, so that a rotation in between loses neither.
        for name in (log_files.LOG_FILE, log_files.OLDER_LOG_FILE):
            with suppress(FileNotFoundError):
                file = opened.enter_context(open(os.path.join(folder, name), "rb"))
                found[os.fstat(file.fileno()).st_ino] = file
        inodes = list(found)[::-1]
        for each in inodes[inodes.index(inode) if inode in inodes else 0 :]:
            inode, offset = each, offset if each == inode else 0
            found[each].seek(offset)
            if data := found[each].read(_CHUNK_BYTES):
                return inode, offset + len(data), data.decode("latin-1")
    return inode, offset, ""


@_call
def link(root: str, run_id: str, links: Mapping[str, str]) -> list[str]:
    """Make a run's folder, with links to these names in the cache. Return those that the cache lacks."""
    folder = os.path.join(root, layout.RUNS_DIR, run_id, layout.LINKS_DIR)
    os.makedirs(root, 0o700, exist_ok=True)
    with _locked(root):
        os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
        os.makedirs(folder, exist_ok=True)
        for name, cached in links.items():
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(folder, name))
            os.symlink(f"../../../{layout.CACHE_DIR}/{cached}", os.path.join(folder, name))
        return sorted({cached for name, cached in links.items() if not os.path.exists(os.path.join(folder, name))})


@_call
def add_to_cache(root: str, upload: str, name: str, unpack: bool) -> None:
    os.makedirs(os.path.join(root, layout.CACHE_DIR), 0o700, exist_ok=True)
    target, ready = os.path.join(root, layout.CACHE_DIR, name), f"{upload}.unpacked" if unpack else upload
    if unpack:
        with tarfile.open(upload) as tar:
            # The client made it, and has checked every link in it.
            tar.extraction_filter = getattr(tarfile, "fully_trusted_filter", None)
            tar.extractall(ready)
        os.unlink(upload)
    try:
        os.rename(ready, target)
    except OSError:
        # Another submission may have been quicker.
        if not os.path.isdir(target):
            raise
        shutil.rmtree(ready)


@_call
def discard(root: str, run_id: str, record: str | None) -> None:
    """Remove a run's folder and its record, and then whatever no other run needs."""
    runs, cache = os.path.join(root, layout.RUNS_DIR), os.path.join(root, layout.CACHE_DIR)
    if record and os.path.isdir(record):
        # Moved first, so that nobody sees half a record.
        os.makedirs(os.path.join(runs, run_id), exist_ok=True)
        os.rename(record, os.path.join(runs, run_id, f"deleted-{os.urandom(4).hex()}"))
    shutil.rmtree(os.path.join(runs, run_id), ignore_errors=True)
    with suppress(FileNotFoundError), _locked(root):
        for folder in glob.glob(f"{glob.escape(runs)}/*"):
            if _is_abandoned(folder, runs):
                shutil.rmtree(folder, ignore_errors=True)
        used = {_linked_name(each) for each in glob.glob(f"{glob.escape(runs)}/*/{layout.LINKS_DIR}/*")}
        for name in set(names(cache) or ()) - used:
            path = os.path.join(cache, name)
            # A folder that is partly removed must not pass for a whole one.
            os.rename(path, f"{path}.removed")
            shutil.rmtree(f"{path}.removed") if os.path.isdir(f"{path}.removed") else os.unlink(f"{path}.removed")
        for folder in (*glob.glob(f"{glob.escape(root)}/*"), root):
            with suppress(OSError):
                os.rmdir(folder)


def _is_abandoned(folder: str, runs: str) -> bool:
    """Whether it is of a hold that has ended and that no job is in, or of a client that was killed as it submitted."""
    if os.path.basename(folder).startswith(layout.HOLD_PREFIX):
        taker = tail(os.path.join(folder, layout.TAKEN_FILE))
        is_in_use = glob.glob(f"{glob.escape(folder)}/host-*/*/*.pids") or (taker and names(os.path.join(runs, taker)))
        return hold_left_s(folder) is None and not is_in_use
    # A job that was launched just before its client was killed has no mark, but has a log.
    marks = (os.path.join(folder, name) for name in (layout.LAUNCHED_FILE, layout.OWN_LOG))
    return (age_s(folder) or 0) > _ABANDONED_S and not any(map(os.path.exists, marks))


@_call
def unsaved_outputs(run_dir: str) -> list[str]:
    """The folders of a run's tasks that hold outputs, and whose last save did not go through."""
    marks = glob.glob(f"{glob.escape(run_dir)}/host-*/*/{layout.UNSAVED_FILE}")
    return sorted(filter(names, (os.path.join(os.path.dirname(mark), "outputs") for mark in marks)))


@_call
def hold_left_s(folder: str) -> float | None:
    return holding.left_s(os.path.join(folder, holding.HOLD_FILE))


@_call
def end_hold(root: str, folder: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(os.path.join(folder, holding.HOLD_FILE))
    discard(root, "none", None)


def _linked_name(path: str) -> str:
    with suppress(OSError):
        return os.readlink(path).partition(f"/{layout.CACHE_DIR}/")[2].partition("/")[0]
    return ""


@contextlib.contextmanager
def _locked(root: str) -> Iterator[None]:
    folder = os.open(root, os.O_RDONLY)
    try:
        # Some shared file systems have no locks.
        with suppress(OSError):
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


@_call
def rename(folder: str, new_folder: str) -> bool:
    """Return False if the new name is taken."""
    if names(new_folder):
        return False
    os.makedirs(os.path.dirname(new_folder), 0o700, exist_ok=True)
    FolderStore(os.path.join(folder, "outputs")).make_links_relative()
    try:
        os.rename(folder, new_folder)
    except OSError:
        if names(new_folder):
            return False
        raise
    return True


@_call
def copy(source: str, target: str) -> None:
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        shutil.copyfile(source, target)


@_call
def run(argv: list[str], cwd: str, log_in: bool, variables: Mapping[str, str | None]) -> tuple[int, str, str]:
    """Run a program, with the variables of a login shell if asked. `variables` are as `changed` takes them."""
    env = changed(_login_variables() if log_in else os.environ, variables)
    try:
        done = subprocess.run(argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    except FileNotFoundError as error:
        return 127, "", f"{error.filename} was not found"
    return done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")


@functools.lru_cache(maxsize=None)
def _login_variables() -> Mapping[str, str]:
    """A site's profile is what puts Slurm on the PATH, and defines `module`."""
    with suppress(OSError, ValueError, IndexError):
        argv = ["bash", "-lc", 'exec "$@"', "bash", sys.executable, "-I", "-c", _PRINT_ENVIRONMENT]
        printed = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True).stdout
        return dict(json.loads(printed.splitlines()[-1]))
    return os.environ


@_call
def start(argv: list[str], folder: str, record: str, listen_on: str | None) -> int:
    """Start a process that outlives the connection. With `listen_on`, its stdin listens on the returned port."""
    with contextlib.ExitStack() as held:
        listener = None
        if listen_on:
            listener = held.enter_context(socket.create_server((listen_on, 0), backlog=socket.SOMAXCONN))
        log = held.enter_context(open(os.path.join(folder, layout.OWN_LOG), "ab"))
        stdin = listener.fileno() if listener else subprocess.DEVNULL
        process = subprocess.Popen(argv, cwd=folder, stdin=stdin, stdout=log, stderr=log, start_new_session=True)
        tracking.Record(os.path.join(folder, record)).write([process.pid])
        return int(listener.getsockname()[1]) if listener else 0


@_call
def is_alive(folder: str, record: str) -> bool:
    return tracking.is_alive(os.path.join(folder, record))


@_call
def kill(folder: str, records: list[str]) -> None:
    """Kill these processes of a run, with all that they started."""
    for record in records:
        tracking.kill_recorded(folder, record, _DYING_S)
        for work_dir in glob.glob(f"{glob.escape(os.path.join(folder, record))}/*/"):
            tracking.kill_recorded(work_dir, "", _DYING_S)


@_call
def listen() -> int:
    """Open a port for `reach`, until the client has gone. Nothing is ever read from it."""
    if "probed" not in _open:
        _open["probed"] = socket.create_server(("", 0), backlog=socket.SOMAXCONN)
    return int(_open["probed"].getsockname()[1])


@_call
def reach(address: str, port: int) -> str | None:
    """The address from which this host reaches that port, if it does."""
    with suppress(OSError), socket.create_connection((address, port), _REACH_TIMEOUT_S) as probe:
        return str(probe.getsockname()[0])
    return None


@_call
def connect(address: str, port: int, timeout_s: float) -> None:
    """For `relay`."""
    _open["relayed"] = socket.create_connection((address, port), timeout_s)
    _open["relayed"].settimeout(None)
    _open["relayed"].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


@_call
def relay() -> None:
    """Join this process's stdin and stdout to the last connection, after one byte to say so. Never returns."""
    far = _open["relayed"]
    with suppress(OSError):
        os.write(1, b"!")
        while True:
            for ready in select.select([0, far.fileno()], [], [])[0]:
                data = os.read(ready, _CHUNK_BYTES)
                if not data:
                    os._exit(0)
                far.sendall(data) if ready == 0 else (sys.stdout.buffer.write(data), sys.stdout.buffer.flush())
    os._exit(0)


def main() -> None:
    remote.serve_stdio(FolderStore("/"), CALLS)
