"""Running a command in a pod, as `kubectl exec` does."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tfrun.core.errors import BackendError
from tfrun.kube.client import Kube, Unreachable

_STDIN, _STDOUT, _STDERR, _RESULT, _RESIZE, _CLOSE = 0, 1, 2, 3, 4, 255
_QUIET_S = 300.0

Sink = Callable[[bytes], object]


class CommandFailed(BackendError):
    """A command of ours failed in a pod, or could not be started there."""


def run_in_pod(
    kube: Kube,
    pod: str,
    container: str,
    command: list[str],
    stdin: Iterable[bytes] | None = None,
    stdout: Sink | None = None,
    quiet_s: float = _QUIET_S,
) -> bytes:
    """Run one of our own commands. Return its output, unless `stdout` takes it as it comes."""
    output, errors = bytearray(), bytearray()
    code = _execute(kube, pod, container, command, stdin, stdout or output.extend, errors.extend, False, quiet_s)
    if code:
        last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise CommandFailed(f"in the pod {pod}: {last_line or f'exit code {code}'}")
    return bytes(output)


def run_attached(kube: Kube, pod: str, container: str, command: list[str], stdout: Sink) -> int:
    """Run a user's command with this process's stdin and stderr, on a terminal if they have one."""
    has_terminal = sys.stdin.isatty() and sys.stdout.isatty()

    def stderr(data: bytes) -> None:
        sys.stderr.buffer.write(data)
        sys.stderr.buffer.flush()

    with _raw_terminal() if has_terminal else contextlib.nullcontext():
        typed = iter(lambda: os.read(0, 2**16), b"")
        return _execute(kube, pod, container, command, typed, stdout, stderr, has_terminal, None)


def _execute(
    kube: Kube,
    pod: str,
    container: str,
    command: list[str],
    stdin: Iterable[bytes] | None,
    stdout: Sink,
    stderr: Sink,
    terminal: bool,
    quiet_s: float | None,
) -> int:
    from websocket import WebSocketException

    query = {"container": container, "command": command, "stdin": stdin is not None, "tty": terminal}
    socket = _open(kube, kube.url(kube.path("pods", pod) + "/exec", {**query, "stdout": True, "stderr": not terminal}))
    try:
        socket.settimeout(quiet_s)
        if terminal:
            size = shutil.get_terminal_size()
            socket.send_binary(bytes([_RESIZE]) + json.dumps({"Width": size.columns, "Height": size.lines}).encode())
        if stdin is not None:
            threading.Thread(target=_feed, args=(socket, stdin), daemon=True).start()
        while True:
            try:
                _, frame = socket.recv_data()
            except (WebSocketException, OSError) as error:
                raise Unreachable(f"the connection to the pod {pod} broke: {error}. Try again.") from error
            if len(frame) > 1 and frame[0] == _RESULT:
                return _exit_code(pod, json.loads(frame[1:]))
            if len(frame) > 1 and frame[0] in (_STDOUT, _STDERR):
                (stdout if frame[0] == _STDOUT else stderr)(frame[1:])
    finally:
        socket.shutdown()


def _open(kube: Kube, url: str) -> Any:
    from kubernetes.stream.ws_client import create_websocket
    from websocket import WebSocketBadStatusException, WebSocketException

    # Version 5 can close stdin by itself, which commands such as `cat` wait for. It came with Kubernetes 1.30.
    headers = {**kube.credentials(), "sec-websocket-protocol": "v5.channel.k8s.io,v4.channel.k8s.io"}
    try:
        return create_websocket(kube.login.configuration, "ws" + url.removeprefix("http"), headers)
    except WebSocketBadStatusException as error:
        raise kube.refusal(error.status_code, error.resp_body or b"") from error
    except (WebSocketException, OSError) as error:
        raise Unreachable(f"cannot reach Kubernetes at {kube.login.configuration.host} ({error}).") from error


def _feed(socket: Any, chunks: Iterable[bytes]) -> None:
    from websocket import WebSocketException

    # The reading side reports a connection that broke.
    with contextlib.suppress(WebSocketException, OSError):
        for chunk in chunks:
            socket.send_binary(bytes([_STDIN]) + chunk)
        if (socket.getheaders() or {}).get("sec-websocket-protocol", "").startswith("v5"):
            socket.send_binary(bytes([_CLOSE, _STDIN]))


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
