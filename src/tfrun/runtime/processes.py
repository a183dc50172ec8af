"""Finding, measuring and killing the processes that a task has started, on Linux and macOS."""

from __future__ import annotations

import os
import signal
import stat
import sys
from typing import NamedTuple

from tfrun.runtime.debug import suppress

# As a shell gives them for a process that the signal has ended.
KILLED_CODE, TERMINATED_CODE = 128 + signal.SIGKILL, 128 + signal.SIGTERM
_LINUX = sys.platform == "linux"
_PR_SET_CHILD_SUBREAPER = 36
_SHELLS = ("sh", "bash", "dash", "ash", "zsh", "ksh", "mksh")
_PS_COLUMNS = "pid=,ppid=,pgid=,time=,rss=,stat=,lstart="


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    cpu_s: float
    memory_bytes: int
    stopped: bool = False
    session: int = 0
    # With the pid, this names one process for as long as the machine is up.
    started: str = ""


# Process-wide state for `descendants`: fork servers' sessions to leave out, and the waiter whose children to include.
_excluded_sessions: set[int] = set()
_waiters: set[int] = set()


def exclude_session(session: int) -> None:
    """Leave a session out of the descendants. It may hold the tasks of other agents."""
    _excluded_sessions.add(session)


def count_children_of(waiter: int | None) -> None:
    """Treat the children of a warm start's waiter process as this process's descendants. None undoes it."""
    _waiters.clear()
    _waiters.update(filter(None, [waiter]))


def adopt_orphans() -> None:
    """Make descendants that daemonize become children of this process, where they can still be found."""
    if _LINUX:
        # Some small Pythons have no ctypes. The process group still catches most descendants there.
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants(group: int | None = None) -> list[Process]:
    """The live descendants of this process, and the members of `group`."""
    children: dict[int, list[Process]] = {}
    own = os.getpid()
    for process in everything():
        if process.group == group or process.parent in _waiters:
            children.setdefault(own, []).append(process)
        elif process.parent != own or process.session not in _excluded_sessions:
            children.setdefault(process.parent, []).append(process)
    found = children.pop(own, [])
    for process in found:
        found.extend(children.pop(process.pid, ()))
    return found


def proportional_memory_bytes(processes: list[Process], confirm_above_bytes: int = 0) -> int:
    """Memory in use, with pages that forked processes share counted once. Slower than their plain sum.

    A process that exits during the reading hands its share to those not yet read, so it is counted twice. A total over
    `confirm_above_bytes` is therefore read again, and each process counts with the lower of its two shares.
    """
    shares = [_memory_share_bytes(process) for process in processes]
    if sum(shares) <= confirm_above_bytes:
        return sum(shares)
    return sum(map(min, shares, map(_memory_share_bytes, processes)))


def _memory_share_bytes(process: Process) -> int:
    if not _LINUX:
        return process.memory_bytes
    # Until its exec, a vfork child shows its parent's memory as its own. A fork differs, as it maps files lazily.
    sizes = _read(f"/proc/{process.pid}/statm")
    if sizes and sizes == _read(f"/proc/{process.parent}/statm"):
        return 0
    fields = dict(line.split()[:2] for line in _read(f"/proc/{process.pid}/smaps_rollup").splitlines()[1:])
    if b"Pss_Anon:" in fields:
        return (int(fields[b"Pss_Anon:"]) + int(fields[b"Pss_Shmem:"])) * 1024
    # The kernel does not tell, or the process has ended since it was listed.
    current = find(process.pid)
    return current.memory_bytes if current else 0


def peak_memory_bytes(pid: int) -> int:
    """The most that one process has had. 0 where that is not known."""
    kib = _read(f"/proc/{pid}/status").partition(b"VmHWM:")[2].split()[:1]
    return int(kib[0]) * 1024 if kib else 0


def bytes_moved(pid: int) -> int:
    """What a process has read and written, to files and pipes. Only Linux tells."""
    counts = _read(f"/proc/{pid}/io").split()
    return int(counts[1]) + int(counts[3]) if counts else 0


def runnable_s(processes: list[Process]) -> dict[str, float]:
    """For each thread, the time that it has run or waited for a core. Only Linux tells."""
    found = {}
    for process in processes:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{process.pid}/task"):
                found[thread] = sum(map(int, _read(f"/proc/{process.pid}/task/{thread}/schedstat").split()[:2])) / 1e9
    return found


def send_signal(pid: int, number: int) -> bool:
    """Signal a process or, with a negative id, a group. Return whether it was there."""
    # To kill(2), 0 is the caller's own group and -1 is every process. No task is init.
    if abs(pid) <= 1:
        return False
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def exit_code(wait_status: int) -> int:
    """The exit code of a process that has ended, as a shell gives it: 128 + N after signal N."""
    return 128 + os.WTERMSIG(wait_status) if os.WIFSIGNALED(wait_status) else os.WEXITSTATUS(wait_status)


def everything() -> list[Process]:
    """Every live process that this one can see."""
    return list(filter(None, map(find, _pids()))) if _LINUX else read_ps()


def find(pid: int) -> Process | None:
    """The process with this pid, unless it has ended."""
    if not _LINUX:
        return next(iter(read_ps("-p", str(pid))), None)
    fields = _stat(pid)
    # The main thread of a process that is still closing down, or that runs on in other threads, is a zombie too.
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):
        return None
    cpu_s = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    memory, stopped = int(fields[21]) * os.sysconf("SC_PAGE_SIZE"), fields[0] in b"Tt"
    return Process(pid, int(fields[1]), int(fields[2]), cpu_s, memory, stopped, int(fields[3]), fields[19].decode())


