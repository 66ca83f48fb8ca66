"""One view of a store, as the tasks that read it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

import provtrack

Read = Callable[[], pa.Table]

# These have few rows a run. Each other view is a table of points.
_OVERVIEWS = ("runs", "params", "summaries", "artifacts", "gaps")
_RUNS_PER_OVERVIEW_TASK = 100
_MAX_TASKS = 20_000
_BATCH_ROWS = 65_536


@dataclass
class Scope:
    """What a query can use of a view, where None means all."""

    run_ids: set[str] | None = None
    names: set[str] | None = None
    min_step: int | None = None
    max_step: int | None = None


@dataclass(frozen=True)
class View:
    store: provtrack.Store
    name: str
    schema: pa.Schema
    rows_per_task: int

    def tasks(self, scope: Scope) -> list[list[Read]]:
        """List each task's reads. Together they give at least the rows of the scope."""
        reads = self._overviews(scope) if self.name in _OVERVIEWS else self._points(scope)
        return [reads[first::_MAX_TASKS] for first in range(min(len(reads), _MAX_TASKS))]

    def read(self, reads: Sequence[Read]) -> Iterator[pa.RecordBatch]:
        for read in reads:
            rows = read()
            is_text = self.name == "samples" and rows["sample"].type == pa.string()
            if is_text and self.schema.field("sample").type != pa.string():
                raise provtrack.ProvtrackError(
                    f"Run {rows['run_id'][0]} has logged sample ids that are strings since the "
                    "views were registered with integers. Call register again."
                )
            batches = rows.select(self.schema.names).cast(self.schema).to_batches(_BATCH_ROWS)
            yield from (batch for batch in batches if batch.num_rows)

    def _overviews(self, scope: Scope) -> list[Read]:
        has_all = scope.run_ids is None
        ids = [view.id for view in self.store.runs()] if has_all else sorted(scope.run_ids or ())
        query = f"SELECT * FROM {self.name} WHERE "
        return [
            partial(self.store.sql, query + run_filter(ids[at : at + _RUNS_PER_OVERVIEW_TASK]))
            for at in range(0, len(ids), _RUNS_PER_OVERVIEW_TASK)
        ]

    def _points(self, scope: Scope) -> list[Read]:
        if scope.names == set():
            return []
        names = sorted(scope.names or ())
        # A view shows a name as it is stored, and `split` would escape that a second time.
        if any("␛" in name for name in names):
            names = []
        return self.store.split(
            self.name,
            *names,
            run_ids=None if scope.run_ids is None else sorted(scope.run_ids),
            min_step=scope.min_step,
            max_step=scope.max_step,
            max_rows=self.rows_per_task,
        )


def run_filter(run_ids: Sequence[str]) -> str:
    """Return SQL that selects these runs."""
    return "run_id IN ('{}')".format("', '".join(each.replace("'", "''") for each in run_ids))
