"""A store's runs at one moment, for a page that filters and groups them many times."""

import contextlib
import math
import re
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from provtrack._analysis.query.labels import labels_of
from provtrack._analysis.query.names import Names, prefixed_key
from provtrack._analysis.query.run_row import FIELDS, Key, all_names, as_text, run_rows
from provtrack._analysis.query.runs_table import as_table
from provtrack._analysis.query.selection import Columns, group_rows, statistics_of
from provtrack._analysis.query.term_values import searchable_text
from provtrack._api import formatting
from provtrack._api.run_errors import error_kinds
from provtrack._api.store import Store
from provtrack._errors import BadValueError, short_repr
from provtrack._format.strict_json import to_json
from provtrack._storage.gc_pause import gc_paused

_LEADING_METRICS = 20
_MAX_CELLS, _MIN_COLUMNS, _MAX_COLUMNS = 200_000, 100, 2_000
_NO_FIGURE = None, None, None, None
_SCORE = re.compile(r"loss|acc|score|error|reward|f1|ppl|perplexity", re.IGNORECASE)
_MAX_VALUES_OF_A_TERM = 30
_PLAIN = re.compile(r"[\w./+-]+")


@dataclass(frozen=True)
class Range:
    """The numbers from `min` to `max`, or else these `values` as the table has them in JSON."""

    min: float = -math.inf
    max: float = math.inf
    values: tuple[Any, ...] | None = None

    def holds(self, value: Any) -> bool:
        if self.values is not None:
            return to_json(value, for_javascript=True) in self.values
        return isinstance(value, int | float) and self.min <= value <= self.max


@dataclass(frozen=True)
class Figures:
    """One number for each metric of each run: its best if that is defined, and else its last."""

    ids: list[str]
    columns: Columns
    best: dict[str, list[str | None]]  # each run's direction, for the columns that have any
    leading: list[str]  # the columns to show at first
    metrics: int  # how many there are, with those that `columns` leaves out


@dataclass(frozen=True)
class Group:
    labels: list[str]  # the value of each key
    runs: list[str]
    age: int  # how many groups of the whole store began before it
    figures: dict[str, dict[str, Any]]  # by column, as in `Store.runs_table` with `group_by`


