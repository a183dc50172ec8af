"""Messages between a supervisor and its callers: one bounded JSON object a line.

Each side first proves that it knows the job's secret, without sending it. The supervisor must prove itself
too, because an agent runs what it is told to. On a cluster all of it is inside TLS: see `encryption`.
"""

from __future__ import annotations

import hmac
import json
import os
import socket
from typing import Any, Callable, Dict, Mapping

from tfrun.runtime.debug import suppress
from tfrun.runtime.net.encryption import RECEIVE_BYTES, SMALL_SLICE_BYTES, Credentials, Stream
from tfrun.runtime.net.loop import Loop

# As it comes off the wire. `messages` has the types of those between an agent and its supervisor.
Message = Dict[str, Any]

VERSION = 1
MAX_MESSAGE_BYTES = 8 * 2**20
MAX_HANDSHAKE_BYTES = 1024
MAX_UNSENT_BYTES = 64 * 2**20
HANDSHAKE_TIMEOUT_S = 10.0
# After this request the connection carries the protocol of storage/remote.py.
STORE_REQUEST = "store"
# After this one it carries the streams of a command: see agent/executing.py.
EXEC_REQUEST = "exec"
_ENCODER = json.JSONEncoder(separators=(",", ":"))


class WireError(Exception):
    """The other side broke the protocol, or does not know the secret."""


def encode(message: Mapping[str, object], **encoded: bytes) -> bytes:
    """`encoded` are more keys, with values that are JSON already: a large one that goes to many is encoded once."""
    more = [part for key, value in encoded.items() for part in (b',"%s":' % key.encode(), value)]
    return b"".join([to_json(message)[:-1], *more, b"}\n"])


def to_json(value: object) -> bytes:
    return _ENCODER.encode(value).encode()


class Reader:
    """Splits bytes into messages."""

    def __init__(self) -> None:
        self.limit = MAX_HANDSHAKE_BYTES
        self._buffer = bytearray()
        self._searched = 0

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next(self) -> Message | None:
        end = self._buffer.find(b"\n", self._searched)
        if (len(self._buffer) if end < 0 else end) > self.limit:
            raise WireError(f"a message is longer than {self.limit} bytes")
        if end < 0:
            self._searched = len(self._buffer)
            return None
        line = self._buffer[:end]
        del self._buffer[: end + 1]
        self._searched = 0
        try:
            message = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise WireError("a message is not JSON") from error
        if not isinstance(message, dict) or not isinstance(message.get("type"), str):
            raise WireError("a message has no type")
        return message


class Handshake:
    """Both sides send a nonce, then a proof that covers both nonces and names the side."""

    def __init__(self, credentials: Credentials, serving: bool) -> None:
        self.done, self.cipher = False, credentials.cipher(serving)
        self._secret = credentials.secret.encode()
        self._serving = serving
        self._nonce = os.urandom(16).hex()
        self._their_nonce: str | None = None

    def opening(self) -> Message:
        return {"type": "nonce", "nonce": self._nonce, "version": VERSION}

    def reply_to(self, message: Message) -> Message | None:
        if self._their_nonce is None:
            if message.get("version") != VERSION or not isinstance(message.get("nonce"), str):
                raise WireError("the other side speaks another protocol")
            self._their_nonce = message["nonce"]
            return None if self._serving else {"type": "proof", "proof": self._proof(serving=False)}
        expected = self._proof(serving=not self._serving)
        if not hmac.compare_digest(json.dumps(message.get("proof")), json.dumps(expected)):
            raise WireError("the other side does not know the job's secret")
        self.done = True
        return {"type": "proof", "proof": self._proof(serving=True)} if self._serving else None

    def _proof(self, serving: bool) -> str:
        nonces = [self._nonce, self._their_nonce]
        signed = json.dumps([serving, nonces if self._serving else nonces[::-1]])
        return hmac.new(self._secret, signed.encode(), "sha256").hexdigest()


