"""The stores that a supervisor serves to its agents, so that they need no client, keys or JVM of their own."""

from __future__ import annotations

import contextlib
import select
import time
from typing import Callable, Iterator

from tfrun.runtime.debug import suppress
from tfrun.runtime.net.encryption import Credentials, Stream
from tfrun.runtime.net.wire import STORE_REQUEST, WireError, dial, encode
from tfrun.runtime.storage.remote import Channel, RemoteStore, serve
from tfrun.runtime.storage.store import Store, StoreError

# The names under which they are served. RESCUE takes the outputs that the job's own store has refused.
OUTPUTS, FENCES, RESCUE, ARCHIVES = "outputs", "fences", "rescue", "archives"
_CONNECT_TIMEOUT_S = 10.0
_CALL_TIMEOUT_S = 60.0
# The server drops a client that is silent for longer, and with it an upload that has stalled.
_SERVER_TIMEOUT_S = 120.0


def serve_stream(store: Store, stream: Stream) -> None:
    """Take over a connection that has asked for `store`, and block until the agent has gone."""
    with stream.socket, suppress(OSError):
        stream.socket.settimeout(_SERVER_TIMEOUT_S)
        stream.write(encode({"type": "done"}))
        serve(store, Channel(stream.read, stream.write, "the agent"))


class SupervisorStore(RemoteStore):
    parallel = 2

    def __init__(self, address: Callable[[], tuple[str, int]], credentials: Credentials, name: str) -> None:
        """The address changes when the supervisor is replaced on another machine."""
        super().__init__(f"the supervisor's {name}", self._lend)
        self._address, self._credentials, self._name = address, credentials, name
        self._idle: list[_Connection] = []

    @contextlib.contextmanager
    def _lend(self) -> Iterator[Channel]:
        connection = self._reused() or self._dial()
        try:
            yield connection.channel
        except BaseException:
            connection.close()
            raise
        connection.used_at = time.monotonic()
        self._idle.append(connection)

    def _reused(self) -> _Connection | None:
        with suppress(IndexError):
            while not (connection := self._idle.pop()).is_usable(self._address()):
                connection.close()
            return connection
        return None

    def _dial(self) -> _Connection:
        address = self._address()
        try:
            with dial(address, self._credentials, _CONNECT_TIMEOUT_S) as call:
                call.ask({"type": STORE_REQUEST, "name": self._name})
                return _Connection(call.detach(), address)
        except (OSError, WireError) as error:
            raise StoreError(f"the supervisor cannot be reached ({error})") from error


class _Connection:
    def __init__(self, stream: Stream, address: tuple[str, int]) -> None:
        self._socket, self._address = stream.socket, address
        self._socket.settimeout(_CALL_TIMEOUT_S)
        self.channel = Channel(stream.read, stream.write, "the supervisor")
        self.used_at = time.monotonic()

    def is_usable(self, address: tuple[str, int]) -> bool:
        """Whether it is recent, to this address, and open. An idle one is readable once the server has closed it."""
        watched = select.poll()
        watched.register(self._socket, select.POLLIN)
        is_fresh = time.monotonic() - self.used_at < _SERVER_TIMEOUT_S / 2
        return is_fresh and address == self._address and not watched.poll(0)

    def close(self) -> None:
        self._socket.close()
