"""The server behind `provtrack ui`. It reads, and listens only on the loopback."""

import errno
import json
import secrets
import socket
from collections.abc import Callable
from urllib.parse import quote

import pyarrow as pa
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp

from provtrack import BadValueError, NotFoundError, ProvtrackError
from provtrack._api.text import short_repr
from provtrack._viewer.downloads import file_name, stored_copy, zipped
from provtrack._viewer.endpoints import answer, as_json
from provtrack._viewer.guard import Guard
from provtrack._viewer.library import library_script
from provtrack._viewer.page import live_page
from provtrack._viewer.source import StoreSource

_USUAL_PORT = 7768
_OCTETS = "application/octet-stream"


def serve(source: StoreSource, port: int | None, announce: Callable[[str, int], None]) -> None:
    """Until interrupted. `announce` gets the link and the port, once the link works."""
    token = secrets.token_urlsafe(24)
    config = uvicorn.Config(
        _application(source, token),
        log_level="error",  # and so no access log, which would hold the token
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=1,
    )
    config.load()
    pa.array([])  # the first imports pandas, if it is installed, and no page should wait for that
    with _listen(port) as listener:
        port = listener.getsockname()[1]
        announce(f"http://127.0.0.1:{port}/?token={token}", port)
        uvicorn.Server(config).run([listener])


def _listen(port: int | None) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listen(0)
        reason = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise BadValueError(
            f"Cannot listen on port {port}: {reason}. Give another --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _application(source: StoreSource, token: str) -> ASGIApp:
    library = library_script()
    page = live_page(library)

    def home(_: Request) -> Response:
        policy = f"{page.policy}; frame-ancestors 'none'"
        return HTMLResponse(page.html, headers={"Content-Security-Policy": policy})

    def charts(_: Request) -> Response:
        headers = {"Cache-Control": "private, max-age=86400"}
        return Response(library, media_type="text/javascript", headers=headers)

    def question(request: Request) -> Response:
        text = request.query_params.get("with", "{}")
        try:
            arguments = json.loads(text)
        except (ValueError, RecursionError):
            arguments = None
        if not isinstance(arguments, dict):
            raise BadValueError(f"with={short_repr(text)} cannot be read. Give a JSON object.")
        return _json(answer(source, request.path_params["question"], arguments))

    def artifact(request: Request) -> Response:
        run, name, sha256 = (request.query_params.get(key, "") for key in ("run", "name", "sha256"))
        copy = stored_copy(source, run, name, sha256)
        if not isinstance(copy, dict):
            return FileResponse(copy, media_type=_OCTETS, filename=file_name(name))
        disposition = f"attachment; filename*=utf-8''{quote(file_name(name))}.zip"
        return StreamingResponse(zipped(copy), 200, {"Content-Disposition": disposition}, _OCTETS)

    def refusal(_: Request, error: Exception) -> Response:
        return _json({"error": str(error)}, 404 if isinstance(error, NotFoundError) else 400)

    routes = [
        Route("/", home),
        Route("/plotly.js", charts),
        Route("/token", lambda _: _json(token)),
        Route("/api/{question}", question),
        Route("/artifact", artifact),
    ]
    handlers = {ProvtrackError: refusal, OSError: refusal}
    return Guard(Starlette(routes=routes, exception_handlers=handlers), token)


def _json(value: object, status: int = 200) -> Response:
    return Response(as_json(value), status, media_type="application/json")
