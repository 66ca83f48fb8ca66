"""Logged points as tables by step. Series that were logged at the same steps share one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from provtrack._api import formatting
from provtrack._cli.screen import GAP, Column, Screen, Styled
from provtrack._storage.series.history import series_of
from provtrack._storage.tables.columns import Ints, from_numpy, run_starts, to_numpy

_MAX_ELEMENTS = 6


def print_points(screen: Screen, rows: pa.Table, *, limit: int, by_attempt: bool) -> None:
    """Print metrics, texts or arrays. With a `limit`, long tables lose their middle."""
    if rows.num_rows == 0:
        return
    rows = rows.combine_chunks()
    varying = {key for key in ("attempt", "rank") if len(rows[key].unique()) > 1}
    for group in _groups(rows, by_attempt):
        total = len(group[0])
        hidden = max(total - limit, 0) if limit else 0
        head = (total - hidden + 1) // 2
        shown = [rows.take(from_numpy(np.delete(at, slice(head, head + hidden)))) for at in group]
        first = shown[0]
        keys = [
            Column(key, list(map(formatting.number, first[key].to_pylist())), right=True)
            for key in ("attempt", "step", "rank", "n_ranks")
            if key in {"step", *varying, *({"n_ranks"} & set(rows.column_names))}
        ]
        values = [_values(series, whole=not limit) for series in shown]
        note = f"{screen.ellipsis} {formatting.count(hidden, 'row')} left out; --limit 0 shows all"
        for page in _pages(values, screen, screen.room - sum(screen.width(k) + GAP for k in keys)):
            screen.heading(first["context"][0].as_py() or Styled("(no context)", "dim"))
            screen.table(keys + page, notes={head: note} if hidden else None)
            if hidden and head == first.num_rows:
                screen.line(" " * GAP, Styled(note, "dim"))


def _groups(rows: pa.Table, by_attempt: bool) -> list[list[Ints]]:
    """Each series' row numbers in step order, with those that line up row for row together."""
    series = series_of(rows)
    step, attempt, rank = (to_numpy(rows[key]) for key in ("step", "attempt", "rank"))
    if rows["rank"].null_count:
        rank = to_numpy(rows["n_ranks"])
        order = np.lexsort((attempt, step, attempt * by_attempt, series))
    else:
        order = np.lexsort((rank, attempt, step, attempt * by_attempt, series))
    each_series = np.split(order, run_starts(series[order])[1:])
    groups: dict[object, list[Ints]] = {}
    for at in sorted(each_series, key=lambda at: int(at.min())):
        context = rows["context"][int(at[0])].as_py()
        key = context, step[at].tobytes(), attempt[at].tobytes(), rank[at].tobytes()
        groups.setdefault(key, []).append(at)
    return list(groups.values())


def _values(series: pa.Table, *, whole: bool) -> Column:
    name, values = series["name"][0].as_py(), series["value"].to_pylist()
    if "shape" in series.column_names:
        cells = [_array(row, whole=whole) for row in series.to_pylist()]
    elif "int_value" in series.column_names:
        pairs = zip(values, series["int_value"].to_pylist(), strict=True)
        return Column(
            name, [formatting.number(v if i is None else i) for v, i in pairs], right=True
        )
    else:
        cells = [text or '""' for text in values]
    return Column(name, cells, least=None if whole else 20)


def _array(row: dict[str, Any], *, whole: bool) -> str:
    elements = row["text_value"] or row["int_value"] or row["value"] or []
    shown = elements if whole else elements[:_MAX_ELEMENTS]
    listed = ", ".join(repr(e) if isinstance(e, str) else formatting.number(e) for e in shown)
    more = ", ..." * (len(shown) < len(elements))
    return f"{row['dtype']}{row['shape']}: {listed}{more}"


def _pages(columns: list[Column], screen: Screen, room: int) -> Iterator[list[Column]]:
    page: list[Column] = []
    used = 0
    for column in columns:
        needs = screen.width(column) + GAP
        if page and used + needs > room:
            yield page
            page, used = [], 0
        page.append(column)
        used += needs
    yield page
