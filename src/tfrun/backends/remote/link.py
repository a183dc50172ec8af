"""A host, as the client acts on it: its files, and the calls of `host.service`."""

from __future__ import annotations

import contextlib
import functools
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from tfrun.backends import servers
from tfrun.backends.remote.shell import Session
from tfrun.core.errors import BackendError
from tfrun.runtime.storage.folder import FolderStore
from tfrun.runtime.storage.remote import Channel, RemoteStore
from tfrun.runtime.storage.store import Store, StoreError

T = TypeVar("T")
R = TypeVar("R")

SCHEME = "ssh://"
SERVICE_MODULES = (
    *servers.STORE_MODULES,
    *(f"tfrun.runtime.{name}" for name in ("processes", "tracking", "holding", "record.log_files")),
    "tfrun.payload.hook._tfrun_hook.interfaces",
    *(f"tfrun.backends.remote.host.{name}" for name in ("layout", "capacity", "variables", "service")),
)
_MOST_AT_ONCE = 16


class Link:
    """This machine itself, as on a login node. Methods raise BackendError, and any thread may call them."""

    host, title = "", "this machine"

    def call(self, name: str, *arguments: object) -> Any:
        try:
            return self._call(name, *arguments)
        except (OSError, StoreError) as error:
            raise BackendError(f"on {self.title}: {error}") from error

    def url(self, path: str) -> str:
        return path

    def store(self, path: str) -> Store:
        return FolderStore(path)

    def connect(self, address: tuple[str, int], timeout_s: float) -> socket.socket:
        """A connection from the host. Raises OSError if that cannot reach the address."""
        return socket.create_connection(address, timeout_s)

    def _call(self, name: str, *arguments: object) -> Any:
        from tfrun.backends.remote.host.service import CALLS

        return CALLS[name](*arguments)


class SshLink(Link):
    def __init__(self, host: str, setup: str) -> None:
        self.host = self.title = host
        self._setup = setup
        self._idle: list[Session] = []

    def url(self, path: str) -> str:
        return f"{SCHEME}{quote(self.host, safe='@')}{path}"

    def store(self, path: str) -> RemoteStore:
        return RemoteStore(self.url(path), self._lend, path.strip("/"))

    def connect(self, address: tuple[str, int], timeout_s: float) -> socket.socket:
        # Not by `ssh -W`, which many servers forbid.
        session = self._take()
        try:
            RemoteStore("", lambda: contextlib.nullcontext(session.channel)).call("connect", *address, timeout_s)
            session.channel.send(action="relay", folder="", arguments=[])
            session.socket.settimeout(timeout_s)
            session.socket.recv(1)
        except (OSError, StoreError) as error:
            session.close()
            raise ConnectionError(f"from {self.host}: {error}") from error
        return session.detach()

    def _call(self, name: str, *arguments: object) -> Any:
        return self.store("/").call(name, *arguments)

    def _take(self) -> Session:
        with contextlib.suppress(IndexError):
            while not (session := self._idle.pop()).is_alive:
                session.close()
            return session
        return Session(self.host, self._setup, _service())

    @contextlib.contextmanager
    def _lend(self) -> Iterator[Channel]:
        session = self._take()
        try:
            yield session.channel
        except BaseException:
            session.close()
            raise
        self._idle.append(session)


@functools.cache
def link_to(host: str | None, setup: str = "") -> Link:
    """`setup` is run only if the host has no Python without it."""
    return SshLink(host, setup) if host else Link()


def open_ssh(url: str, access: Mapping[str, Any]) -> Store:
    host, _, path = url.removeprefix(SCHEME).partition("/")
    return link_to(unquote(host), access.get("setup", "")).store(f"/{path}")


def on_each(action: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """For several hosts at once. All have finished when the first error is raised."""
    first, *others = items
    if not others:
        return [action(first)]
    with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
        return list(pool.map(action, [first, *others]))


@functools.cache
def _service() -> bytes:
    return servers.sources(SERVICE_MODULES)
