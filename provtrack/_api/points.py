"""Reads a run's scalars, texts and arrays by name, and lines them up by step."""

import difflib
from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import pyarrow as pa

from provtrack._api.formatting import abbreviated_list, number_ranges
from provtrack._api.run_view import RunView
from provtrack._errors import BadValueError, NotFoundError, short_repr, warn
from provtrack._format.text import escape
from provtrack._storage.series.history import History, series_of
from provtrack._storage.series.reduce import COMBINE, Reduction, reduce_ranks
from provtrack._storage.tables.columns import Ints, codes, from_numpy, run_starts, to_numpy

REDUCTIONS = tuple(COMBINE)
_TABLES = ("metrics", "texts", "arrays")


def read_points(
    view: RunView,
    names: Sequence[str],
    *,
    context: str | None,
    rank: int | None,
    reduce: Reduction | None,
    history: History,
    inherit: bool | str = False,
) -> list[pa.Table]:
    """Return the scalars and, if there are `names`, the texts and the arrays of those names.

    It warns of a name whose points the filters all leave out, and raises for one that is unknown.
    """
    # `view.metrics` would warn of a name that is in one of the other tables.
    kinds = _TABLES if names else _TABLES[:1]
    tables = [view._rows(kind, names, context, rank, history) for kind in kinds[1:]]
    if inherit is False:
        scalars = view._rows("metrics", names, context, rank, history)
        tables.insert(0, reduce_ranks(scalars, reduce) if reduce else scalars)
    else:
        from provtrack._api.forks import inherited_metrics

        scalars = inherited_metrics(
            view, names, inherit, context=context, rank=rank, reduce=reduce, history=history
        )
        tables.insert(0, scalars)
    if reduce:
        others = _distinct(tables[1:], "name")
        if others:
            raise BadValueError(
                f"--reduce combines scalars, not {short_repr(others)}. Leave it out."
            )
    present = _distinct(tables, "name")
    for name in names:
        if escape(name) not in present and not _warn_if_filtered_out(view, kinds, [name]):
            _raise_unknown(view, name)
    if not (present or names or _warn_if_filtered_out(view, kinds, [])):
        known = _known_names(view)
        hint = f" Name one of its texts or arrays: {_listed(known)}." if known else ""
        warn(f"Run {view.id} has no scalar metrics.{hint}")
    return tables


def _warn_if_filtered_out(view: RunView, kinds: Sequence[str], names: Sequence[str]) -> bool:
    tables = [view._rows(kind, names, None, None, "all") for kind in kinds]
    ranks = _distinct(tables, "rank")
    if ranks:
        subject = f"No point of {names[0]!r}" if names else "No point"
        is_current = any(view._rows(kind, names, None, None, "current") for kind in kinds)
        there = "There" if is_current else "With --history all there"
        warn(
            f"{subject} fits. {there} are some in context "
            f"{_listed(_distinct(tables, 'context'))}, from rank {number_ranges(map(int, ranks))}."
        )
    return bool(ranks)


def _raise_unknown(view: RunView, name: str) -> NoReturn:
    known = _known_names(view)
    context, _, rest = name.partition("/")
    closest = difflib.get_close_matches(name[:200], known[:5000])
    if rest in known:
        hint = f"Try {rest!r} with --context {context!r}."
    elif closest:
        hint = f"Closest: {_listed(closest)}."
    else:
        hint = f"It has {_listed(known) or 'none'}."
    raise NotFoundError(f"Run {view.id} has no metric {short_repr(name)}. {hint}")


def _known_names(view: RunView) -> list[str]:
    scalars = [series["name"] for series in view.describe()["series"]]
    return list(dict.fromkeys(scalars + _distinct([view.texts(), view.arrays()], "name")))


def _distinct(tables: list[pa.Table], column: str) -> list[str]:
    return list(dict.fromkeys(v for table in tables for v in table[column].unique().to_pylist()))


def _listed(names: Sequence[str]) -> str:
    return abbreviated_list(map(repr, names), 10)


def line_up(rows: pa.Table, *, limit: int, by_attempt: bool) -> list[tuple[list[pa.Table], int]]:
    """Split points into series in step order, and group the series that line up row for row.

    Each group comes with the number of rows that `limit`, unless it is 0, cut from its middle.
    """
    rows = rows.combine_chunks()
    series = series_of(rows)
    step, attempt, rank = (to_numpy(rows[key]) for key in ("step", "attempt", "rank"))
    leading = [attempt, series] if by_attempt else [series]
    run = np.zeros(rows.num_rows, np.int64)
    if "run_id" in rows.column_names:  # Inherited rows come first, run by run.
        run[run_starts(codes(rows["run_id"]))] = 1
        run = run.cumsum()
        leading.insert(-1, run)
    if rows["rank"].null_count:  # The ranks were reduced.
        rank = to_numpy(rows["n_ranks"])
        order = np.lexsort((attempt, step, *leading))
    else:
        order = np.lexsort((rank, attempt, step, *leading))
    groups: dict[object, list[Ints]] = {}
    for at in sorted(np.split(order, run_starts(series[order])[1:]), key=lambda at: int(at.min())):
        context = rows["context"][int(at[0])].as_py()
        key = context, *(column[at].tobytes() for column in (run, step, attempt, rank))
        groups.setdefault(key, []).append(at)
    result = []
    for group in groups.values():
        hidden = max(len(group[0]) - limit, 0) if limit else 0
        head = (len(group[0]) - hidden + 1) // 2
        kept = (np.delete(at, slice(head, head + hidden)) for at in group)
        result.append(([rows.take(from_numpy(at)) for at in kept], hidden))
    return result
