"""A run as one row: its fields, its params, and one figure for each metric."""

import difflib
import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from provtrack._errors import warn
from provtrack._format.paths import RunPaths, StorePaths
from provtrack._storage.catalog.listing import Listing, MetricSummaries, metric_summaries_of
from provtrack._storage.catalog.lookup import listings
from provtrack._storage.run import RunRecord

# With their types in SQL.
FIELDS = {
    "id": "VARCHAR",
    "name": "VARCHAR",
    "experiment": "VARCHAR",
    "group": "VARCHAR",
    "parent": "VARCHAR",
    "status": "VARCHAR",
    "tags": "VARCHAR[]",
    "started": "TIMESTAMPTZ",
    "duration_s": "DOUBLE",
    "ranks": "BIGINT",
    "attempts": "BIGINT",
}
Family = Literal["field", "params", "metrics"]
_MAX_NAMES = 30
_NONE: frozenset[str] = frozenset()


class Key(NamedTuple):
    family: Family
    name: str

    def __str__(self) -> str:
        return self.name if self.family == "field" else f"{self.family}.{self.name}"


class RunRow:
    """Points are read only for a run whose summaries are not on disk, and only when asked for."""

    __slots__ = ("_figures", "_is_complete", "_looked_for", "_params", "_store", "run")

    def __init__(self, store: StorePaths, run: Listing) -> None:
        self._store, self.run = store, run
        self._params: dict[str, Any] | None = None
        self._figures: MetricSummaries | None = None
        self._is_complete = run.figures_json is not None
        self._looked_for: frozenset[str] = _NONE

    @property
    def paths(self) -> RunPaths:
        return self._store.run(self.run.id)

    @property
    def params(self) -> dict[str, Any]:
        if self._params is None:
            self._params = self.run.params()
        return self._params

    @property
    def known_figures(self) -> MetricSummaries:
        if self._figures is None:
            self._figures = self.run.figures()
        return self._figures

    def load(self, metrics: Collection[str] | None = None) -> None:
        """Work out these metrics, or all of them, in one pass."""
        if self._is_complete:
            return
        wanted = set(metrics or ()) - self._looked_for
        if metrics is not None and not wanted:
            return
        from provtrack._storage.series.summaries import summarise  # Arrow is slow to import

        # Any slash may be the one that ends the context.
        names = {key[at + 1 :] for key in wanted for at, char in enumerate(key) if char == "/"}
        record = RunRecord(self.paths)
        found = [series.summary for series in summarise(record, sorted(names | wanted))]
        for name, figure in metric_summaries_of(found).items():
            if metrics is None or name in wanted:
                self.known_figures[name] = figure
        for damage in record.damage:
            warn(f"Run {self.run.id}: {damage}. What is intact was read.")
        self._looked_for |= wanted
        self._is_complete = metrics is None

    def names(self, family: Family) -> Collection[str]:
        if family == "metrics":
            self.load()
            return self.known_figures
        return FIELDS if family == "field" else self.params

    def has(self, key: Key) -> bool:
        if key.family == "metrics":
            self.load([key.name])
            return key.name in self.known_figures
        return key.name in self.names(key.family)

    def value(self, key: Key) -> Any:
        """None where the run lacks it."""
        family, name = key
        if family == "params":
            return self.params.get(name)
        if family == "field":
            return getattr(self.run, name) if name in FIELDS else None
        if not self._is_complete:
            self.load([name])
        figure = self.known_figures.get(name)
        return None if figure is None else figure[-1]


def run_rows(store: StorePaths) -> list[RunRow]:
    """Newest first."""
    return [RunRow(store, run) for run in listings(store)]


def all_names(entries: Iterable[RunRow], family: Family) -> list[str]:
    return list(dict.fromkeys(name for entry in entries for name in entry.names(family)))


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def list_choices(what: str, names: Sequence[str], typed: str = "") -> str:
    """A sentence that lists the names, those most like what was typed first."""
    if not names:
        return f"There are no {what}."
    closest = difflib.get_close_matches(typed[:200], names[:5000], n=3, cutoff=0.5)
    listed = list(dict.fromkeys([*closest, *names]))
    more = f" and {len(listed) - _MAX_NAMES:,} more" * (len(listed) > _MAX_NAMES)
    return f"The {what} are: {', '.join(listed[:_MAX_NAMES])}{more}."
