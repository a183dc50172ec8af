"""Keeps PyTorch's store and Gloo to the interface that peers use, and eases its exit."""

import os
import sys

from . import interfaces, rendezvous
from .after_import import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Each makes the store of a process group, or of a torchrun with no c10d rendezvous.
_GROUP_MAKERS = ("torch.distributed.rendezvous", "torch.distributed.elastic.rendezvous.static_tcp_rendezvous")
_STORE_ARGUMENTS = (
    *("host_name", "port", "world_size", "is_master", "timeout"),
    *("wait_for_workers", "multi_tenant", "master_listen_fd", "use_libuv"),
)
# Before this release, only the store's older server does, and libuv's is the default from 2.4.
_LIBUV_TAKES_A_SOCKET = (2, 8)
_LAST_WORK_S = 0.1


def install() -> None:
    for name in _GROUP_MAKERS:
        after_import(name, lambda name=name: _wrap_group_store(sys.modules[name]))  # type: ignore[misc]
    after_import("torch.distributed", lambda: _wrap_other_stores(sys.modules["torch.distributed"]))
    after_import("torch.distributed", lambda: _ease_exit(sys.modules["torch.distributed"]))


def _wrap_group_store(module: "Any") -> None:
    stock = getattr(module, "TCPStore", None)

    def make_store(*args: "Any", **named: "Any") -> "Any":
        given = dict(zip(_STORE_ARGUMENTS, args), **named)
        host = given["host_name"]
        _choose_gloo_interface(host)
        if given.get("is_master"):
            given.update(_listener(stock, rendezvous.listening_address(host), given["port"]))
        else:
            rendezvous.wait_until_listening(host, given["port"])
        return stock(**given)  # type: ignore[misc]

    if stock:
        module.TCPStore = make_store


def _wrap_other_stores(module: "Any") -> None:
    """Those of `torchrun --standalone`, of a c10d rendezvous, and of the script itself."""
    import functools

    store = getattr(module, "TCPStore", None)
    job = os.environ.get("PET_MASTER_ADDR", ""), os.environ.get("PET_NNODES", "")

    def __init__(self: "Any", *args: "Any", **named: "Any") -> None:
        given = dict(zip(_STORE_ARGUMENTS, args), **named)
        if given.get("is_master") and given.get("master_listen_fd") is None:
            given.update(_listener(store, rendezvous.address_for_users_host(given["host_name"], *job), given["port"]))
        stock(self, **given)

    if store:
        stock = store.__init__
        store.__init__ = functools.wraps(stock)(__init__)


def _listener(store: "Any", address: "str | None", port: int) -> "dict[str, object]":
    """The arguments that keep a TCPStore to one address. It would listen on all, and it takes any key from anyone."""
    import socket

    signature = store.__init__.__doc__ or ""
    # Since PyTorch 2.1.
    if not address or "master_listen_fd" not in signature:
        return {}
    try:
        listener = socket.create_server((address, port), backlog=socket.SOMAXCONN)
    except OSError:
        # PyTorch shares a store that is already on this port, or says why it cannot.
        return {}
    arguments = {"port": listener.getsockname()[1], "master_listen_fd": listener.detach()}
    if "use_libuv" in signature and _release() < _LIBUV_TAKES_A_SOCKET:
        arguments["use_libuv"] = False
    return arguments


def _release() -> "tuple[int, ...]":
    return tuple(map(int, sys.modules["torch"].__version__.split(".")[:2]))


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
