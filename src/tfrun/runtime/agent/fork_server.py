"""The agent's side of a warm start: starting a fork server that has imported the framework, and forking from it.

The server reads the program's source, and refuses if a fork might differ from a cold start. Agents that share a scratch
folder, and would start equal servers, share one.
"""

from __future__ import annotations

import array
import fcntl
import json
import os
import re
import socket
import sys
import zlib
from typing import Mapping

from tfrun.core.framework import Framework
from tfrun.frameworks import FRAMEWORKS
from tfrun.runtime import holding, processes, tracking
from tfrun.runtime.agent import launch
from tfrun.runtime.debug import suppress
from tfrun.runtime.net.messages import Assignment

_LEAST_LIMIT_BYTES = 2 * 2**30
# Besides a task's own variables, these differ between the jobs that a held fork server serves.
_PER_JOB = ("TFRUN_", "SLURM", "SRUN_", "SSH_", "XDG_SESSION_", "OLDPWD", "SHLVL")
_PYTHON = re.compile(r"python[\d.]*")
_HAS_HOOK = "import sys; sys.exit('_tfrun_hook' not in sys.modules)"
_IMPORT_TIMEOUT_S = 300.0
_PROBE_TIMEOUT_S = 30.0
_FORK_TIMEOUT_S = 5.0


def per_task_variables(framework: Framework) -> tuple[str, ...]:
    """Return the variables that differ between forks. The fork server refuses to start if an import reads one."""
    return (*framework.variable_names, "TFRUN_TASK", "TFRUN_ATTEMPT", "no_proxy", "no_grpc_proxy")


def program_of(argv: list[str]) -> list[str] | None:
    """The words of a command that come before its script's arguments, if it is a Python with a script or a module."""
    at = 2 if argv[1:2] == ["-u"] else 1
    at += argv[at : at + 1] == ["-m"]
    is_python = _PYTHON.fullmatch(os.path.basename(argv[0]))
    return argv[: at + 1] if is_python and len(argv) > at and not argv[at].startswith("-") else None


def may_start_warm(assignment: Assignment, argv: list[str], env: Mapping[str, str]) -> bool:
    has_room = (assignment["memory_bytes"] or _LEAST_LIMIT_BYTES) >= _LEAST_LIMIT_BYTES
    # A fork cannot draw its own hash seed, and PYTHONSAFEPATH would keep the script's folder off sys.path.
    is_alike = env.get("PYTHONHASHSEED") != "random" and not env.get("PYTHONSAFEPATH")
    is_possible = sys.platform == "linux" and bool(program_of(argv))
    return assignment["warm"] and is_possible and is_alike and has_room


def _inherited_settings() -> list[object]:
    """What `ulimit`, `umask`, `taskset`, `nice` and `newgrp` set. A fork has its server's, and not its agent's."""
    return [processes.limits_and_umask(), sorted(os.sched_getaffinity(0)), os.nice(0), os.getgid(), os.getgroups()]


