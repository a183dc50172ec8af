"""HTTP connections that are kept open between requests, and shared by threads."""

from __future__ import annotations

import base64
import http.client
import ssl
import threading
import time
import urllib.request
import weakref
from typing import Mapping, Sequence
from urllib.parse import unquote

from tfrun.runtime.debug import suppress
from tfrun.runtime.storage.store import StoreError

NETWORK_ERRORS = (OSError, http.client.HTTPException)
CONNECT_TIMEOUT_S = 10.0
TIMEOUT_S = 60.0
# Gateways forget an idle connection without a word, and a request on it would wait for the whole timeout.
_LONGEST_IDLE_S = 20.0


class StaleConnection(ConnectionError):
    """A kept connection had been closed by the server. The request may still have been carried out."""


class Response:
    """Must be closed. Its connection is kept if the body has been read to its end."""

    def __init__(self, reply: http.client.HTTPResponse, connection: http.client.HTTPConnection, route: _Route) -> None:
        self.status = reply.status
        self._reply, self._connection, self._route = reply, connection, route

    def header(self, name: str) -> str:
        return self._reply.headers.get(name, "")

    def read(self, count: int | None = None) -> bytes:
        """Raises one of NETWORK_ERRORS if the body ends early."""
        data = self._reply.read(count)
        if not data and self._reply.length:
            raise http.client.IncompleteRead(b"", self._reply.length)
        return data

    def close(self) -> None:
        if self._reply.isclosed() and not self._reply.length and self._connection.sock:
            self._route.keep(self._connection)
        else:
            self._reply.close()
            self._connection.close()


class Connections:
    """Proxies are those of this process's environment, as for urllib."""

    def __init__(self, verify_tls: bool = True, ca_file: str = "", use_proxies: bool = True) -> None:
        self._verify_tls, self._ca_file, self._use_proxies = verify_tls, ca_file, use_proxies
        self._routes: dict[tuple[str, str], _Route] = {}
        self._lock = threading.Lock()

    def request(
        self, scheme: str, method: str, target: str, headers: Mapping[str, str], body: Sequence[bytes] | None = None
    ) -> Response:
        """Send one request to the `host` among its headers. Raises one of NETWORK_ERRORS."""
        origin = scheme, headers["host"]
        if origin not in self._routes:
            with self._lock:
                if origin not in self._routes:
                    proxy = _proxy_for(*origin) if self._use_proxies else ""
                    tls = self._tls() if scheme == "https" or proxy.startswith("https://") else None
                    self._routes[origin] = _Route(*origin, proxy, tls)
        return self._routes[origin].request(method, target, headers, body)

    def _tls(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self._ca_file or None)
        except OSError as error:
            problem = f"AWS_CA_BUNDLE: {self._ca_file} cannot be read ({error.strerror}). Name a PEM file."
            raise StoreError(problem, permanent=True) from error
        if not self._verify_tls:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


class _Route:
    """The connection pool of one host, which is reached directly or through a proxy."""

    def __init__(self, scheme: str, host: str, proxy: str, tls: ssl.SSLContext | None) -> None:
        self._host, self._tls = host, tls
        # Not urlsplit, which would end a password at a "/" or a "#".
        login, _, address = proxy.partition("://")[2].rpartition("@")
        self._proxy = address.partition("/")[0]
        self._tunnels = bool(proxy) and scheme == "https"
        self._proxy_headers = {}
        if ":" in login:
            self._proxy_headers["Proxy-Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
        self._idle: list[tuple[float, http.client.HTTPConnection]] = []
        weakref.finalize(self, _close_all, self._idle)

    def request(self, method: str, target: str, headers: Mapping[str, str], body: Sequence[bytes] | None) -> Response:
        if self._proxy and not self._tunnels:
            target, headers = f"http://{self._host}{target}", {**headers, **self._proxy_headers}
        if body is not None:
            headers = {**headers, "content-length": str(sum(map(len, body)))}
        kept = self._take()
        connection = kept or self._connect()
        try:
            # A server may refuse a request and hang up before it has read the body. Its reply says why.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, target, body, headers)
            return Response(connection.getresponse(), connection, self)
        except BaseException as error:
            connection.close()
            if kept and isinstance(error, (ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError)):
                _close_all(self._idle)
                raise StaleConnection(str(error)) from error
            raise

    def keep(self, connection: http.client.HTTPConnection) -> None:
        self._idle.append((time.monotonic(), connection))

    def _take(self) -> http.client.HTTPConnection | None:
        with suppress(IndexError):
            while True:
                since, connection = self._idle.pop()
                if time.monotonic() - since < _LONGEST_IDLE_S:
                    return connection
                connection.close()
        return None

    def _connect(self) -> http.client.HTTPConnection:
        address = self._proxy or self._host
        connection = (
            http.client.HTTPSConnection(address, timeout=CONNECT_TIMEOUT_S, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(address, timeout=CONNECT_TIMEOUT_S)
        )
        if self._tunnels:
            connection.set_tunnel(self._host, headers=self._proxy_headers)
        try:
            connection.connect()
            connection.sock.settimeout(TIMEOUT_S)
        except BaseException:
            connection.close()
            raise
        return connection


def _proxy_for(scheme: str, host: str) -> str:
    proxy = urllib.request.getproxies().get(scheme)
    if not proxy or urllib.request.proxy_bypass(host):
        return ""
    return proxy if "://" in proxy else f"http://{proxy}"


def _close_all(idle: list[tuple[float, http.client.HTTPConnection]]) -> None:
    with suppress(IndexError):
        while True:
            idle.pop()[1].close()
