"""Lists and filters runs for the front ends. A plain listing loads neither Arrow nor DuckDB."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from provtrack._analysis.query.run_row import Key, RunRow
from provtrack._analysis.query.selection import STATISTICS, Columns, Selection
from provtrack._api.run_errors import error_kinds
from provtrack._api.store import Store
from provtrack._format.derived import RunSummary
from provtrack._storage.catalog.listing import Listing
from provtrack._storage.catalog.lookup import listings, read_summary
from provtrack._storage.gc_pause import gc_paused
from provtrack._storage.params import is_path

__all__ = ["STATISTICS", "Columns", "RunSummary", "gc_paused"]


@dataclass(frozen=True)
class MetricColumn:
    """One metric of many runs: its best or last value, by the index of each run that has it."""

    context: str | None
    name: str
    values: dict[int, float] = field(default_factory=dict)
    directions: set[str] = field(default_factory=set)  # What `define_metric` called best.


@dataclass(frozen=True)
class Overview:
    """Runs side by side, with whatever tells them apart.

    Attributes:
        runs: The fields of each run.
        sorted_by: The columns that the runs are sorted by, which the others leave out.
        params: The params of each run.
        varying_params: Those that differ among the runs that have them, commonest first, and
            paths last.
        metrics: The metrics that are known without reading points.
    """

    runs: list[Listing]
    sorted_by: Columns
    params: list[dict[str, Any]]
    varying_params: list[str]
    metrics: list[MetricColumn]


class RunQuery:
    """The runs that pass a filter, in order. `total` counts them before the `limit`."""

    def __init__(
        self,
        store: Store,
        *,
        where: str | None,
        experiment: str | None,
        sort: Sequence[str],
        limit: int | None,
    ) -> None:
        self._paths = store._paths
        self._selection = selection = Selection(store._paths, where, experiment)
        self._orders = [selection.order(key) for key in sort]
        selection.sort(self._orders)
        self.total = len(selection.entries)
        selection.entries = self._rows = selection.entries[:limit]

    def columns(self, names: Sequence[str]) -> Columns:
        return self._selection.columns(names)

    def summaries(self) -> Iterator[RunSummary]:
        return (read_summary(row.paths) for row in self._rows)

    def errors(self) -> list[list[str]]:
        """Return the kinds of each run's error-level findings."""
        return error_kinds(self._paths, [row.run for row in self._rows])

    def count_unsummarised(self) -> int:
        """Count the runs that have stopped, and whose metrics are known only from their points."""
        runs = (row.run for row in self._rows)
        return sum(run.metrics_json is None and run.status != "running" for run in runs)

    def overview(self) -> Overview:
        return overview_of(self._rows, [order.key for order in self._orders])


def overview_of(rows: Sequence[RunRow], sort_keys: Sequence[Key] = ()) -> Overview:
    sorted_by = {str(key): [row.value(key) for row in rows] for key in sort_keys}
    params = [row.params for row in rows]
    varying = [
        name
        for name, _ in Counter(itertools.chain.from_iterable(params)).most_common()
        if Key("params", name) not in sort_keys
        and _differ(values[name] for values in params if name in values)
    ]
    varying.sort(key=lambda name: is_path(next(row[name] for row in params if name in row)))
    sort_metrics = {key.name for key in sort_keys if key.family == "metrics"}
    metrics: dict[tuple[str | None, str], MetricColumn] = {}
    for index, row in enumerate(rows):
        for key, (context, name, direction, value) in row.known_metrics.items():
            if key not in sort_metrics:
                if (context, name) not in metrics:
                    metrics[context, name] = MetricColumn(context, name)
                metrics[context, name].values[index] = value
                if direction is not None:
                    metrics[context, name].directions.add(direction)
    return Overview([row.run for row in rows], sorted_by, params, varying, [*metrics.values()])


def _differ(values: Iterator[Any]) -> bool:
    first = repr(next(values))  # A repr tells 1 from 1.0 and True.
    return any(repr(value) != first for value in values)


def group_runs(
    store: Store,
    by: Sequence[str],
    columns: Sequence[str],
    *,
    where: str | None,
    experiment: str | None,
    sort: Sequence[str],
) -> Columns:
    """Return the columns of `Store.runs_table` with `group_by`, as lists."""
    return Selection(store._paths, where, experiment).grouped(by, columns, sort)


def experiments(store: Store) -> tuple[str, list[str]]:
    """Return the store's path or URL, and the experiment of each of its runs."""
    paths = store._paths
    return str(paths), [run.experiment for run in listings(paths)]
