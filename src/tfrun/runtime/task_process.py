"""One attempt of the user's process, from its start until nothing that it started is left."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import time
from typing import TYPE_CHECKING, Any, Callable, Mapping

from tfrun.runtime import launch, processes
from tfrun.runtime.loop import Loop
from tfrun.runtime.meter import Meter
from tfrun.runtime.output import Echo, Outbox, Stream
from tfrun.runtime.usage import Usage
from tfrun.runtime.warmth import Warmth

if TYPE_CHECKING:
    from tfrun.runtime.warm import WarmParent

_KILLED = 128 + signal.SIGKILL
_RECHECK_S = 0.02
# A process stuck in the kernel, on a dead NFS server for one, does not die of SIGKILL.
_UNKILLABLE_AFTER_S = 30.0
_MAX_REPORT_BYTES = 2**20


class TaskProcess:
    """`facts` is what the supervisor is told, and `on_change` is called when it changes."""

    def __init__(self, loop: Loop, attempt: int, on_change: Callable[[], None]) -> None:
        self.facts: dict[str, Any] = {"attempt": attempt, "running": False}
        self.usage: Usage | None = None
        self.meter: Meter | None = None
        self._loop, self._on_change = loop, on_change
        self._pid = 0
        self._exit_code: int | None = None
        self._kill_at: float | None = None
        self._report = b""
        # A warm process is not this one's child, and its waiter tells of it.
        self._waiter: socket.socket | None = None
        self._raised_in_child: dict[str, Any] | None = None

    @property
    def running(self) -> bool:
        return bool(self.facts["running"])

    def start(
        self,
        argv: list[str],
        env: dict[str, str],
        outbox: Outbox,
        report_path: str,
        echo: bool,
        assignment: Mapping[str, Any],
        warmth: Warmth,
    ) -> None:
        self._warmth = warmth
        stacks_dir = _emptied(f"{report_path}.stacks")
        with contextlib.suppress(FileNotFoundError):
            os.unlink(report_path)
        os.mkfifo(report_path, 0o600)
        # Opened for writing too, so that it does not read as ended while no process has it open.
        self._report_fd = os.open(report_path, os.O_RDWR | os.O_NONBLOCK)
        self._loop.watch(self._report_fd, self._read_reports)
        attempt = self.facts["attempt"]
        self._stdout, self._stderr = (
            Stream(
                self._loop,
                outbox,
                name,
                attempt,
                _echo(fd, name, attempt, assignment) if echo else None,
                self._on_output,
            )
            for fd, name in ((1, "stdout"), (2, "stderr"))
        )
        try:
            self._pid = self._fork(warmth.parent, argv, env, report_path) or launch.spawn(
                argv, launch.with_exception_hook(env, report_path), [self._stdout.write_fd, self._stderr.write_fd]
            )
        except (OSError, ValueError) as error:
            self._close_pipes()
            self.fail_to_start(f"cannot run {argv[0]}: {getattr(error, 'strerror', None) or error}")
            return
        finally:
            os.close(self._stdout.write_fd)
            os.close(self._stderr.write_fd)
        self.usage = Usage(self._pid)
        self.meter = Meter(self._loop, self._pid, stacks_dir, env, assignment)
        self._update(running=True, pid=self._pid)

    def _fork(self, parent: WarmParent | None, argv: list[str], env: dict[str, str], report_path: str) -> int | None:
        if parent is None or not parent.suits(argv, env):
            return None
        streams = (self._stdout.write_fd, self._stderr.write_fd)
        try:
            pid, waiter, self._waiter = parent.fork(argv, {**env, "TFRUN_REPORT": report_path}, *streams)
        except OSError:
            return None
        processes.count_children_of(waiter)
        self._loop.watch(self._waiter.fileno(), self.reap)
        return pid

    def fail_to_start(self, reason: str, last_lines: str = "") -> None:
        self._update(start_error=reason, last_lines=last_lines, at=time.time())

    def stop(self, grace_s: float, **reason: Any) -> None:
        """SIGTERM now and SIGKILL after the grace period. A later call can only shorten that period."""
        # A process that has already died must not pass for one that was stopped.
        self.reap()
        if not self.running or (self._exit_code is not None and self._kill_at is None):
            return
        if self._kill_at is None:
            self._update(**(reason or {"stopped_by_us": True}), at=time.time())
            if grace_s > 0:
                self.signal(signal.SIGTERM)
                self.signal(signal.SIGCONT)
        kill_at = time.monotonic() + grace_s
        if self._kill_at is None or kill_at < self._kill_at:
            self._kill_at = kill_at
            self._loop.later(grace_s, lambda: self.signal(signal.SIGKILL))

    def signal(self, number: int) -> None:
        # The process itself is the fallback, for one that has left its group.
        if self.running and not processes.send_signal(-self._pid, number) and self._exit_code is None:
            processes.send_signal(self._pid, number)

    def reap(self) -> None:
        """Collect the children that have ended. Call it on SIGCHLD."""
        if self.running:
            was_alive = self._exit_code is None
            self._collect()
            if was_alive and self._exit_code is not None:
                self.facts.setdefault("at", time.time())
                self._clear_up(time.monotonic())

    def _collect(self) -> bool:
        """Return whether any child is left."""
        self._hear_waiter()
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            except ChildProcessError:
                return self._waiter is not None
            if pid == 0:
                return True
            if pid == self._pid:
                self._take_status(status)

    def _hear_waiter(self) -> None:
        if self._waiter is None:
            return
        try:
            statuses = self._waiter.recv(2**16).split()
        except BlockingIOError:
            return
        except OSError:
            statuses = []
        for status in statuses:
            self._take_status(int(status))
        if not statuses:
            # The waiter was killed, and nothing else could tell how the process ends.
            self._dismiss_waiter()
            if self._exit_code is None:
                self.signal(signal.SIGKILL)
                self._exit_code = _KILLED

    def _dismiss_waiter(self) -> None:
        if self._waiter:
            self._loop.watch(self._waiter.fileno())
            self._waiter.close()
            self._waiter = None
            processes.count_children_of(None)

    def _take_status(self, status: int) -> None:
        if os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
            self._update(paused=os.WIFSTOPPED(status))
        else:
            self._exit_code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)

    def _clear_up(self, exited_at: float) -> None:
        has_children = self._collect()
        left = processes.descendants(self._pid) if has_children or processes.send_signal(-self._pid, 0) else []
        kill_at = exited_at if self._kill_at is None else self._kill_at
        if left and time.monotonic() < kill_at + _UNKILLABLE_AFTER_S:
            # A shell dies of SIGTERM at once, while the script under it may need its grace period to save.
            if time.monotonic() >= kill_at or all(process.group != self._pid for process in left):
                for process in left:
                    processes.send_signal(process.pid, signal.SIGKILL)
            self._loop.later(_RECHECK_S, lambda: self._clear_up(exited_at))
        else:
            self._collect()
            self._finish()

    def _finish(self) -> None:
        self._dismiss_waiter()
        self._close_pipes()
        code = self._exit_code
        if code == _KILLED and self._kill_at is None and self.usage and self.usage.kernel_killed_for_memory():
            self.facts["out_of_memory"] = True
        if code == 1 and self._raised_in_child and self._kill_at is None:
            self.facts.setdefault("raised", self._raised_in_child)
        self._update(running=False, paused=False, exit_code=code, last_lines=self._stderr.tail if code else "")

    def _close_pipes(self) -> None:
        self._read_reports()
        self._stdout.finish()
        self._stderr.finish()
        self._loop.watch(self._report_fd)
        os.close(self._report_fd)

    def _on_output(self) -> None:
        # The hook reports before Python prints, so this finds the report before its traceback is handled.
        self._read_reports()
        if self.meter:
            self.meter.note_activity()

    def _read_reports(self) -> None:
        try:
            self._report += os.read(self._report_fd, _MAX_REPORT_BYTES)
        except BlockingIOError:
            return
        *lines, rest = self._report.split(b"\n")
        self._report = rest[-_MAX_REPORT_BYTES:]
        for line in lines:
            # Several processes that raise at once can mix their reports. Their stderr is the fallback.
            with contextlib.suppress(ValueError, KeyError, TypeError):
                report = json.loads(line)
                if "recipe" in report:
                    if report["pid"] == self._pid:
                        self._warmth.learn(report["recipe"])
                    continue
                raised = {key: report[key] for key in ("type", "text", "traceback", "at")}
                if report["pid"] != self._pid:
                    self._raised_in_child = raised
                elif self._kill_at is None:
                    self._stderr.traceback_is_due = True
                    self._update(raised=raised)

    def _update(self, **facts: Any) -> None:
        self.facts.update(facts)
        self._on_change()


def _emptied(folder: str) -> str:
    with contextlib.suppress(OSError):
        os.makedirs(folder, 0o700, exist_ok=True)
        for name in os.listdir(folder):
            os.unlink(os.path.join(folder, name))
    return folder


def _echo(fd: int, stream: str, attempt: int, assignment: Mapping[str, Any]) -> Echo:
    if assignment["log_format"] != "json":
        return Echo(fd)
    from tfrun.runtime.json_log import JsonLines

    return Echo(fd, JsonLines(assignment["job"], assignment["task"], attempt, stream).format)
