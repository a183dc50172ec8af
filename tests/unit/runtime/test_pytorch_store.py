"""What tests/frameworks cannot show: the store's arguments on other releases and machines, and a race at its exit."""

import atexit
import socket
import sys
import time
from types import SimpleNamespace

import pytest

from tfrun.payload.hook._tfrun_hook import pytorch_setup

LOOPBACK_NAMES = {"localhost": "127.0.0.1", "debian": "127.0.1.1"}


class Store:
    def __init__(self, **named):
        """Takes master_listen_fd and use_libuv."""
        self.named = named


@pytest.mark.parametrize(
    ("version", "uses_libuv"),
    [("2.4.1", False), ("2.7.1+cu126", False), ("2.8.0a0+git1234", True), ("2.13.0", True)],
)
def test_the_socket_goes_to_a_server_that_takes_one(monkeypatch, version, uses_libuv):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(__version__=version))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    module = SimpleNamespace(TCPStore=Store)
    pytorch_setup._wrap_group_store(module)

    named = module.TCPStore(host_name="127.0.0.1", port=port, is_master=True, use_libuv=True).named

    with socket.socket(fileno=named["master_listen_fd"]) as listener:
        assert listener.getsockname() == ("127.0.0.1", port)
    assert named["use_libuv"] is uses_libuv


@pytest.mark.parametrize(
    ("host", "nodes", "first", "address"),
    [
        ("localhost", "1", "10.0.0.1", "127.0.0.1"),
        ("localhost", "2", "127.0.0.1", "127.0.0.1"),
        ("debian", "2", "127.0.0.1", "127.0.1.1"),
        ("localhost", "2", "10.0.0.1", None),
        ("debian", "2", "10.0.0.1", None),
        ("0.0.0.0", "1", "127.0.0.1", None),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has 127.0.1.1.")
def test_a_store_is_kept_to_loopback_unless_another_machine_may_call_it(monkeypatch, host, nodes, first, address):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(__version__="2.13.0"))
    monkeypatch.setattr(socket, "gethostbyname", lambda name: LOOPBACK_NAMES.get(name, name))
    monkeypatch.setattr(Store, "__init__", Store.__init__)
    monkeypatch.setenv("PET_NNODES", nodes)
    monkeypatch.setenv("PET_MASTER_ADDR", first)
    pytorch_setup._wrap_other_stores(SimpleNamespace(TCPStore=Store))

    named = Store(host, 0, is_master=True).named

    if address:
        with socket.socket(fileno=named["master_listen_fd"]) as listener:
            assert listener.getsockname() == (address, named["port"])
    else:
        assert named == {"host_name": host, "port": 0, "is_master": True}


@pytest.mark.parametrize(("is_open", "pauses"), [(True, 1), (False, 0)])
def test_gloo_gets_time_to_finish_if_the_script_leaves_its_group_open(monkeypatch, is_open, pauses):
    handlers, slept = [], []
    with monkeypatch.context() as patch:
        patch.setattr(atexit, "register", handlers.append)
        patch.setattr(time, "sleep", slept.append)
        pytorch_setup._ease_exit(SimpleNamespace(destroy_process_group=print, is_initialized=lambda: is_open))
        (at_exit,) = handlers
        at_exit()

    assert len(slept) == pauses
