"""The client's side of `tfrun exec`: stdin goes to a process beside the task, and the command's output comes back."""

from __future__ import annotations

import base64
import os
import threading
from collections.abc import Callable

from tfrun.runtime.debug import suppress
from tfrun.runtime.net.wire import EXEC_REQUEST, Call

_STDIN, _STDERR = 0, 2


def run(call: Call, task: str, command: list[str], stdout: Callable[[bytes], object]) -> int:
    call.send({"type": EXEC_REQUEST, "task": task, "command": command})
    threading.Thread(target=_send_input, args=[call], daemon=True).start()
    while True:
        try:
            message = call.receive()
        except TimeoutError:
            continue  # A command may be silent for as long as it likes.
        if message["type"] == "exit":
            return int(message["code"])
        data = base64.b64decode(message["data"])
        if message["type"] == "stdout":
            stdout(data)
        while message["type"] == "stderr" and data:
            data = data[os.write(_STDERR, data) :]


def _send_input(call: Call) -> None:
    with suppress(OSError):
        with suppress(OSError):
            while data := os.read(_STDIN, 2**16):
                call.send({"type": "stdin", "data": base64.b64encode(data).decode()})
        call.send({"type": "stdin", "data": ""})
