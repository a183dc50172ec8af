"""Running a command in a pod, as `kubectl exec` does.

One thread both sends and receives: Python's TLS sockets can report a false end when two use them at once.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tfrun.core.errors import BackendError
from tfrun.kube.client import Kube, Unreachable

_STDIN, _STDOUT, _STDERR, _RESULT, _RESIZE, _CLOSE = 0, 1, 2, 3, 4, 255
_BINARY_FRAME = 2
_QUIET_S = 300.0
# Small enough to fit a socket that is writable, so that sending never keeps us from reading.
_TYPED_BYTES = 8192

Sink = Callable[[bytes], object]


class CommandFailed(BackendError):
    """A command of ours failed in a pod, or could not be started there."""


def run_in_pod(
    kube: Kube,
    pod: str,
    container: str,
    command: list[str],
    stdin: Iterable[bytes] | None = None,
    quiet_s: float = _QUIET_S,
) -> bytes:
    """Run one of our own commands. Return its output.

    All of `stdin` is sent first and is not closed, so the command must know its length.
    """
    output, errors = bytearray(), bytearray()
    with contextlib.closing(_Channels(kube, pod, container, command, stdin is not None, terminal=False)) as channels:
        channels.socket.settimeout(quiet_s)
        for chunk in stdin or ():
            if not channels.send(_STDIN, chunk):
                break
        code = None
        while code is None:
            code = channels.receive(output.extend, errors.extend)
    if code:
        raise _failure(pod, errors, code)
    return bytes(output)


def run_attached(kube: Kube, pod: str, container: str, command: list[str], stdout: Sink) -> int:
    """Run a user's command with this process's stdin and stderr, on a terminal if they have one."""
    terminal = sys.stdin.isatty() and sys.stdout.isatty()

    def stderr(data: bytes) -> None:
        sys.stderr.buffer.write(data)
        sys.stderr.buffer.flush()

    with (
        contextlib.closing(_Channels(kube, pod, container, command, True, terminal)) as channels,
        _raw_terminal() if terminal else contextlib.nullcontext(),
    ):
        if terminal:
            size = shutil.get_terminal_size()
            channels.send(_RESIZE, json.dumps({"Width": size.columns, "Height": size.lines}).encode())
        code, stdin_is_open = None, True
        while code is None:
            if stdin_is_open and channels.should_send():
                typed = os.read(0, _TYPED_BYTES)
                stdin_is_open = channels.send(_STDIN, typed) if typed else channels.close_stdin()
            else:
                code = channels.receive(stdout, stderr)
        return code


class Pipe:
    """One of our own commands, with which this process takes turns at writing and reading."""

    def __init__(self, kube: Kube, pod: str, container: str, command: list[str]) -> None:
        self._pod, self._channels = pod, _Channels(kube, pod, container, command, stdin=True, terminal=False)
        self._channels.socket.settimeout(_QUIET_S)
        self._output, self._errors = bytearray(), bytearray()

    def write(self, data: bytes) -> None:
        if not self._channels.send(_STDIN, data):
            while True:
                self._receive()

    def read(self, count: int) -> bytes:
        while len(self._output) < count:
            self._receive()
        data = bytes(self._output[:count])
        del self._output[:count]
        return data

    def close(self) -> None:
        self._channels.close_stdin()
        self._channels.close()

    def _receive(self) -> None:
        code = self._channels.receive(self._output.extend, self._errors.extend)
        if code is not None:
            raise _failure(self._pod, self._errors, code)


def _failure(pod: str, errors: bytearray, code: int) -> CommandFailed:
    last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
    return CommandFailed(f"in the pod {pod}: {last_line or f'exit code {code}'}")


class _Channels:
    """The WebSocket of one command. The first byte of a frame names its channel."""

    def __init__(self, kube: Kube, pod: str, container: str, command: list[str], stdin: bool, terminal: bool) -> None:
        from kubernetes.stream.ws_client import create_websocket
        from websocket import WebSocketBadStatusException, WebSocketException

        self._pod, self._faults = pod, (WebSocketException, OSError)
        streams = {"stdin": stdin, "stdout": True, "stderr": not terminal, "tty": terminal}
        url = kube.url(kube.path("pods", pod) + "/exec", {"container": container, "command": command, **streams})
        for is_last in (False, True):
            headers = {**kube.credentials(), "sec-websocket-protocol": "v5.channel.k8s.io,v4.channel.k8s.io"}
            try:
                self.socket: Any = create_websocket(kube.login.configuration, "ws" + url.removeprefix("http"), headers)
                return
            except WebSocketBadStatusException as error:
                if is_last or error.status_code != 401 or not kube.renew(headers):
                    raise kube.refusal(error.status_code, error.resp_body or b"") from error
            except self._faults as error:
                raise Unreachable(f"cannot reach Kubernetes at {kube.login.configuration.host} ({error}).") from error

    def send(self, channel: int, data: bytes) -> bool:
        """Return whether it went. If not, receiving tells why."""
        try:
            self.socket.send_binary(bytes([channel]) + data)
        except self._faults:
            return False
        return True

    def close_stdin(self) -> bool:
        """Return that stdin is no longer open. Only version 5, since Kubernetes 1.30, can tell the command so."""
        if (self.socket.getheaders() or {}).get("sec-websocket-protocol", "").startswith("v5"):
            self.send(_CLOSE, bytes([_STDIN]))
        return False

    def should_send(self) -> bool:
        """Block until there is something to receive, or else input and room for it."""
        raw = self.socket.sock
        if getattr(raw, "pending", int)() or raw in select.select([raw, 0], [], [])[0]:
            return False
        return not select.select([raw], [raw], [])[0]

    def receive(self, stdout: Sink, stderr: Sink) -> int | None:
        """Handle one frame. Return the exit code once the command has ended."""
        try:
            opcode, frame = self.socket.recv_data(control_frame=True)
        except self._faults as error:
            reason = str(error).rstrip(".")
            raise Unreachable(f"the connection to the pod {self._pod} broke ({reason}). Try again.") from error
        if opcode == _BINARY_FRAME and len(frame) > 1:
            if frame[0] == _RESULT:
                return _exit_code(self._pod, json.loads(frame[1:]))
            if frame[0] in (_STDOUT, _STDERR):
                (stdout if frame[0] == _STDOUT else stderr)(frame[1:])
        return None

    def close(self) -> None:
        self.socket.shutdown()


def _exit_code(pod: str, result: dict[str, Any]) -> int:
    if result.get("status") == "Success":
        return 0
    for cause in result.get("details", {}).get("causes", ()):
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise CommandFailed(f"in the pod {pod}: {result.get('message')}")


@contextlib.contextmanager
def _raw_terminal() -> Iterator[None]:
    import termios
    import tty

    saved = termios.tcgetattr(0)
    tty.setraw(0)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, saved)
