"""The one HTML page that the server, the report and the notebook all show."""

import base64
import functools
import gzip
import hashlib
import html
import posixpath
import re
from pathlib import Path
from string import Template
from typing import NamedTuple

from provtrack._viewer.extra import plotly_js

_STATIC = Path(__file__).with_name("static")
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "([^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async function|function|const) (\w+))", re.MULTILINE)
# plotly.js adds a style sheet for maps unless its id is taken. The page's policy would refuse that
# sheet, which does no harm but for an error in the browser's console.
_SHEET_ID = re.compile(rb'getElementById\("([0-9a-f]{64})"\)')


class Page(NamedTuple):
    html: str
    policy: str  # its Content-Security-Policy


def live_page(library: bytes) -> Page:
    return _page("provtrack", _sheet_stand_ins(library), scripts="'self'", connections="'self'")


def standalone_page(title: str, responses: bytes) -> Page:
    """Make a page with the responses and plotly.js inside it. It can open no connection."""
    library_blocks, library_hash = _embedded_library()
    blocks = _packed("answers", responses) + library_blocks
    return _page(title, blocks, scripts=library_hash, connections="'none'")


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
