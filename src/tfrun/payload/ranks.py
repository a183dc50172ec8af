"""The parent of a task's several processes: ranks.py COUNT PROGRAM ARGV...

It marks each line with its rank, and tells the agent of each rank that fails. The agent decides when the others go.
A fork server calls `fork` itself, so that the ranks share its import.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import select
import signal
import sys
import warnings

# They count on from the task's first process.
_COUNTED = ("RANK", "ROLE_RANK", "LOCAL_RANK")
_COUNTED_ON_SLURM = ("SLURM_PROCID", "SLURM_LOCALID")
# The agent sends these to the whole process group.
_FOR_THE_RANKS = (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_READ_BYTES = 2**16
# A process that a rank has left behind may write for ever.
_MOST_LAST_READS = 32
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)")


class _Relay:
    """Passes one stream of one rank on in whole lines, so that those of two ranks never mix."""

    def __init__(self, rank: int, target: int) -> None:
        self.fd, self.write_fd = os.pipe()
        self._mark, self._target, self._rest = b"[rank%d]" % rank, target, b""
        os.set_blocking(self.fd, False)

    def read(self) -> bytes | None:
        """None if there is nothing to read now."""
        try:
            data = os.read(self.fd, _READ_BYTES)
        except BlockingIOError:
            return None
        text = self._rest + data
        # A last \r may be half of a line's end.
        end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, len(text) - 1)) + 1
        self._rest = text[end:]
        self._write(_LINE.findall(text[:end]))
        if len(self._rest) >= _READ_BYTES:
            self._flush()
        return data

    def drain(self) -> None:
        for _ in range(_MOST_LAST_READS):
            if not self.read():
                break
        self._flush()

    def _flush(self) -> None:
        rest, self._rest = self._rest, b""
        self._write([rest + b"\n"] if rest else [])

    def _write(self, lines: list[bytes]) -> None:
        # PyTorch marks the lines of a traceback itself.
        data = b"".join(line if line.startswith(self._mark) else self._mark + b" " + line for line in lines)
        with contextlib.suppress(OSError):
            while data:
                data = data[os.write(self._target, data) :]


def fork(count: int) -> None:
    """Return in each rank's process, with its variables set. This one stays as their parent, and never returns."""
    first = int(os.environ["RANK"])
    counted = _COUNTED + _COUNTED_ON_SLURM * (os.environ.get("SLURM_PROCID") == str(first))
    relays = {first + index: (_Relay(first + index, 1), _Relay(first + index, 2)) for index in range(count)}
    # Held until the handlers are in place.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGCHLD, *_FOR_THE_RANKS))
    ranks: dict[int, int] = {}
    for rank, (stdout, stderr) in relays.items():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # As in fork_server.py.
            pid = os.fork()
        if pid == 0:
            os.dup2(stdout.write_fd, 1)
            os.dup2(stderr.write_fd, 2)
            for relay in (relay for pair in relays.values() for relay in pair):
                os.close(relay.fd)
                os.close(relay.write_fd)
            os.environ.update(
                {name: str(int(os.environ[name]) + rank - first) for name in counted if name in os.environ},
                TFRUN_IS_RANK="1",
            )
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            return
        ranks[pid] = rank
    os._exit(_watch(ranks, relays))


def _watch(ranks: dict[int, int], relays: dict[int, tuple[_Relay, _Relay]]) -> int:
    """Return when every rank has ended, with the code of the first that failed."""

    def terminate(*_: object) -> None:
        for pid in ranks:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)

    wake_fd, wake_write_fd = os.pipe()
    os.set_blocking(wake_write_fd, False)
    signal.set_wakeup_fd(wake_write_fd, warn_on_full_buffer=False)
    signal.signal(signal.SIGTERM, terminate)
    for number in (signal.SIGCHLD, *_FOR_THE_RANKS):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    open_relays = {relay.fd: relay for pair in relays.values() for relay in pair}
    for relay in open_relays.values():
        os.close(relay.write_fd)
    first_code = 0
    while ranks:
        for fd in select.select([wake_fd, *open_relays], [], [])[0]:
            if fd == wake_fd:
                os.read(fd, _READ_BYTES)
            elif open_relays[fd].read() == b"":
                del open_relays[fd]
        for pid in list(ranks):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                rank = ranks.pop(pid)
                for relay in relays[rank]:
                    relay.drain()
                code = _report_exit(rank, status)
                first_code = first_code or code
    for relay in open_relays.values():
        relay.drain()
    return first_code


def _report_exit(rank: int, status: int) -> int:
    """As _tfrun_hook/reports.py would, which is not on this process's path. Return the exit code."""
    signalled = os.WIFSIGNALED(status)
    code = 128 + os.WTERMSIG(status) if signalled else os.WEXITSTATUS(status)
    if code:
        report = {"pid": os.getpid(), "event": "exited", "rank": rank, "code": code, "signalled": signalled}
        with contextlib.suppress(OSError):
            fd = os.open(os.environ["TFRUN_REPORT"], os.O_WRONLY | os.O_NONBLOCK)
            os.set_blocking(fd, True)
            with open(fd, "wb") as pipe:
                pipe.write(json.dumps(report).encode() + b"\n")
    return code


if __name__ == "__main__":
    fork(int(sys.argv[1]))
    # Python ignores these, and a program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execv(sys.argv[2], sys.argv[3:])
    except OSError as error:
        sys.exit(f"cannot run {sys.argv[3]}: {error.strerror}")
