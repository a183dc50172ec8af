"""The namespaces that hold the cluster, as seen from outside, and the daemons in them."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from . import cgroups
from .commands import CLEAN_ENV, ClusterError, run, wait_for
from .layout import COMMAND, LOGS, STATE

INIT_RECORD = STATE / "init"
_PIDS = STATE / "pids"
_NAMESPACES = ["--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup"]
_CLONE_NEWNET = 0x40000000


def start_time(pid: int) -> str | None:
    """What tells a process from a later one with the same id. None once it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] == "Z" else fields[19]


def is_up() -> bool:
    if not INIT_RECORD.exists():
        return False
    pid, started = INIT_RECORD.read_text().split()
    return start_time(int(pid)) == started


def init_pid() -> int:
    if not is_up():
        raise ClusterError(f"The test cluster is not running. Start it with: {COMMAND} up")
    return int(INIT_RECORD.read_text().split()[0])


def create() -> None:
    LOGS.mkdir()
    _PIDS.mkdir()
    cgroups.create()
    unshare = ["unshare", *_NAMESPACES, "--fork", "--kill-child", "--propagation", "private"]
    with (LOGS / "init.log").open("w") as log:
        process = subprocess.Popen(
            [*cgroups.joining(), *unshare, sys.executable, "-m", f"{__package__}.init"],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=CLEAN_ENV,
            cwd="/",
            start_new_session=True,
        )
    try:
        wait_for("the namespaces", lambda: is_up() or process.poll() is not None)
    finally:
        # Not on record yet, so `destroy` would miss it.
        if not is_up():
            process.kill()
    if not is_up():
        raise ClusterError(f"Could not make the cluster's namespaces.\n{_log_tail('init')}")
    cgroups.settle()


def destroy() -> None:
    """End every process, and with them every mount and network device. Harmless when down."""
    if is_up():
        os.kill(init_pid(), signal.SIGKILL)
        wait_for("the cluster's processes to end", lambda: not is_up())
    cgroups.remove()


def join_network() -> None:
    """Move this thread, and all that it starts, into the cluster's network."""
    with open(f"/proc/{init_pid()}/ns/net") as namespace:
        # os.setns needs Python 3.12.
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET) != 0:
            raise ClusterError(f"Could not join the cluster's network: {os.strerror(ctypes.get_errno())}")


def in_network() -> bool:
    return os.readlink("/proc/thread-self/ns/net") == os.readlink(f"/proc/{init_pid()}/ns/net")


def run_inside(*argv: object) -> str:
    return run(*cgroups.joining(cgroups.DAEMONS), "nsenter", "--target", init_pid(), *_NAMESPACES, *argv)


def start_daemon(name: str, argv: list[object], ready: Callable[[], object]) -> None:
    """Start a program inside, and block until `ready` is true. Raises with its log if it ends first."""
    script = 'log=$1 pid=$2; shift 2; setsid "$@" >> "$log" 2>&1 < /dev/null & echo $! > "$pid"'
    run_inside("sh", "-c", script, "sh", LOGS / f"{name}.log", _PIDS / name, *argv)
    try:
        wait_for(f"{name} to be ready", lambda: not _is_running(name) or ready())
    except ClusterError as error:
        raise ClusterError(f"{error}\n{_log_tail(name)}") from error
    if not _is_running(name):
        raise ClusterError(f"{name} ended as it started.\n{_log_tail(name)}")


def kill_daemon(name: str) -> None:
    run_inside("sh", "-c", 'kill -KILL "$1"', "sh", (_PIDS / name).read_text().strip())
    wait_for(f"{name} to end", lambda: not _is_running(name))


def dead_daemons() -> list[str]:
    return [record.name for record in _PIDS.iterdir() if not _is_running(record.name)]


def _is_running(name: str) -> bool:
    # The id is one of the inner PID namespace, so it is looked up in the inner /proc.
    return Path(f"/proc/{init_pid()}/root/proc", (_PIDS / name).read_text().strip()).exists()


def _log_tail(name: str) -> str:
    lines = (LOGS / f"{name}.log").read_text(errors="replace").splitlines()
    return "\n".join([f"The end of {name}'s log:", *(f"  {line}" for line in lines[-15:])])
