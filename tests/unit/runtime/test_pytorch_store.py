"""The store's arguments on releases of PyTorch other than the one that tests/frameworks has."""

import socket
import sys
from types import SimpleNamespace

import pytest

from tfrun.payload.hook._tfrun_hook import pytorch_setup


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
    pytorch_setup._wrap_store(module)

    named = module.TCPStore(host_name="127.0.0.1", port=port, is_master=True, use_libuv=True).named

    with socket.socket(fileno=named["master_listen_fd"]) as listener:
        assert listener.getsockname() == ("127.0.0.1", port)
    assert named["use_libuv"] is uses_libuv
