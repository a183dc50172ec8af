"""Keeps PyTorch's store and Gloo to the interface that peers use, and eases its exit."""

import os
import sys

from . import interfaces, rendezvous
from .after_import import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Each makes a TCPStore, which listens on every interface and takes any key from anyone.
_STORE_MAKERS = ("torch.distributed.rendezvous", "torch.distributed.elastic.rendezvous.static_tcp_rendezvous")
_STORE_ARGUMENTS = ("host_name", "port", "world_size", "is_master")
# Before this release, only the store's older server does, and libuv's is the default from 2.4.
_LIBUV_TAKES_A_SOCKET = (2, 8)
_LAST_WORK_S = 0.1


def install() -> None:
    for name in _STORE_MAKERS:
        after_import(name, lambda name=name: _wrap_store(sys.modules[name]))  # type: ignore[misc]
    after_import("torch.distributed", lambda: _ease_exit(sys.modules["torch.distributed"]))


def _wrap_store(module: "Any") -> None:
    stock = getattr(module, "TCPStore", None)
    signature = (vars(stock)["__init__"].__doc__ or "") if stock else ""

    def make_store(*args: "Any", **named: "Any") -> "Any":
        given = dict(zip(_STORE_ARGUMENTS, args), **named)
        host, port = given["host_name"], given["port"]
        _choose_gloo_interface(host)
        if not given.get("is_master"):
            rendezvous.wait_until_listening(host, port)
        # Since PyTorch 2.1.
        elif "master_listen_fd" in signature and "master_listen_fd" not in named:
            named["master_listen_fd"] = listener = _listener(host, port)
            if listener is not None and "use_libuv" in signature and _release() < _LIBUV_TAKES_A_SOCKET:
                named["use_libuv"] = False
        return stock(*args, **named)  # type: ignore[misc]

    if stock:
        module.TCPStore = make_store


def _release() -> "tuple[int, ...]":
    return tuple(map(int, sys.modules["torch"].__version__.split(".")[:2]))


def _listener(host: str, port: int) -> "int | None":
    """None leaves it to PyTorch, which shares a store that is already on this port, or says why it cannot."""
    import socket

    address = rendezvous.listening_address(host)
    try:
        return socket.create_server((address, port), backlog=socket.SOMAXCONN).detach() if address and port else None
    except OSError:
        return None


def _choose_gloo_interface(first_host: str) -> None:
    """Gloo would listen where the machine's name resolves, which may be loopback, or a network that has no peer."""
    import socket

    address = sys.platform == "linux" and rendezvous.own_address(first_host)
    if address and "GLOO_SOCKET_IFNAME" not in os.environ:
        own = int.from_bytes(socket.inet_aton(address), "big")
        for name, each, _, _ in interfaces.networks():
            if each == own:
                os.environ["GLOO_SOCKET_IFNAME"] = name


def _ease_exit(module: "Any") -> None:
    """Let Gloo's threads free their last work, for which they need the interpreter's lock.

    If a DDP model is freed first, as when `main` returns, PyTorch joins them with that lock held, and never exits.
    If the script ends with its group open, a thread that then asks for the lock aborts the process.
    """
    import atexit
    import functools
    import time

    stock = getattr(module, "destroy_process_group", None)

    def destroy_process_group(*args: "Any", **named: "Any") -> None:
        time.sleep(_LAST_WORK_S)
        stock(*args, **named)  # type: ignore[misc]

    def pause_at_exit() -> None:
        if module.is_initialized():
            time.sleep(_LAST_WORK_S)

    if stock:
        module.destroy_process_group = functools.wraps(stock)(destroy_process_group)
        atexit.register(pause_at_exit)
