"""Finding, measuring and killing the processes that a task has started, on Linux and macOS."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from typing import NamedTuple

_LINUX = sys.platform == "linux"
_PR_SET_CHILD_SUBREAPER = 36
_OOM_COUNTERS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control", "/proc/vmstat")


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    cpu_s: float
    memory_bytes: int
    stopped: bool = False
    session: int = 0


# Like the adoption of orphans, these hold for the whole process: the sessions of warm parents, and the waiter under
# which this agent's own task runs in one of them.
_sessions_apart: set[int] = set()
_waiters: set[int] = set()


def keep_apart(session: int) -> None:
    """Leave a session out of the descendants. It may hold the tasks of other agents."""
    _sessions_apart.add(session)


def count_children_of(waiter: int | None) -> None:
    _waiters.clear()
    _waiters.update(filter(None, [waiter]))


def adopt_orphans() -> None:
    """Make descendants that daemonize become children of this process, where they can still be found."""
    if _LINUX:
        # Some small Pythons have no ctypes. The process group still catches most descendants there.
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants(group: int | None = None) -> list[Process]:
    """The live descendants of this process, and the members of `group`."""
    children: dict[int, list[Process]] = {}
    own = os.getpid()
    for process in _read_proc() if _LINUX else read_ps():
        if process.group == group or process.parent in _waiters:
            children.setdefault(own, []).append(process)
        elif process.parent != own or process.session not in _sessions_apart:
            children.setdefault(process.parent, []).append(process)
    found = children.pop(own, [])
    for process in found:
        found.extend(children.pop(process.pid, ()))
    return found


def shared_out_memory_bytes(processes: list[Process]) -> int:
    """Memory in use, with pages that forked processes share counted once. Slower than their plain sum."""
    total = 0
    for process in processes:
        fields = dict(line.split()[:2] for line in _read(f"/proc/{process.pid}/smaps_rollup").splitlines()[1:])
        if b"Pss_Anon:" in fields:
            total += (int(fields[b"Pss_Anon:"]) + int(fields[b"Pss_Shmem:"])) * 1024
        else:
            total += process.memory_bytes
    return total


def bytes_moved(pid: int) -> int:
    """What a process has read and written, to files and pipes. Only Linux tells."""
    counts = _read(f"/proc/{pid}/io").split()
    return int(counts[1]) + int(counts[3]) if counts else 0


def runnable_s(processes: list[Process]) -> dict[str, float]:
    """For each thread, the time that it has run or waited for a core. Only Linux tells."""
    found = {}
    for process in processes:
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{process.pid}/task"):
                found[thread] = sum(map(int, _read(f"/proc/{process.pid}/task/{thread}/schedstat").split()[:2])) / 1e9
    return found


def oom_kills() -> int:
    """How many processes the kernel has killed for memory in this container, or else on this machine."""
    for path in _OOM_COUNTERS:
        for line in _read(path).splitlines():
            if line.startswith(b"oom_kill "):
                return int(line.split()[1])
    return 0


def send_signal(pid: int, number: int) -> bool:
    """Signal a process or, with a negative id, a group. Return whether it was there."""
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def kill_marked(marker: str) -> bool:
    """Kill each process that has a variable starting with `marker`, and its group. Return whether any did."""
    marked = [pid for pid in _marked(marker) if pid != os.getpid()]
    for pid in marked:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            group = os.getpgid(pid)
            os.kill(pid if group == os.getpgrp() else -group, signal.SIGKILL)
    return bool(marked)


def _marked(marker: str) -> list[int]:
    if _LINUX:
        wanted = b"\0" + marker.encode()
        return [pid for pid in _pids() if wanted in b"\0" + _read(f"/proc/{pid}/environ")]
    return [int(line.split()[0]) for line in _ps("-axEww", "-o", "pid=,command=")[1] if f" {marker}" in line]


def _read_proc() -> list[Process]:
    tick_s, page_bytes = 1 / os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
    processes = []
    for pid in _pids():
        # The second field is the command's name in brackets, which may itself hold spaces and brackets.
        fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
        if fields and fields[0] != b"Z":
            cpu_s = sum(map(int, fields[11:15])) * tick_s
            memory, stopped = int(fields[21]) * page_bytes, fields[0] in b"Tt"
            processes.append(Process(pid, int(fields[1]), int(fields[2]), cpu_s, memory, stopped, int(fields[3])))
    return processes


def read_ps() -> list[Process]:
    own, lines = _ps("-ax", "-o", "pid=,ppid=,pgid=,time=,rss=,stat=")
    processes = []
    for line in lines:
        pid, parent, group, clock, rss_kib, state = line.split()
        if int(pid) != own and not state.startswith("Z"):
            days, _, clock = clock.rpartition("-")
            cpu_s = sum(float(part) * 60**place for place, part in enumerate(reversed(clock.split(":"))))
            cpu_s += int(days or 0) * 86400
            processes.append(Process(int(pid), int(parent), int(group), cpu_s, int(rss_kib) * 1024, state[0] == "T"))
    return processes


def _ps(*arguments: str) -> tuple[int, list[str]]:
    import subprocess

    with subprocess.Popen(["ps", *arguments], stdout=subprocess.PIPE, env={"PATH": os.defpath}) as ps:
        return ps.pid, ps.communicate()[0].decode(errors="replace").splitlines()


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""
