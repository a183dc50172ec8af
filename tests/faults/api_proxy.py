"""Stands between tfrun and the test cluster's API server, and spoils the first try of each call when told to."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import json
import re
import ssl
import threading
from pathlib import Path

from tests.clusters.k8s_cluster import pki
from tests.clusters.k8s_cluster.layout import API_PORT, HOST_ADDRESS

LOST = 0
# In the API server's own words. Any write that a quota counts can get this 409.
_REFUSALS = {
    409: ("Conflict", 'Operation cannot be fulfilled on resourcequotas "team": the object has been modified'),
    410: ("Expired", "too old resource version: 1 (2)"),
    429: ("TooManyRequests", "Too many requests, please try again later."),
    500: ("InternalError", "etcdserver: request timed out"),
}


class ApiProxy:
    """`kubeconfig` is the given one's login, by way of this proxy."""

    def __init__(self, kubeconfig: Path, folder: Path) -> None:
        self.spoiled: list[str] = []
        self.created = threading.Event()
        self._status: int | None = None
        self._watches: set[asyncio.StreamWriter] = set()
        config = json.loads(kubeconfig.read_text())
        login = config["users"][0]["user"]
        self._upstream = _as_client(login, folder)
        serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        serving.load_cert_chain(pki.SERVER_CERT, pki.SERVER_KEY)
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(lambda *_: None)
        server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=serving))
        # With no inline certificate, which the Kubernetes library would copy to a temporary file of its own.
        address = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        config["clusters"][0]["cluster"] = {"server": address, "certificate-authority": str(pki.CA_CERT)}
        config["users"][0]["user"] = {key: value for key, value in login.items() if key == "token"}
        self.kubeconfig = folder / "proxy.kubeconfig"
        self.kubeconfig.write_text(json.dumps(config))
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def spoil(self, status: int) -> None:
        self._status = status
        for watch in list(self._watches) if status == 410 else ():
            self._loop.call_soon_threadsafe(watch.transport.abort)

    def close(self) -> None:
        async def end_calls() -> None:
            calls = asyncio.all_tasks() - {asyncio.current_task()}
            for call in calls:
                call.cancel()
            await asyncio.gather(*calls, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(end_calls(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _spoils(self, method: str, target: str, body: bytes) -> bool:
        name = json.loads(body).get("metadata", {}).get("name", "") if method == "POST" else ""
        call = f"{method} {target.partition('?')[0]} {name}"
        writes = method != "GET"
        can = {None: False, LOST: writes, 409: writes, 410: "watch=" in target}.get(self._status, True)
        if can and call not in self.spoiled:
            self.spoiled.append(call)
            return True
        return False

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """One call a connection."""
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            length = re.search(r"(?im)^content-length: *(\d+)", head)
            body = await reader.readexactly(int(length[1]) if length else 0)
            method, target = head.split()[:2]
            spoils = self._spoils(method, target, body)
            if spoils and self._status != LOST:
                writer.write(_refusal(self._status))
                await writer.drain()
                return
            if "upgrade:" not in head.lower():
                head = f"{head[:-2]}Connection: close\r\n\r\n"
            replies, requests = await asyncio.open_connection(HOST_ADDRESS, API_PORT, ssl=self._upstream)
            with contextlib.closing(requests):
                requests.write(head.encode() + body)
                first = await replies.read(2**16)
                if method == "POST" and "dryRun" not in target:
                    self.created.set()
                if spoils:
                    writer.transport.abort()
                    return
                writer.write(first)
                if "watch=" in target:
                    self._watches.add(writer)
                await asyncio.gather(_pump(replies, writer), _pump(reader, requests))


async def _pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with contextlib.closing(sink):
        while data := await source.read(2**16):
            sink.write(data)
            await sink.drain()


def _refusal(status: int) -> bytes:
    reason, message = _REFUSALS[status]
    reply = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": reason, "message": message}
    reply["code"] = status
    # A watch is told of its 410 in an event.
    body = json.dumps({"type": "ERROR", "object": reply} if status == 410 else reply) + "\n"
    head = [f"HTTP/1.1 {200 if status == 410 else status} {reason}", "Content-Type: application/json"]
    head += ["Connection: close", f"Content-Length: {len(body)}", *(["Retry-After: 1"] if status == 429 else [])]
    return "\r\n".join([*head, "", body]).encode()


def _as_client(login: dict[str, str], folder: Path) -> ssl.SSLContext:
    """A token passes through in its header. A certificate cannot, so the proxy shows it."""
    context = ssl.create_default_context(cafile=pki.CA_CERT)
    if "client-key-data" in login:
        both = folder / "login.pem"
        both.write_bytes(b"".join(base64.b64decode(login[f"client-{part}-data"]) for part in ("certificate", "key")))
        context.load_cert_chain(both)
    return context
