"""A bare parallel client of the API server: kept-alive connections, and no work but sending."""

from __future__ import annotations

import http.client
import json
import ssl
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tests.clusters.k8s_cluster import pki
from tests.clusters.k8s_cluster.layout import API_PORT, HOST_ADDRESS

# As many as the operator has by default.
CONNECTIONS = 32
_ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"

Call = tuple[str, str, bytes]


def call(method: str, path: str, body: dict[str, Any]) -> Call:
    return method, path, json.dumps(body).encode()


class BareClient:
    def __init__(self) -> None:
        self._tls = ssl.create_default_context(cafile=pki.CA_CERT)
        self._tls.load_cert_chain(*pki.sign("bare-client", "/CN=bare-client/O=system:masters"))
        self._own = threading.local()
        self._pool = ThreadPoolExecutor(CONNECTIONS)

    def send(self, method: str, path: str, body: bytes | None = None, accept: str = "application/json") -> bytes:
        # The server closes a connection that has been idle for long.
        if time.monotonic() - getattr(self._own, "used_at", -60) >= 60:
            self._own.connection = http.client.HTTPSConnection(HOST_ADDRESS, API_PORT, context=self._tls)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        self._own.connection.request(method, path, body, {"content-type": kind, "accept": accept})
        response = self._own.connection.getresponse()
        data, self._own.used_at = response.read(), time.monotonic()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {response.status} {data[:500]!r}")
        return data

    def send_all(self, calls: Iterable[Call]) -> None:
        for _ in self._pool.map(lambda each: len(self.send(*each)), calls):
            pass

    def names(self, collection: str) -> list[str]:
        found = json.loads(self.send("GET", collection, accept=_ONLY_METADATA))["items"]
        return [each["metadata"]["name"] for each in found or ()]

    def count(self, collection: str) -> int:
        """Cheap enough to ask ten times a second."""
        page = json.loads(self.send("GET", f"{collection}?limit=1", accept=_ONLY_METADATA))
        return len(page["items"] or ()) + page["metadata"].get("remainingItemCount", 0)
