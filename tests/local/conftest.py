"""These tests run on this machine, whatever `--backend` says."""

from __future__ import annotations

import socket
from collections.abc import Iterator

import pytest

from tests.conformance.local_harness import LocalHarness


@pytest.fixture
def harness_class() -> type[LocalHarness]:
    return LocalHarness


@pytest.fixture(autouse=True)
def _cleared_up(backend: LocalHarness, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)


@pytest.fixture
def unused_proxy(monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    """Names a proxy that never answers, and fails the test if anything dialled it."""
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy"):
            monkeypatch.delenv(name, raising=False)
        yield
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
