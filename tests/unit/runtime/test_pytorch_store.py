"""What tests/frameworks cannot show: the store's arguments on other releases of PyTorch, and a race at its exit."""

import atexit
import socket
import sys
import time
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
