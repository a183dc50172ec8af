"""A server of the wire protocol with a thread for each caller, for answers that block."""

from __future__ import annotations

import socket
import threading
import time
from typing import Callable

from tfrun.runtime.debug import suppress
from tfrun.runtime.net import wire
from tfrun.runtime.net.encryption import Credentials
from tfrun.runtime.net.wire import WireError

_MOST_UNAUTHENTICATED = 256


def listen(host: str) -> socket.socket:
    """Listen on a free port of `host`, the node's own address."""
    return socket.create_server((host, 0), backlog=socket.SOMAXCONN)


def serve(listener: socket.socket, credentials: Credentials, attend: Callable[[wire.Call], None]) -> None:
    """Accept callers in the background, and call `attend` for each. Its connection is closed when that returns."""
    unauthenticated: dict[socket.socket, None] = {}
    lock = threading.Lock()

    def admit(sock: socket.socket) -> None:
        with sock, suppress(OSError, WireError):
            try:
                sock.settimeout(wire.HANDSHAKE_TIMEOUT_S)
                caller = wire.Call(sock, credentials, serving=True)
            finally:
                with lock:
                    unauthenticated.pop(sock, None)
            sock.settimeout(None)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            attend(caller)

    def accept() -> None:
        while listener.fileno() >= 0:
            try:
                sock = listener.accept()[0]
            except OSError:
                time.sleep(0.1)  # Out of descriptors, for now.
                continue
            with lock:
                # The oldest makes way, so that callers who prove nothing cannot keep the job's own out.
                if len(unauthenticated) >= _MOST_UNAUTHENTICATED:
                    oldest = next(iter(unauthenticated))
                    del unauthenticated[oldest]
                    with suppress(OSError):
                        oldest.shutdown(socket.SHUT_RDWR)
                unauthenticated[sock] = None
            threading.Thread(target=admit, args=[sock], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
