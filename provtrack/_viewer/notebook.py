"""A run in a notebook: a summary in plain HTML, and its charts in a sandboxed frame."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

import provtrack
from provtrack import ProvtrackError
from provtrack._api.text import series_key
from provtrack._viewer.endpoints import call_endpoint
from provtrack._viewer.page import Responses, require
from provtrack._viewer.source import StoreSource

_MAX_ROWS = 12
_MAX_CHARTS = 6
_MAX_CHARACTERS = 120
_CHART_HEIGHT_PX = 250


def run_as_html(path: Path) -> str:
    """Show the run in that folder. The summary needs no script, so it shows wherever HTML does."""
    responses = Responses(StoreSource(provtrack.open_store(path.parent.parent)))
    run = responses.get("run", run=path.name)
    metrics = [
        (series_key(row["context"], row["name"]), row["last"], row["best"]) for row in run["series"]
    ]
    failures = run["attempts"][-1]["failures"] if run["attempts"] else []
    cause = failures[0]["failure"] if failures else None
    parts = [
        f"<p><strong>{_text(run['name'])}</strong> <code>{_text(run['id'])}</code> · "
        f"{run['status']} · {run['duration_s']:,.1f} s</p>",
        f"<pre>{_text(cause['type'])}: {_text(cause['message'])}</pre>" if cause else "",
        '<div style="display:flex;flex-wrap:wrap;gap:0 32px;align-items:start">',
        _table(("param", "value"), list(run["params"].items())),
        _table(("metric", "last", "best"), metrics),
        "</div>",
        _charts(responses, run["id"], run["name"]) if metrics else "",
    ]
    return "".join(parts).encode(errors="backslashreplace").decode()


def _charts(responses: Responses, run: str, name: str) -> str:
    try:
        require("Drawing charts", "plotly")
    except ProvtrackError as error:
        return f"<p>{escape(str(error))}</p>"
    metrics = responses.metrics_of(run)[:_MAX_CHARTS]
    responses.add("gaps", {}, call_endpoint(responses.source, "gaps", {"runs": [run]}))
    for metric in metrics:
        responses.get("series", run=run, metric=metric)
    page = responses.as_page("Charts", notebook={"run": run, "label": name, "metrics": metrics})
    height_px = math.ceil(len(metrics) / 3) * _CHART_HEIGHT_PX
    return (
        f'<iframe title="Charts" sandbox="allow-scripts" width="100%" height="{height_px}" '
        f'style="border:0" srcdoc="{escape(page)}"></iframe>'
    )


def _table(heads: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    def row(tag: str, cells: Iterable[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>"

    more = [[f"and {len(rows) - _MAX_ROWS:,} more"]] if len(rows) > _MAX_ROWS else []
    body = "".join(row("td", cells) for cells in [*rows[:_MAX_ROWS], *more])
    return f"<table><thead>{row('th', heads)}</thead><tbody>{body}</tbody></table>" if rows else ""


def _text(value: Any) -> str:
    if value is None:
        return ""
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    if len(text) > _MAX_CHARACTERS:
        text = f"{text[:_MAX_CHARACTERS]}…"
    # In an element of its own, a dollar sign opens no formula for the notebook's MathJax.
    return escape(text).replace("$", "<span>$</span>")
