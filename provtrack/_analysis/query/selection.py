"""Runs side by side: filtered, sorted, cut to some columns, or summed up by group."""

import math
import re
from collections.abc import Callable, Hashable, Sequence
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from provtrack._analysis.query.run_row import (
    FIELDS,
    Family,
    Key,
    RunRow,
    all_names,
    as_text,
    list_choices,
    run_rows,
)
from provtrack._errors import BadTypeError, BadValueError, short_repr
from provtrack._format.paths import StorePaths
from provtrack._format.text import escape

T = TypeVar("T")
Columns = dict[str, list[Any]]
STATISTICS = ("mean", "std", "min", "max", "count")
_FAMILIES: tuple[Family, ...] = ("params", "metrics")
_COUNT = Key("field", "count")


class Order(NamedTuple):
    key: Key
    is_descending: bool


class Selection:
    """The runs that pass the filters, newest first."""

    def __init__(self, store: StorePaths, where: str | None, experiment: str | None) -> None:
        self._all = self.entries = run_rows(store)
        if experiment is not None:
            label = _text("experiment", experiment)
            self.entries = [entry for entry in self._all if entry.run.experiment == label]
        if where is not None:
            from provtrack._analysis.query.where import matching  # DuckDB is slow to import

            self.entries = matching(self.entries, where, among=self._all)

    def key(self, text: str) -> Key:
        """A field, `params.NAME` or `metrics.NAME`. Quotes and the prefix may be left out."""
        text = _text("A column", text)
        family, _, rest = text.partition(".")
        candidates = [Key(each, _unquoted(rest)) for each in _FAMILIES if each == family]
        candidates += [Key(each, _unquoted(text)) for each in ("field", *_FAMILIES)]
        for key in candidates:
            is_field = key.family == "field" and key.name in FIELDS
            if is_field or any(entry.has(key) for entry in (*self.entries, *self._all)):
                return key
        if not self._all:
            return candidates[0] if family in _FAMILIES else candidates[1]
        typed = candidates[0].name
        known = " ".join(
            list_choices(each, all_names(self._all, each), typed) for each in _FAMILIES
        )
        raise BadValueError(
            f"No run has {short_repr(text)}. {known} {list_choices('fields', list(FIELDS), typed)}"
        )

    def order(self, text: str, *, of_groups: bool = False) -> Order:
        """`KEY`, `KEY asc`, `KEY desc` or `-KEY`."""
        _text("A sort key", text)
        name = re.sub(r"(?i)\s+(asc|desc)$|^-", "", text)
        is_descending = re.search(r"(?i)\sdesc$|^-", text) is not None
        return Order(_COUNT if of_groups and name == "count" else self.key(name), is_descending)

    def sort(self, orders: Sequence[Order]) -> None:
        self.entries = _sorted(self.entries, orders, RunRow.value)

    def every_key(self, family: Family) -> list[Key]:
        return [Key(family, name) for name in all_names(self.entries, family)]

    def columns(self, names: Sequence[str]) -> Columns:
        """A row for each run: `id` and these columns, or every column if none is named."""
        keys = [Key("field", "id"), *map(self.key, names)]
        if not names:
            keys = [Key("field", name) for name in FIELDS]
            keys += [key for family in _FAMILIES for key in self.every_key(family)]
        self._load(keys)
        return {str(key): [entry.value(key) for entry in self.entries] for key in keys}

    def grouped(self, by: Sequence[str], names: Sequence[str], sort: Sequence[str]) -> Columns:
        """A row for each group: its keys, its size, and statistics of these columns or metrics."""
        keys = list(map(self.key, by))
        orders = [self.order(text, of_groups=True) for text in sort]
        measured = [*map(self.key, names)] or self.every_key("metrics")
        measured += [order.key for order in orders if order.key != _COUNT]
        measured = [key for key in dict.fromkeys(measured) if key not in keys]
        self._load([*keys, *measured])
        members: dict[Hashable, list[RunRow]] = {}
        for entry in self.entries:
            members.setdefault(tuple(_rank(entry.value(key)) for key in keys), []).append(entry)

        def figure(group: list[RunRow], key: Key) -> Any:
            if key == _COUNT:
                return len(group)
            return group[0].value(key) if key in keys else _statistics(group, key)["mean"]

        groups = _sorted(list(members.values()), orders + [Order(k, False) for k in keys], figure)
        columns = {str(key): [figure(group, key) for group in groups] for key in (*keys, _COUNT)}
        for key in measured:
            found = [_statistics(group, key) for group in groups]
            has_values = any(entry.value(key) is not None for entry in self.entries)
            if has_values and not any(each["count"] for each in found):
                raise BadValueError(f"{key} is not a number, so it has no mean. Group by it.")
            columns |= {f"{key}.{name}": [each[name] for each in found] for name in STATISTICS}
        return columns

    def _load(self, keys: Sequence[Key]) -> None:
        metrics = [key.name for key in keys if key.family == "metrics"]
        for entry in self.entries:
            entry.load(metrics)


def _statistics(group: Sequence[RunRow], key: Key) -> dict[str, Any]:
    """Over the runs that have a number. A run that diverged to NaN makes them all NaN."""
    import numpy as np  # slow to import, and a plain listing needs none of it

    found = [entry.value(key) for entry in group]
    values = np.array([value for value in found if isinstance(value, int | float)], float)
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
    """Either way round: numbers, then text, then other values, then NaN, then what is missing."""
    for key, is_descending in reversed(orders):
        ranked = [(_rank(value(item, key)), item) for item in items]
        ranked.sort(key=lambda pair: pair[0], reverse=is_descending)
        ranked.sort(key=lambda pair: pair[0][0])
        items = [item for _, item in ranked]
    return items


def _rank(value: Any) -> tuple[int, Any]:
    if value is None:
        return 7, 0
    if isinstance(value, float) and math.isnan(value):
        return 6, 0
    if isinstance(value, list):
        return 4, tuple(map(_rank, value))
    for place, kind in ((2, bool), (0, int | float), (1, str), (3, datetime)):
        if isinstance(value, kind):
            return place, value
    return 5, as_text(value)


def _text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise BadTypeError(f"{what} must be a string, not {short_repr(value)}.")
    return escape(value)


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', name) else name