class RunCatalog:
    """Any thread may ask it. `only` limits its answers to the runs with those ids."""

    def __init__(self, store: Store, only: Collection[str] | None = None) -> None:
        self._paths = store._paths
        with gc_paused():
            self._all = run_rows(self._paths)
        self._rows = [row for row in self._all if only is None or row.run.id in only]
        self._names = Names(self._all)
        self._lock = threading.RLock()  # Rows load their metrics when they are first asked.
        by_start = sorted(self._all, key=lambda row: (row.run.started_iso or "~", row.run.id))
        self._ages = {row.run.id: age for age, row in enumerate(by_start)}

    @cached_property
    def columns(self) -> Columns:
        """The fields and the params, as `Store.runs_table` has them. The newest run is first."""
        keys = [Key("field", name) for name in FIELDS]
        keys += [Key("params", name) for name in all_names(self._rows, "params")]
        columns = {str(key): [row.value(key) for row in self._rows] for key in keys}
        return dict(as_table(columns).to_pydict())

    def about(self) -> Columns:
        """Give each run's `label`, `notes`, the `text` that words are looked for in, and `age`."""
        labels = labels_of(self._all, {row.run.name for row in self._rows})
        return {
            "label": [labels.get(row.run.id, row.run.name) for row in self._rows],
            "notes": [row.run.notes for row in self._rows],
            "text": list(map(searchable_text, self._rows)),
            "age": [self._ages[row.run.id] for row in self._rows],
        }

    @gc_paused()
    def figures(
        self, wanted: Collection[str] = (), find: str = "", *, whole: bool = False
    ) -> Figures:
        """Give the wanted columns, and the commonest of those whose names contain `find`."""
        with self._lock:
            counts = self._metric_counts
        names = [name for name in counts if find.lower() in name.lower()] if find else list(counts)
        if len(self._rows) > 1:
            names.sort(key=counts.__getitem__, reverse=True)
        if not whole:
            limit = min(max(_MAX_CELLS // max(len(self._rows), 1), _MIN_COLUMNS), _MAX_COLUMNS)
            names = names[:limit]
        asked = (key.removeprefix("metrics.") for key in wanted if key.startswith("metrics."))
        columns: Columns = {}
        best: dict[str, list[str | None]] = {}
        for name in dict.fromkeys([*names, *filter(counts.__contains__, asked)]):
            cells = [row.known_metrics.get(name, _NO_FIGURE) for row in self._rows]
            columns[f"metrics.{name}"] = [cell[3] for cell in cells]
            if any(cell[2] for cell in cells):
                best[f"metrics.{name}"] = [cell[2] for cell in cells]
        leading = sorted(columns, key=lambda key: key not in best and not _SCORE.search(key))
        return Figures(self.columns["id"], columns, best, leading[:_LEADING_METRICS], len(counts))

    @cached_property
    def _metric_counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for row in self._rows:
            row.load()
            counts.update(row.known_metrics.keys())
        return counts

    def matching_ids(self, where: str, ranges: Mapping[str, Range] | None = None) -> list[str]:
        """List the runs that pass the filter, and whose values lie in all of the ranges."""
        ids: list[str] = self.columns["id"]
        passing = set(ids)
        if where.strip():
            from provtrack._analysis.query.where import matching  # DuckDB is slow to import.

            with self._lock:
                passing &= {row.run.id for row in matching(self._all, where, self._names)}
        for key, wanted in (ranges or {}).items():
            columns = self.figures([key]).columns if key.startswith("metrics.") else self.columns
            values = zip(ids, columns.get(key, []), strict=False)
            passing &= {run for run, value in values if wanted.holds(value)}
        return [run for run in ids if run in passing]

    def groups(
        self, by: Sequence[str], ids: Collection[str], columns: Sequence[str]
    ) -> list[Group]:
        """Group these runs, in the order of their keys, and sum up those columns for each group."""
        keys, measured, wanted = list(map(_key, by)), list(map(_key, columns)), set(ids)
        with self._lock:
            everyone = group_rows(self._all, keys)
            births = [min(self._ages[row.run.id] for row in group) for group in everyone]
            ages = {birth: age for age, birth in enumerate(sorted(births))}
            groups = []
            for group, birth in zip(everyone, births, strict=True):
                rows = [row for row in group if row.run.id in wanted]
                if rows:
                    labels = [_label(rows[0].value(key)) for key in keys]
                    figures = {str(key): statistics_of(rows, key) for key in measured}
                    groups.append(Group(labels, [row.run.id for row in rows], ages[birth], figures))
            return groups

    def errors(self, ids: Collection[str]) -> dict[str, list[str]]:
        """Give the kinds of each run's error-level findings, as `provtrack runs` does."""
        runs = [row.run for row in self._rows if row.run.id in ids]
        return dict(zip((run.id for run in runs), error_kinds(self._paths, runs), strict=True))

    def simple_filters(self) -> Iterator[tuple[str, list[str]]]:
        """Yield `NAME=VALUE` and its runs, for the fields and params that have few values."""
        params = (name for name in all_names(self._rows, "params") if _PLAIN.fullmatch(name))
        keys = [Key("field", name) for name in ("status", "experiment", "group")]
        for key in [*keys, *(Key("params", name) for name in params)]:
            values = {as_text(value) for row in self._rows if (value := row.value(key)) is not None}
            is_worth_it = key.name == "status" or len(values) > 1
            if not is_worth_it or len(values) > _MAX_VALUES_OF_A_TERM:
                continue
            for name in dict.fromkeys([key.name.rpartition(".")[2], key.name]):
                if self._names.candidates(name) == [key]:
                    for value in sorted(filter(_PLAIN.fullmatch, values)):
                        with contextlib.suppress(BadValueError):
                            yield f"{name}={value}", self.matching_ids(f"{name}={value}")


def _key(column: str) -> Key:
    prefixed = prefixed_key(column)
    if prefixed is None and column not in FIELDS:
        raise BadValueError(f"There is no column {short_repr(column)}. Use one of the table's.")
    return Key(prefixed.family, column.partition(".")[2]) if prefixed else Key("field", column)


def _label(value: Any) -> str:
    return "none" if value is None else formatting.param(to_json(value))