def boot_id() -> str:
    """Names the run of the machine, and the container, in which pids and start times hold. Empty on macOS."""
    try:
        return read_text("/proc/sys/kernel/random/boot_id") + os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""


def task_pids(root: int) -> list[int]:
    """The pids of a task's processes. Where Linux lists children, this costs far less than `descendants`."""
    if not _lists_children():
        return [process.pid for process in descendants(root)]
    found = [
        *(pid for pid in _children(os.getpid()) if _is_of_a_task(pid)),
        *(pid for waiter in _waiters for pid in _children(waiter)),
    ]
    for pid in found:
        found.extend(_children(pid))
    return found


def reap_orphans(but: int) -> bool:
    """Collect adopted children that have ended, and return whether any process of a task may be left.

    `waitpid(-1)` would also take the status of a `subprocess` call in another thread, which then reads as 0.
    Those are told by being in this process's own group.
    """
    if not _LINUX:
        return False
    left = False
    for pid in _children(os.getpid()):
        with suppress(ProcessLookupError, ChildProcessError):
            if pid != but and os.getpgid(pid) != os.getpgrp():
                left |= os.waitpid(pid, os.WNOHANG)[0] == 0
    return left


def is_shell(pid: int) -> bool:
    if not _LINUX:
        return os.path.basename("".join(_ps("-p", str(pid), "-o", "comm=")[1]).strip()) in _SHELLS
    # A shell that runs `./run.sh` takes that file's name, and BusyBox's shell has another program's file.
    try:
        program = os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    except OSError:
        return False
    first_word = os.fsdecode(_read(f"/proc/{pid}/cmdline").partition(b"\0")[0])
    return program in _SHELLS or os.path.basename(first_word) in _SHELLS


def catches_sigterm(pid: int) -> bool:
    """Whether a process has a handler for SIGTERM. Only Linux tells."""
    return _in_signal_set(pid, b"SigCgt:", signal.SIGTERM)


def is_being_killed(pid: int) -> bool:
    """Whether a process has been sent SIGKILL, or has ended."""
    return _in_signal_set(pid, b"ShdPnd:", signal.SIGKILL) or find(pid) is None


def reads_a_pipe(pid: int) -> bool:
    """Whether a process's stdin is a pipe. Only Linux tells."""
    try:
        return stat.S_ISFIFO(os.stat(f"/proc/{pid}/fd/0").st_mode)
    except OSError:
        return False


def open_files(pid: int) -> list[str]:
    """The targets of a process's descriptors. Raises OSError if /proc does not list them."""
    targets = []
    for number in os.listdir(f"/proc/{pid}/fd"):
        with suppress(OSError):
            targets.append(os.readlink(f"/proc/{pid}/fd/{number}"))
    return targets


def read_text(path: str) -> str:
    """The stripped text of a file in /proc or /sys. Empty if it cannot be read."""
    return _read(path).decode(errors="replace").strip()


def _in_signal_set(pid: int, name: bytes, number: int) -> bool:
    words = _read(f"/proc/{pid}/status").rpartition(name)
    return bool(words[1]) and bool(int(words[2].split()[0], 16) >> (number - 1) & 1)


def _is_of_a_task(child: int) -> bool:
    try:
        return os.getpgid(child) != os.getpgrp() and os.getsid(child) not in _excluded_sessions
    except OSError:
        return False


def _lists_children() -> bool:
    return os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def _children(pid: int) -> list[int]:
    """The pids of a process's children, zombies too."""
    if not _lists_children():
        return [each for each in _pids() if _stat(each)[1:2] == [b"%d" % pid]]
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for thread in threads for child in _read(f"/proc/{pid}/task/{thread}/children").split()]


def _stat(pid: int) -> list[bytes]:
    # The second field is the command's name in brackets, which may itself hold spaces and brackets.
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def read_ps(*which: str) -> list[Process]:
    own, lines = _ps(*(which or ["-ax"]), "-o", _PS_COLUMNS)
    processes = []
    for line in lines:
        pid, parent, group, clock, rss_kib, state, *started = line.split()
        if int(pid) != own and not state.startswith("Z"):
            days, _, clock = clock.rpartition("-")
            cpu_s = sum(float(part) * 60**place for place, part in enumerate(reversed(clock.split(":"))))
            cpu_s += int(days or 0) * 86400
            ids, memory = (int(pid), int(parent), int(group)), int(rss_kib) * 1024
            processes.append(Process(*ids, cpu_s, memory, state[0] == "T", started=" ".join(started)))
    return processes


def _ps(*arguments: str) -> tuple[int, list[str]]:
    import subprocess

    with subprocess.Popen(["ps", *arguments], stdout=subprocess.PIPE, env={"PATH": os.defpath, "TZ": "UTC"}) as ps:
        return ps.pid, ps.communicate()[0].decode(errors="replace").splitlines()


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def limits_and_umask() -> list[str]:
    """This process's resource limits and umask, as text to compare. Empty where there is no /proc."""
    with suppress(OSError), open("/proc/self/limits") as limits, open("/proc/self/status", errors="replace") as status:
        return [*limits, *(line for line in status if line.startswith("Umask:"))]
    return []
