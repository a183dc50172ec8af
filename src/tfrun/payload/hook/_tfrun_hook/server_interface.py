"""Keeps TensorFlow's server to the interface that its peers use, which for a job on one machine is loopback.

The server runs any graph for any caller, and listens on every interface whatever its address says. Its socket can
only be changed once it exists, and the call that makes it may block until the peers come, so a thread looks for it.
"""

import os
import sys

from .after_import import after_import
from .interfaces import networks, source_address

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket
    import threading
    from typing import Any, Callable, Iterator

    # Its name and its address.
    Interface = tuple[str, str]

# The functions that start a server, each of which takes a serialized ServerDef.
_STARTERS = {
    "tensorflow.python.client.pywrap_tf_session": ("TF_NewServer",),
    "tensorflow.python.pywrap_tfe": (
        "TFE_EnableCollectiveOps",
        "TFE_ContextSetServerDef",
        "TFE_ContextSetServerDefWithTimeoutAndRetries",
    ),
}
_LOOPBACK = ("127.", "::ffff:127.", "localhost:", "[::1]:")
_EVERY_HOST = ("0.0.0.0", "::")
_POLL_S = 0.0005
_IFF_NOARP = 0x80


def install() -> None:
    def wrap(module: str) -> None:
        for name in _STARTERS[module]:
            if hasattr(sys.modules[module], name):
                setattr(sys.modules[module], name, _confining(getattr(sys.modules[module], name)))

    for module in _STARTERS if sys.platform == "linux" else ():
        after_import(module, lambda module=module: wrap(module))  # type: ignore[misc]


def _confining(start: "Callable[..., Any]") -> "Callable[..., Any]":
    def start_confined(*args: "Any") -> "Any":
        import threading

        port, interface = _place(next((each for each in args if isinstance(each, bytes)), b""))
        if interface is None:
            return start(*args)
        returned = threading.Event()
        watcher = threading.Thread(target=_watch, args=(port, interface, _open_ports(), returned), daemon=True)
        watcher.start()
        try:
            return start(*args)
        finally:
            returned.set()
            watcher.join()

    return start_confined


def _place(server_def: bytes) -> "tuple[int, Interface | None]":
    """The server's own port, or 0 for any, and the one interface that its peers come by, if that is certain."""
    server = sys.modules["tensorflow.core.protobuf.tensorflow_server_pb2"].ServerDef.FromString(server_def)
    addresses = {(job.name, index): address for job in server.cluster.job for index, address in job.tasks.items()}
    host, _, port = addresses.get((server.job_name, server.task_index), "").rpartition(":")
    if not port.isdigit():
        return 0, None
    if all(address.startswith(_LOOPBACK) for address in addresses.values()):
        return server.port or int(port), ("lo", "127.0.0.1")
    return server.port or int(port), interface_of(host, {each.rpartition(":")[0] for each in addresses.values()})


def interface_of(host: str, peers: "set[str]") -> "Interface | None":
    """None if there is no other to close, or if packets for `host` could come in by another."""
    import socket

    found = networks()
    if len(found) < 2:
        return None
    try:
        address = socket.gethostbyname(host)
        if any(source_address(peer) != address for peer in peers):
            return None
    except OSError:
        return None
    own = int.from_bytes(socket.inet_aton(address), "big")
    # Linux answers for an address on every interface of its subnet, and a dummy's is reached through the others.
    near = [(name, each, flags) for name, each, mask, flags in found if each & mask == own & mask]
    return (near[0][0], address) if len(near) == 1 and near[0][1] == own and not near[0][2] & _IFF_NOARP else None


def _watch(port: int, interface: "Interface", earlier: "set[int]", returned: "threading.Event") -> None:
    def confine_new() -> bool:
        found = {each for each in _open_ports() - earlier if port in (0, each)}
        for each in found:
            _confine(each, interface)
        return bool(found)

    while not (returned.wait(_POLL_S) or confine_new()):
        pass
    # Where IPv4 and IPv6 need a socket each, the second may have come later.
    returned.wait()
    confine_new()


def _open_ports() -> "set[int]":
    import socket

    return {
        port
        for sock, host, port in _own_sockets()
        if host in _EVERY_HOST and sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
    }


def _confine(port: int, interface: "Interface") -> None:
    import contextlib
    import socket

    for sock, host, own_port in _own_sockets():
        # Linux before 5.7 lets only root do this.
        with contextlib.suppress(OSError):
            if own_port == port and host in _EVERY_HOST:
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface[0].encode())
    # Whoever came from outside in the moment before.
    allowed = (*_EVERY_HOST, "::1", interface[1], "::ffff:" + interface[1])
    for sock, host, own_port in _own_sockets():
        with contextlib.suppress(OSError):
            if own_port == port and host not in allowed and not host.startswith(_LOOPBACK):
                sock.shutdown(socket.SHUT_RDWR)


def _own_sockets() -> "Iterator[tuple[socket.socket, str, int]]":
    """Those that may be gRPC's, with their own host and port. Each is valid until the next is asked for."""
    import contextlib
    import socket

    for number in os.listdir("/proc/self/fd") if os.path.isdir("/proc/self/fd") else ():
        with contextlib.suppress(OSError):
            # Under a default timeout, wrapping a socket that blocks would stop it from blocking.
            if os.readlink("/proc/self/fd/" + number).startswith("socket:") and not os.get_blocking(int(number)):
                with socket.fromfd(int(number), socket.AF_INET, socket.SOCK_STREAM) as sock:
                    address = sock.getsockname()
                    if isinstance(address, tuple) and isinstance(address[0], str):
                        yield sock, address[0], address[1]
