"""The one HTML page that the server, the report and the notebook all show."""

import base64
import gzip
import hashlib
import html
import posixpath
import re
from pathlib import Path
from string import Template
from typing import NamedTuple

from provtrack._viewer.library import library_script

_STATIC = Path(__file__).with_name("static")
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "([^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async function|function|const) (\w+))", re.MULTILINE)
# plotly.js adds a style sheet for maps, which the policy would refuse, unless its id is taken.
_SHEET_ID = re.compile(rb'getElementById\("([0-9a-f]{64})"\)')


class Page(NamedTuple):
    html: str
    policy: str  # its Content-Security-Policy


def live_page(library: bytes) -> Page:
    blocks = _sheet_stand_ins(library)
    return _page("provtrack", blocks, scripts="'self'", connections="'self'")


def standalone_page(title: str, answers: bytes) -> Page:
    """With the answers and the chart library inside it. It can open no connection."""
    library = library_script()
    blocks = _sheet_stand_ins(library) + "".join(
        f'<script type="application/gzip" id="{name}">{_packed(data)}</script>\n'
        for name, data in (("answers", answers), ("library", library))
    )
    return _page(title, blocks, scripts=_hash(library), connections="'none'")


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
    return "".join(f'<template id="{each.decode()}"></template>\n' for each in ids)


def _bundle(entry: str) -> str:
    """ES modules as one script, since a lone file cannot import. Only named imports are known."""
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


def _packed(data: bytes) -> str:
    """Base64 has no character that means anything in HTML, so no text can end its element."""
    return base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()


def _hash(data: bytes) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(data).digest()).decode()}'"
