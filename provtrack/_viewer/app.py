"""The routes of the viewer's server, and the guard in front of them."""

import hashlib
import hmac
import json
import re
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import (
    FileResponse,
    HTMLResponse,
    PlainTextResponse,
    Response,
    StreamingResponse,
)
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from provtrack import BadValueError, NotFoundError, ProvtrackError
from provtrack._api.text import short_repr
from provtrack._viewer.downloads import copy_to_download, file_name, zipped
from provtrack._viewer.endpoints import as_json, call_endpoint
from provtrack._viewer.layout import Layout
from provtrack._viewer.page import live_page, plotly_js
from provtrack._viewer.report import report_of_layout
from provtrack._viewer.source import StoreSource

_OCTETS = "application/octet-stream"
# Any port, since `ssh -L` may choose another. A page that rebinds its own name to 127.0.0.1 fails.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def application(source: StoreSource, token: str) -> ASGIApp:
    library = plotly_js()
    page = live_page(library)

    def home(_: Request) -> Response:
        policy = f"{page.policy}; frame-ancestors 'none'"
        return HTMLResponse(page.html, headers={"Content-Security-Policy": policy})

    def chart_library(_: Request) -> Response:
        headers = {"Cache-Control": "private, max-age=86400"}
        return Response(library, media_type="text/javascript", headers=headers)

    def endpoint(request: Request) -> Response:
        text = request.query_params.get("with", "{}")
        try:
            arguments = json.loads(text)
        except (ValueError, RecursionError):
            arguments = None
        if not isinstance(arguments, dict):
            raise BadValueError(f"with={short_repr(text)} cannot be read. Give a JSON object.")
        return _json(call_endpoint(source, request.path_params["endpoint"], arguments))

    def artifact(request: Request) -> Response:
        run, name, sha256 = (request.query_params.get(key, "") for key in ("run", "name", "sha256"))
        copy = copy_to_download(source, run, name, sha256)
        if not isinstance(copy, dict):
            return FileResponse(copy, media_type=_OCTETS, filename=file_name(name))
        disposition = f"attachment; filename*=utf-8''{quote(file_name(name))}.zip"
        return StreamingResponse(zipped(copy), 200, {"Content-Disposition": disposition}, _OCTETS)

    def report(request: Request) -> Response:
        layout = Layout(f"#{request.query_params.get('layout', '')}")
        disposition = {"Content-Disposition": 'attachment; filename="report.html"'}
        return Response(report_of_layout(source.store, layout), 200, disposition, _OCTETS)

    def error_response(_: Request, error: Exception) -> Response:
        return _json({"error": str(error)}, 404 if isinstance(error, NotFoundError) else 400)

    routes = [
        Route("/", home),
        Route("/plotly.js", chart_library),
        Route("/token", lambda _: _json(token)),
        Route("/api/{endpoint}", endpoint),
        Route("/artifact", artifact),
        Route("/report", report),
    ]
    handlers = {ProvtrackError: error_response, OSError: error_response}
    return Guard(Starlette(routes=routes, exception_handlers=handlers), token)


def _json(value: object, status: int = 200) -> Response:
    return Response(as_json(value), status, media_type="application/json")


class Guard:
    """Lets in only requests that name this machine and carry the token, and adds the headers."""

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
