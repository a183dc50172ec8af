"""Calls to Java, with a socket that never answers in place of the JVM."""

import socket
from unittest import mock

import pytest
from py4j.java_gateway import GatewayClient, GatewayConnection, GatewayParameters

from tfrun.backends.yarn.container.jvm import explained


def test_ctrl_c_during_a_call_stays_an_interrupt_and_closes_the_calls_connection(monkeypatch):
    monkeypatch.setattr(GatewayConnection, "send_command", mock.Mock(side_effect=KeyboardInterrupt))
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = GatewayClient(gateway_parameters=GatewayParameters(port=server.getsockname()[1]))

        with pytest.raises(KeyboardInterrupt), explained("wait"):
            client.send_command("call")

        with server.accept()[0] as call:
            call.settimeout(5)
            assert call.recv(1) == b""
