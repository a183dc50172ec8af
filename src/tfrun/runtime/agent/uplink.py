"""An agent's connection to its supervisor, dialled again whenever it drops."""

from __future__ import annotations

import socket
from typing import Callable, cast

from tfrun.runtime.agent.ports import LOOPBACK
from tfrun.runtime.agent.site import Site
from tfrun.runtime.net.loop import Loop
from tfrun.runtime.net.messages import FromAgent, ToAgent
from tfrun.runtime.net.wire import Connection, Handshake, Message
from tfrun.runtime.retry import Backoff

# The wait grows slowly, because a supervisor is most often only a second or two from being reachable.
_FIRST_RETRY_S, _RETRY_GROWTH, _LONGEST_RETRY_S = 0.05, 1.07, 2.0


class Uplink:
    def __init__(
        self,
        loop: Loop,
        site: Site,
        on_open: Callable[[], None],
        on_message: Callable[[ToAgent], None],
        on_close: Callable[[], None],
    ) -> None:
        self._loop, self._site = loop, site
        self._on_open, self._on_message, self._on_close = on_open, on_message, on_close
        self._connection: Connection | None = None
        self._backoff = Backoff(_FIRST_RETRY_S, _LONGEST_RETRY_S, growth=_RETRY_GROWTH)
        self._heard_at = loop.monotonic()
        loop.later(0, self._dial)

    def send(self, message: FromAgent) -> None:
        """Send if connected. After a reconnection, the agent says everything again."""
        if self._connection:
            self._connection.send(message)

    def drop_if_quiet_for(self, seconds: float) -> None:
        """Close the connection after `seconds` with no message, to reconnect. A dead machine never closes it."""
        if self._connection and self._loop.monotonic() - self._heard_at > seconds:
            self._connection.close()

    def _dial(self) -> None:
        if self._site.supervisor[0] != LOOPBACK:
            self._loop.compute_in_thread(self._site.connect, self._dialled)
            return
        try:
            sock = self._site.connect()
        except OSError:
            sock = None
        self._dialled(sock)

    def _dialled(self, sock: socket.socket | None) -> None:
        if sock is None:
            self._dial_later()
        else:
            handshake = Handshake(self._site.credentials, serving=False)
            Connection(self._loop, sock, handshake, self._opened, self._received, self._closed)

    def _dial_later(self) -> None:
        self._loop.later(self._backoff.next_pause_s(), self._dial)

    def _opened(self, connection: Connection) -> None:
        self._connection, self._heard_at = connection, self._loop.monotonic()
        self._on_open()

    def _received(self, _: Connection, message: Message) -> None:
        self._heard_at = self._loop.monotonic()
        self._backoff.reset()
        self._on_message(cast(ToAgent, message))

    def _closed(self, _: Connection) -> None:
        self._connection = None
        self._on_close()
        self._dial_later()
