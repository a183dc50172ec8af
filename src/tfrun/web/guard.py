"""Who may use the dashboard: a caller with its token, from its own pages, under a loopback name."""

from __future__ import annotations

import hmac
import re

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, because an SSH tunnel may give it another. A foreign name that resolves to loopback is refused.
_LOOPBACK_HOST = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\])(?::\d{1,5})?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    """Refuses other callers. The token is in each URL, as a cookie would go to every server on this machine too."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(HTTPConnection(scope))
        app = PlainTextResponse(refusal, 403) if refusal else self._app
        await app(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection) -> str | None:
        host = request.headers.get("host", "")
        if not _LOOPBACK_HOST.fullmatch(host):
            return "The dashboard answers only as 127.0.0.1 or localhost. From another machine, use an SSH tunnel."
        if request.headers.get("origin") not in (None, f"http://{host}"):
            return "The dashboard answers only its own pages."
        if not hmac.compare_digest(request.query_params.get("token", "").encode(errors="replace"), self._token):
            return "Open the whole address that `tfrun dashboard` printed, with its token."
        return None
