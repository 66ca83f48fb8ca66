"""Lets in only requests that name this machine and carry the token."""

import hashlib
import hmac
import re

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, since `ssh -L` may choose another. A page that rebinds its own name to 127.0.0.1 fails.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """ASGI middleware that checks each request, and adds security headers to each response."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token
        # A browser shares cookies between ports, so each server's has a name of its own.
        self._cookie = f"provtrack-{hashlib.sha256(token.encode()).hexdigest()[:8]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, app, headers = Request(scope), self._app, _HEADERS
        if not _LOOPBACK.fullmatch(request.headers.get("host", "")):
            app = PlainTextResponse("Open this as 127.0.0.1 or localhost, with `ssh -L`.\n", 403)
        elif self._is_token(request.query_params.get("token")):
            cookie = f"{self._cookie}={self._token}; HttpOnly; SameSite=Lax; Path=/"
            headers = headers | {"Set-Cookie": cookie}
        elif not self._is_token(request.cookies.get(self._cookie)):
            app = PlainTextResponse(
                "Open the link that `provtrack ui` printed, with its token.\n", 401
            )

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                present = MutableHeaders(scope=message)
                for name, value in headers.items():
                    present.setdefault(name, value)
            await send(message)

        await app(scope, receive, send_with_headers)

    def _is_token(self, candidate: str | None) -> bool:
        return hmac.compare_digest((candidate or "").encode(errors="replace"), self._token.encode())
