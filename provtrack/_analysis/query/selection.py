"""Filters and sorts runs, cuts them to some columns, and sums them up by group."""

import math
import re
from collections.abc import Callable, Hashable, Sequence
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from provtrack._analysis.query.names import FAMILIES, Names
from provtrack._analysis.query.run_row import FIELDS, Key, RunRow, all_names, as_text, run_rows
from provtrack._errors import BadTypeError, BadValueError, short_repr
from provtrack._format.paths import StorePaths
from provtrack._format.text import escape

T = TypeVar("T")
Columns = dict[str, list[Any]]
STATISTICS = ("mean", "std", "min", "max", "count")
_COUNT = Key("field", "count")


class Order(NamedTuple):
    key: Key
    is_descending: bool


class Selection:
    """The runs that pass the filters, newest first."""

    def __init__(self, store: StorePaths, where: str | None, experiment: str | None) -> None:
        self.entries = run_rows(store)
        others = []
        if experiment is not None:
            label = _checked_text("experiment", experiment)
            others = [row for row in self.entries if row.run.experiment != label]
            self.entries = [row for row in self.entries if row.run.experiment == label]
        # A name that only another experiment has is no typo.
        self.names = Names([*self.entries, *others])
        if where is not None:
            from provtrack._analysis.query.where import matching  # DuckDB is slow to import.

            self.entries = matching(self.entries, where, self.names)

    def key(self, text: str) -> Key:
        """Resolve the name of a column, as a filter does."""
        text = _checked_text("A column", text)
        candidates = self.names.candidates(text, prefer_param=True)
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            raise BadValueError("{}. {}".format(*self.names.explain(text, candidates)))
        raise BadValueError(f"No run has {short_repr(text)}. {self.names.choices(text)}")

    def order(self, text: str, *, of_groups: bool = False) -> Order:
        """Read `KEY`, `KEY asc`, `KEY desc` or `-KEY`."""
        _checked_text("A sort key", text)
        name = re.sub(r"(?i)\s+(asc|desc)$|^-", "", text)
        is_descending = re.search(r"(?i)\sdesc$|^-", text) is not None
        return Order(_COUNT if of_groups and name == "count" else self.key(name), is_descending)

    def sort(self, orders: Sequence[Order]) -> None:
        self.entries = _sorted(self.entries, orders, RunRow.value)

    def columns(self, names: Sequence[str]) -> Columns:
        """Return `id` and these columns for each run, or every column if none is named."""
        keys = [Key("field", "id"), *map(self.key, names)]
        if not names:
            keys = [Key("field", name) for name in FIELDS]
            for family in FAMILIES:
                keys += [Key(family, name) for name in all_names(self.entries, family)]
        self._load(keys)
        return {str(key): [row.value(key) for row in self.entries] for key in keys}

    def grouped(self, by: Sequence[str], names: Sequence[str], sort: Sequence[str]) -> Columns:
        """Return each group's keys, its size, and statistics of these columns or of all metrics."""
        keys = list(map(self.key, by))
        orders = [self.order(text, of_groups=True) for text in sort]
        measured = list(map(self.key, names))
        if not measured:
            measured = [Key("metrics", name) for name in all_names(self.entries, "metrics")]
        measured += [order.key for order in orders if order.key != _COUNT]
        measured = [key for key in dict.fromkeys(measured) if key not in keys]
        self._load([*keys, *measured])

        def value_of(group: list[RunRow], key: Key) -> Any:
            if key == _COUNT:
                return len(group)
            return group[0].value(key) if key in keys else statistics_of(group, key)["mean"]

        groups = _sorted(group_rows(self.entries, keys), orders, value_of)
        columns = {str(key): [value_of(group, key) for group in groups] for key in (*keys, _COUNT)}
        for key in measured:
            by_group = [statistics_of(group, key) for group in groups]
            has_values = any(row.value(key) is not None for row in self.entries)
            if has_values and not any(statistics["count"] for statistics in by_group):
                raise BadValueError(f"{key} is not a number, so it has no mean. Group by it.")
            for name in STATISTICS:
                columns[f"{key}.{name}"] = [statistics[name] for statistics in by_group]
        return columns

    def _load(self, keys: Sequence[Key]) -> None:
        metrics = [key.name for key in keys if key.family == "metrics"]
        for row in self.entries:
            row.load(metrics)


def group_rows(rows: Sequence[RunRow], keys: Sequence[Key]) -> list[list[RunRow]]:
    """Group the runs that have equal values for these keys, in the order of those values."""
    members: dict[Hashable, list[RunRow]] = {}
    for row in rows:
        members.setdefault(tuple(_sort_key(row.value(key)) for key in keys), []).append(row)
    orders = [Order(key, is_descending=False) for key in keys]
    return _sorted(list(members.values()), orders, lambda group, key: group[0].value(key))


def statistics_of(group: Sequence[RunRow], key: Key) -> dict[str, Any]:
    """Sum up the runs that have a number. One that diverged to NaN makes every statistic NaN."""
    import numpy as np  # It is slow to import, and a plain listing needs none of it

    cells = [row.value(key) for row in group]
    values = np.array([value for value in cells if isinstance(value, int | float)], float)
    if len(values) == 0:
        return dict.fromkeys(STATISTICS) | {"count": 0}
    with np.errstate(all="ignore"):
        return {
            "mean": float(values.mean()),
            "std": float(values.std(ddof=1)) if len(values) > 1 else None,
            "min": float(values.min()),
            "max": float(values.max()),
            "count": len(values),
        }


def _sorted(items: list[T], orders: Sequence[Order], value: Callable[[T, Key], Any]) -> list[T]:
    """Sort with numbers first either way, then text, other values, NaN, and what is missing."""
    for key, is_descending in reversed(orders):
        ranked = [(_sort_key(value(item, key)), item) for item in items]
        ranked.sort(key=lambda pair: pair[0], reverse=is_descending)
        ranked.sort(key=lambda pair: pair[0][0])
        items = [item for _, item in ranked]
    return items


def _sort_key(value: Any) -> tuple[int, Any]:
    """Return the place of the value's type, and its place among values of that type."""
    if value is None:
        return 7, 0
    if isinstance(value, float) and math.isnan(value):
        return 6, 0
    if isinstance(value, list):
        return 4, tuple(map(_sort_key, value))
    for place, kind in ((2, bool), (0, int | float), (1, str), (3, datetime)):
        if isinstance(value, kind):
            return place, value
    return 5, as_text(value)


def _checked_text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise BadTypeError(f"{what} must be a string, not {short_repr(value)}.")
    return escape(value)
