"""The routes of the viewer's server."""

import json
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp

from provtrack import BadValueError, NotFoundError, ProvtrackError
from provtrack._api.text import short_repr
from provtrack._viewer.downloads import file_name, stored_copy, zipped
from provtrack._viewer.endpoints import answer, as_json
from provtrack._viewer.extra import plotly_js
from provtrack._viewer.guard import Guard
from provtrack._viewer.page import live_page
from provtrack._viewer.source import StoreSource

_OCTETS = "application/octet-stream"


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
        return _json(answer(source, request.path_params["endpoint"], arguments))

    def artifact(request: Request) -> Response:
        run, name, sha256 = (request.query_params.get(key, "") for key in ("run", "name", "sha256"))
        copy = stored_copy(source, run, name, sha256)
        if not isinstance(copy, dict):
            return FileResponse(copy, media_type=_OCTETS, filename=file_name(name))
        disposition = f"attachment; filename*=utf-8''{quote(file_name(name))}.zip"
        return StreamingResponse(zipped(copy), 200, {"Content-Disposition": disposition}, _OCTETS)

    def error_response(_: Request, error: Exception) -> Response:
        return _json({"error": str(error)}, 404 if isinstance(error, NotFoundError) else 400)

    routes = [
        Route("/", home),
        Route("/plotly.js", chart_library),
        Route("/token", lambda _: _json(token)),
        Route("/api/{endpoint}", endpoint),
        Route("/artifact", artifact),
    ]
    handlers = {ProvtrackError: error_response, OSError: error_response}
    return Guard(Starlette(routes=routes, exception_handlers=handlers), token)


def _json(value: object, status: int = 200) -> Response:
    return Response(as_json(value), status, media_type="application/json")
