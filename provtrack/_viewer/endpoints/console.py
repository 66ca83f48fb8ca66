"""What a run printed."""

import math
from typing import Annotated, Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from provtrack._api.console import console_lines, matching_lines
from provtrack._viewer.source import StoreSource

_PAGE_LINES = 500
_LAST_LINES = 5_000
_Natural = Annotated[int, Field(ge=0, lt=2**31)]


def console(
    source: StoreSource,
    run: str,
    find: str = "",
    stream: Literal["stdout", "stderr"] | None = None,
    rank: _Natural | None = None,
    page: _Natural | None = None,
) -> dict[str, Any]:
    """Give one page of the lines that match, by default the last, and what the whole log has."""
    lines = _lines(source, run)
    matching = source.run(run).cached(
        ("console", find, stream, rank),
        lambda: matching_lines(lines, find=find, stream=stream, rank=rank),
    )
    last = max(math.ceil(matching.num_rows / _PAGE_LINES) - 1, 0)
    page = last if page is None else min(page, last)
    shown = matching.slice(page * _PAGE_LINES, _PAGE_LINES)
    return _about(lines) | {"matching": matching.num_rows, "page": page, "lines": shown.to_pydict()}


def console_tail(source: StoreSource, run: str, max_characters: int) -> dict[str, Any]:
    """Give as many of the last lines as fit, as one page, for a report."""
    lines = _lines(source, run)
    # Each line's number and labels take room too.
    sizes = pc.utf8_length(lines["text"]).to_numpy()[::-1] + 24
    shown = lines.slice(int((sizes.cumsum() > max_characters).sum()))
    return _about(lines) | {"matching": shown.num_rows, "page": 0, "lines": shown.to_pydict()}


def log(source: StoreSource, run: str) -> dict[str, Any]:
    """Give the last lines, each as its stream, rank and text."""
    lines = _lines(source, run)
    last = lines.slice(max(lines.num_rows - _LAST_LINES, 0)).select(["stream", "rank", "text"])
    rows = zip(*last.to_pydict().values(), strict=True)
    return {"lines": list(rows), "is_cut": lines.num_rows > _LAST_LINES}


def _about(lines: pa.Table) -> dict[str, Any]:
    return {
        "total": lines.num_rows,
        "page_lines": _PAGE_LINES,
        "ranks": sorted(lines["rank"].drop_null().unique().to_pylist()),
        "without_rank": lines["rank"].null_count,
    }


def _lines(source: StoreSource, run: str) -> pa.Table:
    snapshot = source.run(run)
    return snapshot.cached("console", lambda: console_lines(snapshot.view))
