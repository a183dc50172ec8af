"""TLS for the wire, with a certificate that is made for the job and is the only one trusted.

It works on bytes, not on sockets. So one implementation serves the event loop and blocking callers, and a connection
can be read by one thread while another writes, which an SSLSocket does not allow.
"""

from __future__ import annotations

import functools
import hmac
import os
import socket
import threading
from typing import TYPE_CHECKING, Any, Iterator, Mapping, NamedTuple

if TYPE_CHECKING:
    import ssl

RECEIVE_BYTES = 2**18
# OpenSSL's buffers never shrink, and a supervisor has two for each agent.
_SLICE_BYTES, SMALL_SLICE_BYTES = 2**15, 2**12
_CERTIFICATE_START = "-----BEGIN CERTIFICATE-----"


class Credentials(NamedTuple):
    """What both ends of a connection hold."""

    secret: str
    # A private key and then its certificate, as PEM. A job that stays on loopback has none.
    certificate: str | None = None

    @classmethod
    def of(cls, job: Mapping[str, Any]) -> Credentials:
        return cls(job["secret"], job.get("certificate"))

    @property
    def peer_key(self) -> str:
        """With this the job's tasks sign what they send each other. It gives no control of the job."""
        return hmac.digest(self.secret.encode(), b"peers", "sha256").hex()

    def cipher(self, serving: bool) -> Cipher:
        return _Tls(self.certificate, serving) if self.certificate else Cipher()


class Cipher:
    """One end of a connection. This one leaves the bytes as they are."""

    def encrypt(self, data: bytes, slice_bytes: int = _SLICE_BYTES) -> bytes:
        """Return what to send now. `data` is held back until the handshake is done."""
        return data

    def decrypt(self, data: bytes) -> tuple[bytes, bytes]:
        """Return the plain text so far, and what the handshake sends in return. Raises OSError."""
        return data, b""


class _Tls(Cipher):
    def __init__(self, certificate: str, serving: bool) -> None:
        import ssl

        self._needs_more = ssl.SSLWantReadError
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = _context(certificate, serving).wrap_bio(self._incoming, self._outgoing, serving)
        self._held: bytes | None = b""
        self._lock = threading.Lock()

    def encrypt(self, data: bytes, slice_bytes: int = _SLICE_BYTES) -> bytes:
        with self._lock:
            return self._encrypt(data, slice_bytes)

    def decrypt(self, data: bytes) -> tuple[bytes, bytes]:
        plain, reply = [], b""
        with self._lock:
            for piece in _slices(data, _SLICE_BYTES):
                self._incoming.write(piece)
                reply += self._encrypt(b"")
                try:
                    while self._held is None and (record := self._tls.read(_SLICE_BYTES)):
                        plain.append(record)
                except self._needs_more:
                    continue
        return b"".join(plain), reply

    def _encrypt(self, data: bytes, slice_bytes: int = _SLICE_BYTES) -> bytes:
        if self._held is not None:
            self._held += data
            try:
                self._tls.do_handshake()
            except self._needs_more:
                return self._outgoing.read()
            data, self._held = self._held, None
        records = [self._outgoing.read()]
        for piece in _slices(data, slice_bytes):
            self._tls.write(piece)
            records.append(self._outgoing.read())
        return b"".join(records)


class Stream:
    """A blocking socket and its cipher. One thread may read while another writes. Raises OSError."""

    def __init__(self, sock: socket.socket, cipher: Cipher) -> None:
        self.socket, self._cipher = sock, cipher
        self._unread = bytearray()

    def write(self, data: bytes) -> None:
        self.socket.sendall(self._cipher.encrypt(data))

    def read_some(self) -> bytes:
        """Empty only at the end of the stream."""
        while data := self.socket.recv(RECEIVE_BYTES):
            plain, reply = self._cipher.decrypt(data)
            if reply:
                self.socket.sendall(reply)
            if plain:
                return plain
        return b""

    def read(self, count: int) -> bytes:
        """Fewer bytes only at the end of the stream. Once this is used, `read_some` must not be."""
        while len(self._unread) < count and (data := self.read_some()):
            self._unread += data
        data = bytes(self._unread[:count])
        del self._unread[:count]
        return data

    def duplicate(self) -> Stream:
        """The same connection, which stays open when this one's socket is closed."""
        return Stream(self.socket.dup(), self._cipher)


@functools.lru_cache(maxsize=16)
def _context(pem: str, serving: bool) -> ssl.SSLContext:
    import ssl

    key, start, rest = pem.partition(_CERTIFICATE_START)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if serving else ssl.PROTOCOL_TLS_CLIENT)
    if not serving:
        # The job's processes move between hosts. No other certificate is trusted, so a name would add nothing.
        context.check_hostname = False
        context.load_verify_locations(cadata=start + rest)
        return context
    # `ssl` loads a key only from a path. Pipes keep it off the disk, which may be read-only too.
    pipes = [_pipe_with(start + rest), _pipe_with(key)]
    try:
        context.load_cert_chain(*(f"/dev/fd/{pipe}" for pipe in pipes))
    finally:
        for pipe in pipes:
            os.close(pipe)
    return context


def _pipe_with(text: str) -> int:
    readable, writable = os.pipe()
    with open(writable, "w") as file:
        file.write(text)
    return readable


def _slices(data: bytes, size: int) -> Iterator[memoryview]:
    view = memoryview(data)
    return (view[start : start + size] for start in range(0, len(view), size))