class ForkServer:
    """A fork server that is ready to fork. It exits when it has no agent, and no `hold` that lasts."""

    def __init__(
        self,
        assignment: Assignment,
        argv: list[str],
        env: dict[str, str],
        report_path: str,
        hold: holding.Hold | None = None,
    ) -> None:
        """Blocks for as long as the import takes. Raises OSError if the fork server refuses."""
        self._assignment, self._framework = assignment, FRAMEWORKS[assignment["framework"]]
        self._own_names = [*per_task_variables(self._framework), "TFRUN_REPORT"]
        if hold:
            per_job = (name for name in env if name.startswith(_PER_JOB) or name == "_")
            self._own_names = sorted({*self._own_names, *per_job})
        self._hold, self._folder = hold, hold.folder if hold else os.path.dirname(report_path)
        self._program, self._shared = program_of(argv) or [], self._without_own(env)
        # A server left by an earlier job exits on connection if its imports have changed, so retry once.
        for may_be_stale in (True, False) if hold else (False,):
            self._socket, is_new = socket.socket(socket.AF_UNIX), True
            try:
                is_new = self._connect(argv, env, report_path)
                self._socket.settimeout(_IMPORT_TIMEOUT_S)
                processes.exclude_session(_read_numbers(self._socket)[0])
                return
            except OSError:
                self.close()
                if is_new or not may_be_stale:
                    raise

    def suits(self, argv: list[str], env: Mapping[str, str]) -> bool:
        try:
            self._socket.setblocking(False)
            self._socket.recv(1, socket.MSG_PEEK)
        except BlockingIOError:  # No data and no EOF, so the server is alive.
            return (program_of(argv), self._without_own(env)) == (self._program, self._shared)
        except OSError:
            pass
        return False

    def fork(self, argv: list[str], env: Mapping[str, str], stdout: int, stderr: int) -> tuple[int, int, socket.socket]:
        """Return the new process, its waiter, and the socket on which its statuses come. Raises OSError."""
        variables = {name: env[name] for name in self._own_names if name in env}
        channel, theirs = socket.socketpair()
        try:
            with theirs:
                fds = array.array("i", [stdout, stderr, theirs.fileno()])
                self._socket.sendmsg([b"!"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, fds)])
            channel.settimeout(_FORK_TIMEOUT_S)
            request = {"arguments": argv[len(self._program) :], "variables": variables}
            channel.sendall(json.dumps(request).encode() + b"\n")
            pid, waiter = _read_numbers(channel)
            channel.sendall(b"!")
        except OSError:
            channel.close()
            raise
        channel.setblocking(False)
        return pid, waiter, channel

    def close(self) -> None:
        self._socket.close()

    def _connect(self, argv: list[str], env: dict[str, str], report_path: str) -> bool:
        """Connect to a matching fork server, or start one. Return whether one was started."""
        alike = [self._own_names, self._assignment["import_ahead"], launch.ranks_to_start(self._assignment)]
        identity = json.dumps(
            [self._program, self._shared, os.getcwd(), launch.PAYLOAD_DIR, alike, _inherited_settings()], sort_keys=True
        ).encode()
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            # By way of the descriptor, because a socket's whole path may have only 107 bytes.
            path = f"/proc/self/fd/{folder}/warm-{zlib.crc32(identity):x}{zlib.adler32(identity):x}"
            if self._socket.connect_ex(path):
                with suppress(FileNotFoundError):
                    os.unlink(path)
                with socket.socket(socket.AF_UNIX) as listener:
                    listener.bind(path)
                    os.chmod(path, 0o600)
                    listener.listen(socket.SOMAXCONN)
                    self._socket.connect(path)
                    self._spawn(argv, launch.with_hook(env, report_path, self._framework), listener.fileno())
                return True
            return False
        finally:
            os.close(folder)

    def _spawn(self, argv: list[str], env: dict[str, str], listener: int) -> None:
        import subprocess

        # A Python that passed the hook over would not become a fork server: it would run the script.
        try:
            subprocess.run(
                [argv[0], "-c", _HAS_HOOK],
                env=env,
                input=b"",
                capture_output=True,
                timeout=_PROBE_TIMEOUT_S,
                check=True,
            )
        except subprocess.SubprocessError as error:
            raise OSError("this Python does not load the hook") from error
        settings = {
            "program": [word for word in self._program[1:] if word != "-u"],
            "listener": listener,
            "own_names": self._own_names,
            "modules": self._framework.modules,
            "import_ahead": self._assignment["import_ahead"],
            "ranks": launch.ranks_to_start(self._assignment),
            "scratch": self._folder,
            "hold": self._hold and self._hold.file,
            "argument_count": len(argv) - len(self._program),
        }
        # Python chooses the buffering of its streams as it starts, so they must be pipes, as a task's are.
        read_fd, write_fd = os.pipe()
        try:
            # TFRUN_ROOM leaves space in the environment block, where a fork writes its own variables for `ps`.
            server_env = {**env, "TFRUN_WARM": json.dumps(settings), "TFRUN_ROOM": " " * 8192}
            # Not by posix_spawn, which cannot start a session in conda's Python.
            pid = subprocess.Popen(
                argv,
                env=server_env,
                stdin=subprocess.DEVNULL,
                stdout=write_fd,
                stderr=write_fd,
                pass_fds=[listener],
                start_new_session=True,
            ).pid
            processes.exclude_session(pid)
            tracking.record_shared(os.path.dirname(env["TFRUN_REPORT"]), pid, outlives_job=bool(self._hold))
        finally:
            os.close(read_fd)
            os.close(write_fd)

    def _without_own(self, env: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in env.items() if name not in self._own_names}


def _read_numbers(sock: socket.socket) -> list[int]:
    line = b""
    while not line.endswith(b"\n"):
        byte = sock.recv(1)
        if not byte:
            raise ConnectionError("the fork server has gone")
        line += byte
    return [int(word) for word in line.split()]
