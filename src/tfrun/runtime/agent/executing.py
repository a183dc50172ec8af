"""The far side of `tfrun exec`: a command beside a task, with its streams on a connection."""

from __future__ import annotations

import base64
import signal
import subprocess
import threading
from typing import IO, Callable

from tfrun.runtime import processes
from tfrun.runtime.agent.workspace import task_environment
from tfrun.runtime.debug import suppress
from tfrun.runtime.net.wire import Call, WireError

_NOT_FOUND = 127


def run_beside_task(caller: Call, command: list[str], work_dir: str) -> None:
    """Block until the command has ended, or the caller has gone."""
    folder, env = task_environment(work_dir)
    # Two threads send: one for stdout, and one for stderr.
    sending = threading.Lock()

    def send(stream: str, data: bytes) -> None:
        with sending:
            caller.send({"type": stream, "data": base64.b64encode(data).decode()})

    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            command, 0, cwd=folder, env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
    except (OSError, ValueError) as error:
        send("stderr", f"{command[0]}: {getattr(error, 'strerror', None) or error}\n".encode())
        caller.send({"type": "exit", "code": _NOT_FOUND})
        return
    threading.Thread(target=_feed, args=[caller, process], daemon=True).start()
    errors = threading.Thread(target=_relay, args=[send, "stderr", process.stderr], daemon=True)
    errors.start()
    _relay(send, "stdout", process.stdout)
    errors.join()
    code = process.wait()
    caller.send({"type": "exit", "code": code if code >= 0 else 128 - code})


def _feed(caller: Call, process: subprocess.Popen[bytes]) -> None:
    assert process.stdin is not None, "it was given a pipe"
    with suppress(OSError, WireError):
        while True:
            data = base64.b64decode(caller.receive()["data"])
            with suppress(BrokenPipeError):
                if not data:
                    process.stdin.close()
                while data:
                    data = data[process.stdin.write(data) :]
    # The caller has gone, as after Ctrl-C.
    if process.poll() is None:
        processes.send_signal(-process.pid, signal.SIGKILL)


def _relay(send: Callable[[str, bytes], None], stream: str, pipe: IO[bytes] | None) -> None:
    assert pipe is not None, "it was given a pipe"
    with pipe, suppress(OSError):
        while data := pipe.read(2**16):
            send(stream, data)
