"""A run as one row: its fields, its params, and one number for each metric."""

import difflib
import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from provtrack._errors import warn
from provtrack._format.paths import RunPaths, StorePaths
from provtrack._storage.catalog.listing import Listing, MetricSummaries, metric_summaries_of
from provtrack._storage.catalog.lookup import listings
from provtrack._storage.run import RunRecord

# The fields of a run, with their types in SQL.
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
    """The full name of a field, a param or a metric."""

    family: Family
    name: str

    def __str__(self) -> str:
        return self.name if self.family == "field" else f"{self.family}.{self.name}"


class RunRow:
    """One run. Its points are read only if its summaries are not on disk, and are asked for."""

    __slots__ = ("_is_complete", "_looked_for", "_metrics", "_params", "_store", "run")

    def __init__(self, store: StorePaths, run: Listing) -> None:
        self._store, self.run = store, run
        self._params: dict[str, Any] | None = None
        self._metrics: MetricSummaries | None = None
        self._is_complete = run.metrics_json is not None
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
    def known_metrics(self) -> MetricSummaries:
        if self._metrics is None:
            self._metrics = self.run.figures()
        return self._metrics

    def load(self, metrics: Collection[str] | None = None) -> None:
        """Work out these metrics, or all of them, in one pass."""
        if self._is_complete:
            return
        wanted = set(metrics or ()) - self._looked_for
        if metrics is not None and not wanted:
            return
        from provtrack._storage.series.saved_summaries import summaries_of  # it loads Arrow

        # Any slash may be the one that ends the context.
        names = {key[at + 1 :] for key in wanted for at, char in enumerate(key) if char == "/"}
        record = RunRecord(self.paths)
        summaries = summaries_of(record, sorted(names | wanted))
        for name, summary in metric_summaries_of(summaries).items():
            if metrics is None or name in wanted:
                self.known_metrics[name] = summary
        for damage in record.damage:
            warn(f"Run {self.run.id}: {damage}. What is intact was read.")
        self._looked_for |= wanted
        self._is_complete = metrics is None

    def names(self, family: Family) -> Collection[str]:
        if family == "metrics":
            self.load()
            return self.known_metrics
        return FIELDS if family == "field" else self.params

    def has(self, key: Key) -> bool:
        if key.family == "metrics":
            self.load([key.name])
            return key.name in self.known_metrics
        return key.name in self.names(key.family)

    def value(self, key: Key) -> Any:
        """Return the run's value, or None if it has none."""
        family, name = key
        if family == "params":
            return self.params.get(name)
        if family == "field":
            return getattr(self.run, name) if name in FIELDS else None
        if not self._is_complete:
            self.load([name])
        summary = self.known_metrics.get(name)
        return None if summary is None else summary[-1]


def run_rows(store: StorePaths) -> list[RunRow]:
    """Return a row for each run, newest first."""
    return [RunRow(store, run) for run in listings(store)]


def all_names(rows: Iterable[RunRow], family: Family) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row.names(family)))


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def list_choices(what: str, names: Sequence[str], typed: str = "") -> str:
    """List the names in a sentence, those most like what was typed first."""
    if not names:
        return f"There are no {what}."
    closest = difflib.get_close_matches(typed[:200], names[:5000], n=3, cutoff=0.5)
    listed = list(dict.fromkeys([*closest, *names]))
    more = f" and {len(listed) - _MAX_NAMES:,} more" if len(listed) > _MAX_NAMES else ""
    return f"The {what} are: {', '.join(listed[:_MAX_NAMES])}{more}."