class Connection:
    """One side of a connection, in a loop. It never blocks, and hands on messages only after the handshake."""

    def __init__(
        self,
        loop: Loop,
        sock: socket.socket,
        handshake: Handshake,
        on_open: Callable[[Connection], None],
        on_message: Callable[[Connection, Message], None],
        on_close: Callable[[Connection], None],
    ) -> None:
        self.closed = False
        self._loop, self._socket, self._handshake = loop, sock, handshake
        self._on_open, self._on_message, self._on_close = on_open, on_message, on_close
        self._reader = Reader()
        self._unsent = bytearray()
        self._closing = False
        self._deadline = loop.later(HANDSHAKE_TIMEOUT_S, self.close)
        sock.setblocking(False)
        _without_delay(sock)
        loop.watch(sock.fileno(), self._read)
        self.send(handshake.opening())

    def send(self, message: Mapping[str, object], **encoded: bytes) -> None:
        if not self.closed:
            self._queue(self._handshake.cipher.encrypt(encode(message, **encoded), SMALL_SLICE_BYTES))

    def detach(self) -> Stream:
        """Close this, and return its stream for another protocol. Nothing may be under way in either direction."""
        stream = Stream(self._socket.dup(), self._handshake.cipher)
        self.close()
        return stream

    def close_when_sent(self) -> None:
        self._closing = True
        if not self._unsent:
            self.close()

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self._deadline.cancel()
        self._loop.watch(self._socket.fileno())
        self._socket.close()
        self._on_close(self)

    def _queue(self, data: bytes) -> None:
        was_waiting = bool(self._unsent)
        self._unsent += data
        if len(self._unsent) > MAX_UNSENT_BYTES:
            self._loop.later(0, self.close)
        elif not was_waiting and not self._write_some():
            self._loop.watch(self._socket.fileno(), self._read, self._write)

    def _write_some(self) -> bool:
        """Return whether nothing is left to send."""
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            # Reading finds the same fault, after handing on whatever arrived before it.
            self._unsent.clear()
        return not self._unsent

    def _write(self) -> None:
        if self._write_some():
            self._loop.watch(self._socket.fileno(), self._read)
            if self._closing:
                self.close()

    def _read(self) -> None:
        try:
            data = self._socket.recv(RECEIVE_BYTES)
            plain, reply = self._handshake.cipher.decrypt(data)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.close()
            return
        if reply:
            self._queue(reply)
        self._reader.feed(plain)
        try:
            while not self.closed and (message := self._reader.next()):
                self._receive(message)
        except WireError:
            self.close()

    def _receive(self, message: Message) -> None:
        if self._handshake.done:
            self._on_message(self, message)
            return
        reply = self._handshake.reply_to(message)
        if reply:
            self.send(reply)
        if self._handshake.done:
            self._deadline.cancel()
            self._reader.limit = MAX_MESSAGE_BYTES
            self._on_open(self)


class Call:
    """One side of a connection that blocks, once its handshake is done. Raises OSError or WireError."""

    def __init__(self, sock: socket.socket, credentials: Credentials, serving: bool) -> None:
        self._socket, self._reader = sock, Reader()
        try:
            _without_delay(sock)
            handshake = Handshake(credentials, serving)
            self._stream = Stream(sock, handshake.cipher)
            self.send(handshake.opening())
            while not handshake.done:
                reply = handshake.reply_to(self.receive())
                if reply:
                    self.send(reply)
        except BaseException:
            self.close()
            raise
        self._reader.limit = MAX_MESSAGE_BYTES

    def ask(self, message: Message) -> Message:
        self.send(message)
        return self.receive()

    def send(self, message: Message) -> None:
        self._stream.write(encode(message))

    def receive(self) -> Message:
        while (message := self._reader.next()) is None:
            data = self._stream.read_some()
            if not data:
                raise ConnectionError("the other side closed the connection")
            self._reader.feed(data)
        return message

    def detach(self) -> Stream:
        """A stream that outlives `close`, for another protocol. Nothing may be under way in either direction."""
        return self._stream.duplicate()

    def close(self) -> None:
        self._socket.close()

    def __enter__(self) -> Call:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def dial(address: tuple[str, int], credentials: Credentials, timeout_s: float) -> Call:
    return Call(socket.create_connection(address, timeout_s), credentials, serving=False)


def ask(address: tuple[str, int], credentials: Credentials, request: Message, timeout_s: float) -> Message:
    """One request on a connection of its own. Raises OSError or WireError."""
    with dial(address, credentials, timeout_s) as call:
        return call.ask(request)


def _without_delay(sock: socket.socket) -> None:
    """Small messages in a row would otherwise each wait 40 ms for an acknowledgement."""
    with suppress(OSError):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
