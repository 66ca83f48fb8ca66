"""The one HTML page that the server, a report and a notebook all show, and what it needs."""

import base64
import functools
import gzip
import hashlib
import html
import importlib.util
import posixpath
import re
from datetime import UTC, datetime
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

from provtrack import ProvtrackError
from provtrack._api.series import Metric
from provtrack._viewer.endpoints import as_json, call_endpoint
from provtrack._viewer.source import StoreSource

_STATIC = Path(__file__).with_name("static")
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "([^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async function|function|const) (\w+))", re.MULTILINE)
# plotly.js adds a style sheet for maps unless its id is taken. The page's policy would refuse that
# sheet, which does no harm but for an error in the browser's console.
_SHEET_ID = re.compile(rb'getElementById\("([0-9a-f]{64})"\)')
Request = tuple[str, dict[str, Any]]  # an endpoint and its arguments


def require(feature: str, *packages: str) -> None:
    missing = [name for name in packages if not importlib.util.find_spec(name)]
    if missing:
        raise ProvtrackError(
            f"{feature} needs {', '.join(missing)}. In a checkout of provtrack, run "
            '`pip install ".[ui]"`.'
        )


def plotly_js() -> bytes:
    """Return the whole of plotly.js, as the plotly package ships it."""
    from plotly.offline import get_plotlyjs

    # With this hint, Chromium compiles it in one pass, and mostly off the page's thread.
    return f"//# allFunctionsCalledOnLoad\n{get_plotlyjs()}".encode()


class Page(NamedTuple):
    html: str
    policy: str  # its Content-Security-Policy


def live_page(library: bytes) -> Page:
    return _page("provtrack", _sheet_stand_ins(library), scripts="'self'", connections="'self'")


@functools.cache  # A notebook makes a page for each run that it shows.
def _embedded_library() -> tuple[str, str]:
    library = plotly_js()
    return _sheet_stand_ins(library) + _packed("library", library), _hash(library)


def _page(title: str, blocks: str, *, scripts: str, connections: str) -> Page:
    script = _bundle("main.js")
    style = "".join(path.read_text("utf-8") for path in sorted(_STATIC.glob("styles/*.css")))
    policy = (
        f"default-src 'none'; script-src {_hash(script.encode())} {scripts}; "
        # plotly.js adds an empty style element, and fills it through the DOM.
        f"style-src {_hash(style.encode())} {_hash(b'')}; img-src data:; "
        f"connect-src {connections}; base-uri 'none'; form-action 'none'"
    )
    template = Template((_STATIC / "index.html").read_text("utf-8"))
    parts = {"policy": policy, "style": style, "blocks": blocks, "script": script}
    return Page(template.substitute(parts, title=html.escape(title)), policy)


def _sheet_stand_ins(library: bytes) -> str:
    ids = dict.fromkeys(_SHEET_ID.findall(library))
    return "".join(f'<template id="{sheet.decode()}"></template>\n' for sheet in ids)


def _bundle(entry: str) -> str:
    """Join ES modules into one script, since a lone file cannot import. Imports must be named."""
    done: dict[str, str] = {}

    def add(name: str) -> None:
        def imported(match: re.Match[str]) -> str:
            other = posixpath.normpath(posixpath.join(posixpath.dirname(name), match[2]))
            if other not in done:
                add(other)
            return f'const {match[1]} = modules["{other}"];'

        text = _IMPORT.sub(imported, (_STATIC / name).read_text("utf-8"))
        body, names = _EXPORT.sub("", text), ", ".join(_EXPORT.findall(text))
        done[name] = f'modules["{name}"] = (() => {{\n{body}return {{ {names} }};\n}})();\n'

    add(entry)
    return "const modules = {};\n" + "".join(done.values())


def _packed(element_id: str, data: bytes) -> str:
    """Base64 has no character that means anything in HTML, so no text can end its element."""
    text = base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()
    return f'<script type="application/gzip" id="{element_id}">{text}</script>\n'


def _hash(data: bytes) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(data).digest()).decode()}'"


class Responses:
    """Collects responses, each under its request, and then makes the page."""

    def __init__(self, source: StoreSource) -> None:
        self.source = source
        self._known: dict[bytes, Any] = {}
        self._rows: list[bytes] = []
        self._metrics: dict[str, list[Metric]] = {}
        self.size_bytes = 0

    def get(self, endpoint: str, **arguments: Any) -> Any:
        """Return an endpoint's response. The first time, it is computed and added to the page."""
        arguments = {name: value for name, value in sorted(arguments.items()) if value is not None}
        key = as_json([endpoint, arguments])
        if key not in self._known:
            self._known[key] = call_endpoint(self.source, endpoint, arguments)
            self.add(endpoint, arguments, self._known[key])
        return self._known[key]

    def add(self, endpoint: str, arguments: dict[str, Any], response: Any) -> None:
        self._rows.append(as_json([endpoint, arguments, response]))
        self.size_bytes += len(self._rows[-1])

    def metrics_of(self, run: str) -> list[Metric]:
        """List the run's metrics: the losses first, and those of layers last."""
        if run not in self._metrics:
            names = self.get("metric_names", run=run)
            others = sorted(names["others"], key=lambda each: (each[2], len(each[0])))
            self._metrics[run] = [(name, context) for name, context, _ in others]
            for family in names["families"]:
                self._metrics[run] += [(name, family["context"]) for name in family["names"]]
        return self._metrics[run]

    def as_page(self, title: str, **about: Any) -> str:
        """Make a page with the responses and plotly.js inside it. It can open no connection."""
        self.add("about", {}, {"made": datetime.now(UTC).isoformat(), **about})
        library_blocks, library_hash = _embedded_library()
        blocks = _packed("answers", b"[%b]" % b",".join(self._rows)) + library_blocks
        return _page(title, blocks, scripts=library_hash, connections="'none'").html
