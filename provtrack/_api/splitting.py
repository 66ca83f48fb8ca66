"""`Store.split`: a table of points as reads that other processes and machines can carry out."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import pyarrow as pa

from provtrack._api import arguments
from provtrack._api.run_view import RunView
from provtrack._api.store_files import run_files
from provtrack._errors import BadValueError
from provtrack._format.paths import StorePaths
from provtrack._format.tables import TABLES
from provtrack._storage.catalog.lookup import existing_run_ids
from provtrack._storage.series.parts import ALL_STEPS, Part, Steps, read_part, split_run
from provtrack._storage.series.samples import with_one_id_column
from provtrack._storage.tables.columns import empty_table
from provtrack._storage.tables.schemas import points_schema, stored_schema, with_run_id

# A run with fewer bytes than this for each row of a part is taken to fit in one, unopened.
_MIN_BYTES_PER_ROW = 0.25


def split_table(
    store: StorePaths,
    table: str,
    names: Sequence[str],
    run_ids: Sequence[str] | None,
    min_step: int | None,
    max_step: int | None,
    max_rows: int,
) -> list[Callable[[], pa.Table]]:
    arguments.choice("table", table, list(TABLES))
    names = arguments.names(names)
    low, high = arguments.number("min_step", min_step), arguments.number("max_step", max_step)
    if (arguments.number("max_rows", max_rows) or 0) < 1:
        raise BadValueError(f"max_rows is {max_rows}. Give 1 or more.")
    if (low, high) != (None, None) and "step" not in stored_schema(table).names:
        raise BadValueError(f"The table {table!r} has no steps. Leave out min_step and max_step.")
    steps = (
        ALL_STEPS[0] if low is None else max(low, ALL_STEPS[0]),
        ALL_STEPS[1] if high is None else min(high, ALL_STEPS[1]),
    )
    if steps[0] > steps[1]:
        return []
    wanted = None if run_ids is None else arguments.names(arguments.one_or_many(run_ids))
    reads: list[Callable[[], pa.Table]] = []
    for run_id in existing_run_ids(store, wanted):
        view = RunView(store.run(run_id))
        if run_files(view).size_bytes < max_rows * _MIN_BYTES_PER_ROW:
            reads.append(partial(_read_whole, view, table, names, steps))
            continue
        with view._record() as record:
            parts = split_run(record, table, names, steps, max_rows)
        reads += [partial(_read_one, view, part) for part in parts]
    return reads


def _read_one(view: RunView, part: Part) -> pa.Table:
    with view._record() as record:
        return _as_shown(view, [read_part(record, part)])


def _read_whole(view: RunView, table: str, names: Sequence[str], steps: Steps) -> pa.Table:
    with view._record() as record:
        parts = split_run(record, table, names, steps, math.inf)
        tables = [read_part(record, part) for part in parts]
    return _as_shown(view, tables or [empty_table(points_schema(table))])


def _as_shown(view: RunView, tables: list[pa.Table]) -> pa.Table:
    rows = pa.concat_tables(tables)
    if "sample_text" in rows.column_names:
        rows = with_one_id_column(rows)
    return with_run_id(rows, view.id)
