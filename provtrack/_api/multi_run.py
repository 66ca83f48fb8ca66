"""Reads the metrics of many runs as one table."""

from collections.abc import Sequence

import pyarrow as pa

from provtrack._analysis.query.run_row import RunRow, list_choices
from provtrack._api import arguments
from provtrack._api.run_view import RunView
from provtrack._errors import short_repr, warn
from provtrack._format.text import unescape
from provtrack._storage.series.history import History
from provtrack._storage.series.reduce import COMBINE, Reduction, reduce_ranks
from provtrack._storage.tables.columns import distinct_names, empty_table
from provtrack._storage.tables.schemas import points_schema, with_run_id


def metrics_of(
    runs: Sequence[RunRow],
    names: Sequence[str],
    *,
    context: str | None,
    rank: int | None,
    reduce: Reduction | None,
    history: History,
) -> pa.Table:
    """Join the runs' points. A name is warned of only if none of the runs has it."""
    arguments.choice("reduce", reduce, [None, *COMBINE])
    arguments.check_history(history)
    arguments.label("context", context)
    arguments.number("rank", rank)
    missing = set(arguments.names(names))

    def labelled(points: pa.Table, run_id: str) -> pa.Table:
        return with_run_id(points if reduce is None else reduce_ranks(points, reduce), run_id)

    if not runs:
        return labelled(empty_table(points_schema("metrics")), "")
    tables = []
    for row in runs:
        points = RunView(row.paths)._rows("metrics", names, context, rank, history)
        if missing:
            missing.difference_update(distinct_names(points))
        tables.append(labelled(points, row.run.id))
    have_ended = all(row.run.status != "running" for row in runs)
    if missing and have_ended and context is None and rank is None:
        _warn_of_missing(runs, missing)
    return pa.concat_tables(tables)


def _warn_of_missing(runs: Sequence[RunRow], missing: set[str]) -> None:
    for row in runs:
        row.load()
    known = sorted({name for row in runs for _, name, _, _ in row.known_metrics.values()})
    for name in sorted(missing):
        hint = list_choices("metrics", known, name)
        context, _, bare_name = name.partition("/")
        if bare_name in known:
            hint = f"Here the context goes apart: {bare_name!r}, context={context!r}."
        warn(f"None of these runs has the metric {short_repr(unescape(name))}. {hint}")
