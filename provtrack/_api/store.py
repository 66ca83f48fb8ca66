"""Finding runs in a store."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from provtrack._analysis.query.selection import Selection
from provtrack._errors import BadTypeError, StoreError, short_repr
from provtrack._format.paths import StorePaths, names_in, s3_url
from provtrack._storage.catalog.lookup import find_run
from provtrack._storage.gc_pause import gc_paused

# Each method imports what it needs: Arrow takes longer to load than 10,000 runs take to list.
if TYPE_CHECKING:
    import pyarrow as pa
    import rdflib

    from provtrack._analysis.lineage.result import Lineage
    from provtrack._analysis.lineage.targets import Target
    from provtrack._api.run_view import RunView
    from provtrack._storage.series.history import History
    from provtrack._storage.series.reduce import Reduction

# The `path` of a store in S3 leads back to the bucket, since it holds only part of the files.
_MIRRORS: dict[Path, StorePaths] = {}


def open_store(path: str | os.PathLike[str] | None = None) -> Store:
    """Open `path`, else `PROVTRACK_STORE`, else `./provruns`: a directory, or an `s3://` URL."""
    return Store(path)


def open_to_change(path: str | os.PathLike[str] | None) -> Store:
    """Refuses a store in S3."""
    return Store(StorePaths.locate(path).root)


class Store:
    """A directory of runs. It never writes records. Get one from `open_store`."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        if url := s3_url(path):
            from provtrack._storage.s3.paths import open_bucket  # loads the AWS SDK

            self._opened: StorePaths = open_bucket(url)
            _MIRRORS[self._opened.root] = self._opened
            return
        paths = StorePaths.locate(path)
        self._opened = paths = _MIRRORS.get(paths.root, paths)
        try:
            paths.check_format()
            if paths.root in _MIRRORS or paths.marker.exists() or paths.runs.is_dir():
                return
            is_empty = paths.root.is_dir() and not names_in(paths.root)
        except StoreError:
            raise
        except OSError as error:
            raise StoreError(
                f"Cannot read the store {paths.root}: {error.strerror}. Check its permissions."
            ) from None
        nearby = (paths.root.parent, paths.root.parent.parent, paths.root / "provruns")
        if found := next((p for p in nearby if os.path.exists(p / "store.json")), None):
            raise StoreError(f"There is no provtrack store at {paths.root}. Did you mean {found}?")
        if not is_empty:
            raise StoreError(
                f"There is no provtrack store at {paths.root}. Give its path (`--store`, or "
                "PROVTRACK_STORE), or record a first run with `provtrack demo`."
            )

    @property
    def path(self) -> Path:
        """The directory. For a store in S3, its local mirror, with the runs that it has now."""
        return self._paths.runs.parent

    @property
    def _paths(self) -> StorePaths:
        return self._opened.afresh()

    def runs(self, where: str | None = None, *, experiment: str | None = None) -> list[RunView]:
        """The runs, newest first.

        `where` is an SQL expression, such as
        `params."optim.lr" < 1e-3 and metrics."validation/accuracy" > 0.9`.
        """
        from provtrack._api.run_view import RunView

        with gc_paused():
            entries = Selection(self._paths, where, experiment).entries
            return [RunView(entry.paths, entry.run) for entry in entries]

    def runs_table(
        self,
        *columns: str,
        where: str | None = None,
        experiment: str | None = None,
        sort: str | Sequence[str] = (),
        group_by: str | Sequence[str] = (),
    ) -> pa.Table:
        """A row for each run, with these fields, params and metrics, or with all of them.

        A key of `sort` may end in ` desc`. With `group_by`, a row for each group, with its `count`
        and each metric's mean, std, min, max and count.
        """
        from provtrack._analysis.query.runs_table import as_table

        found = Selection(self._paths, where, experiment)
        sort, group_by = ([k] if isinstance(k, str) else k or () for k in (sort, group_by))
        if group_by:
            return as_table(found.grouped(group_by, columns, sort))
        found.sort([found.order(key) for key in sort])
        return as_table(found.columns(columns))

    def metrics(
        self,
        *names: str,
        where: str | None = None,
        experiment: str | None = None,
        context: str | None = None,
        rank: int | None = None,
        reduce: Reduction | None = None,
        history: History = "current",
    ) -> pa.Table:
        """`RunView.metrics` of the runs that `runs` gives, in one table with `run_id`."""
        from provtrack._api.multi_run import metrics_of

        entries = Selection(self._paths, where, experiment).entries
        return metrics_of(
            entries, names, context=context, rank=rank, reduce=reduce, history=history
        )

    def sql(self, query: str) -> pa.Table:
        """Run one DuckDB SELECT over the store's views. It can reach no file and no network."""
        from provtrack._analysis.query.sql import run_query  # DuckDB is slow to import

        return run_query(self._paths, query)

    def run(self, ref: str) -> RunView:
        """The run with this id, name or unique id prefix, or the `"latest"` one."""
        from provtrack._api.run_view import RunView

        if not isinstance(ref, str):
            raise BadTypeError(f"A run is named by a string, not {short_repr(ref)}. Pass its id.")
        return RunView(find_run(self._paths, ref))

    def why(self, target: Target, *, depth: int | None = None) -> Lineage:
        """Where a file came from: the saves that made it, their inputs, and so on upstream.

        The target is a path (matched by content), a digest or a run. `depth` counts runs.
        """
        from provtrack._analysis.lineage.targets import trace

        return trace(self._paths, target, "why", depth)

    def impact(self, target: Target, *, depth: int | None = None) -> Lineage:
        """What came of a file: the runs that used it, their later saves, and so on downstream."""
        from provtrack._analysis.lineage.targets import trace

        return trace(self._paths, target, "impact", depth)

    def diff(self, a: str | RunView, b: str | RunView) -> pa.Table:
        """What differs between two runs: the likeliest causes first, and metrics last."""
        from provtrack._analysis import diff
        from provtrack._api.run_view import RunView

        first, second = (run if isinstance(run, RunView) else self.run(run) for run in (a, b))
        with first._record() as record_a, second._record() as record_b:
            return diff.as_table(diff.differences(record_a, record_b))

    def sparql(self, query: str) -> pa.Table | bool:
        """Run SPARQL 1.1 over the PROV-O graph of every run. It can reach no network.

        ASK gives a bool. SELECT gives a table, as do CONSTRUCT and DESCRIBE, with a row a triple.
        """
        from provtrack._prov.sparql.queries import QueryGraph  # only queries need the engine

        return QueryGraph.of_store(self._paths).answer(query)

    def graph(self) -> rdflib.Graph:
        """The graph that `sparql` queries, as it is now, in memory and with its prefixes bound."""
        from provtrack._prov.sparql.queries import QueryGraph
        from provtrack._prov.sparql.rdflib_graph import as_rdflib

        return as_rdflib(QueryGraph.of_store(self._paths))

    def __repr__(self) -> str:
        return f"Store({str(self._opened)!r})"
