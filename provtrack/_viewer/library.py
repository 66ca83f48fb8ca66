"""plotly.js, from the plotly package, cut down to the charts that the viewer draws."""

import importlib.util
import re
from pathlib import Path

from provtrack import ProvtrackError
from provtrack._viewer.extra import require

# Minified, a module is `var NAME=wrap((exports,module)=>{...});`.
_MODULE = rb"var %b=[\w$]+\(\([\w$,]+\)=>\{"
_ENTRY = re.compile(
    _MODULE % rb"[\w$]+" + rb"var [\w$]+=[\w$]+\(\);[\w$]+\.register\(\[(?P<first>[\w$]+)\(\)"
    rb"(?P<others>(?:,[\w$]+\(\))+)\]\)"
)
_BARS = b'moduleType:"trace",name:"bar"'
_FACTORY = re.compile(rb"\A(.{,1000}? : this, )(\(\) => \{\n.*\n\})(\)\);\s*)\Z", re.DOTALL)


def library_path() -> Path:
    """None of plotly's Python is imported."""
    require("Drawing charts", "plotly")
    spec = importlib.util.find_spec("plotly")
    path = Path((spec and spec.origin) or "").parent / "package_data" / "plotly.min.js"
    if not path.is_file():
        raise ProvtrackError(f"plotly has no {path}. Run `pip install --force-reinstall plotly`.")
    return path


def library_script() -> bytes:
    """With its factory in parentheses, a browser parses it once less."""
    return _FACTORY.sub(rb"\1(\2)\3", lines_and_bars(library_path().read_bytes()), count=1)


def lines_and_bars(script: bytes) -> bytes:
    """Without maps, WebGL and some 45 other kinds of trace, which are most of its time to load.

    Its last module registers each kind with the core, which has lines, and bars come first. Every
    module stands after those that it needs, so nothing between those two is needed. A release that
    is laid out otherwise is left whole.
    """
    entry = _ENTRY.search(script)
    bars = entry and re.search(
        _MODULE % re.escape(entry["first"]) + rb'"use strict";[\w$]+\.exports=[\w$]+\(\)\}\);',
        script,
    )
    if not entry or not bars or _BARS not in script[: bars.end()]:
        return script
    return b"".join(
        (
            script[: bars.end()],
            script[entry.start() : entry.start("others")],
            script[entry.end("others") :],
        )
    )
