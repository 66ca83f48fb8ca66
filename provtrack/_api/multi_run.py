"""One table from the rows of many runs."""

from collections.abc import Sequence

import pyarrow as pa

from provtrack._analysis.query.run_row import RunRow, list_choices
from provtrack._api import arguments
from provtrack._api.run_view import RunView
from provtrack._errors import short_repr, warn
from provtrack._format.text import unescape
from provtrack._storage.series.history import History
from provtrack._storage.series.reduce import COMBINE, Reduction, reduce_ranks
from provtrack._storage.tables.chunks import names_among
from provtrack._storage.tables.columns import empty_table, from_strings
from provtrack._storage.tables.segments import stored_schema


def with_run_id(rows: pa.Table, run_id: str) -> pa.Table:
    return rows.add_column(0, "run_id", pa.repeat(from_strings([run_id])[0], rows.num_rows))


def metrics_of(
    entries: Sequence[RunRow],
    names: Sequence[str],
    *,
    context: str | None,
    rank: int | None,
    reduce: Reduction | None,
    history: History,
) -> pa.Table:
    """A name is warned of only if none of the runs has it."""
    arguments.choice("reduce", reduce, [None, *COMBINE])
    arguments.choice("history", history, ["current", "all"])
    arguments.label("context", context), arguments.number("rank", rank)
    missing = set(arguments.names(names))

    def finished(rows: pa.Table, run_id: str) -> pa.Table:
        return with_run_id(rows if reduce is None else reduce_ranks(rows, reduce), run_id)

    parts = []
    for entry in entries:
        rows = RunView(entry.paths)._rows("metrics", names, context, rank, history)
        missing.difference_update(names_among(rows) if missing else ())
        parts.append(finished(rows, entry.run.id))
    is_settled = entries and all(entry.run.status != "running" for entry in entries)
    if missing and is_settled and context is None and rank is None:
        for entry in entries:
            entry.load()
        known = sorted({name for each in entries for _, name, _, _ in each.known_figures.values()})
        for name in sorted(missing):
            hint = list_choices("metrics", known, name)
            context_part, _, bare = name.partition("/")
            if bare in known:
                hint = f"Here the context goes apart: {bare!r}, context={context_part!r}."
            warn(f"None of these runs has the metric {short_repr(unescape(name))}. {hint}")
    return pa.concat_tables(parts or [finished(empty_table(points_schema("metrics")), "")])


def points_schema(table: str) -> pa.Schema:
    """The columns that `RunView` gives for a table of points."""
    schema = stored_schema(table)
    schema = schema.insert(schema.get_field_index("rank") + 1, pa.field("attempt", pa.int32()))
    return pa.schema([column for column in schema if column.name != "sample_text"])
