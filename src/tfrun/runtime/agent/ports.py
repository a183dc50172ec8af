"""Keeping a task's port for it, and checking that its peers can be reached."""

from __future__ import annotations

import socket
import sys

from tfrun.runtime.debug import suppress

LOOPBACK = "127.0.0.1"
# On Linux a server can bind over a socket that is bound with SO_REUSEADDR and never listens. Elsewhere
# that socket would get in its way, so the port is let go while the task runs.
_CAN_SHARE = sys.platform == "linux"
_FREE_PORTS_TRIED = 50
_PEERS_PROBED = 16
_PROBE_TIMEOUT_S = 3.0


class HeldPort:
    """A TCP port that nothing else is handed, which TensorFlow's server can still bind."""

    def __init__(self, host: str, preferred: int = 0) -> None:
        self._host = host
        for port in (preferred, *[0] * _FREE_PORTS_TRIED):
            with suppress(OSError):
                self._take(port)
                return
        self._take(0)

    def lend(self) -> None:
        if not _CAN_SHARE:
            self._tcp.close()

    def take_back(self) -> None:
        if not _CAN_SHARE:
            with suppress(OSError):
                self._tcp = self._bind_tcp(self.number)

    def _take(self, port: int) -> None:
        self._tcp = self._bind_tcp(port)
        self.number: int = self._tcp.getsockname()[1]
        # The UDP port of that number cannot be shared, so it tells other agents that this one is spoken for.
        self._claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            self._claim.bind((self._host, self.number))
        except OSError:
            self._tcp.close()
            self._claim.close()
            raise

    def _bind_tcp(self, port: int) -> socket.socket:
        sock = socket.socket()
        try:
            # Set before binding port 0, the option would let the kernel choose a port that is in use.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, int(port != 0))
            sock.bind((self._host, port))
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        except OSError:
            sock.close()
            raise
        return sock


def peers_to_probe(addresses: list[str], own: str) -> list[str]:
    """The first task, and those from this one on. Together the agents cover all, at a cost that is linear."""
    start = addresses.index(own) if own in addresses else 0
    chosen = dict.fromkeys([*addresses[:1], *(addresses[start:] + addresses[:start])[:_PEERS_PROBED]])
    return [address for address in chosen if not address.startswith(f"{LOOPBACK}:")]


def unreachable(addresses: list[str]) -> str:
    """Say why a peer cannot be reached, or return "" if all can. Blocks."""
    for address in addresses:
        host, _, port = address.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), _PROBE_TIMEOUT_S).close()
        except ConnectionRefusedError:
            continue  # Its machine answered. Nothing listens there until its script starts.
        except socket.gaierror:
            return f"the name {host} does not resolve"
        except OSError as error:
            return f"{address} cannot be reached ({error.strerror or error})"
    return ""
