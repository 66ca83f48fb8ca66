"""`Store`: everything that can be asked of a store of runs, or done to it."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from provtrack._analysis.query.selection import Selection
from provtrack._api import arguments
from provtrack._api.project_store import given_or_found
from provtrack._api.store_upkeep import StoreUpkeep
from provtrack._errors import BadTypeError, StoreError, short_repr
from provtrack._format.paths import StorePaths, names_in, s3_url
from provtrack._storage.catalog.lookup import find_run
from provtrack._storage.gc_pause import gc_paused

# Each method imports what it needs: Arrow takes longer to load than 10,000 runs take to list.
if TYPE_CHECKING:
    import pyarrow as pa
    import rdflib

    from provtrack._api.lineage import Lineage, Target
    from provtrack._api.run_view import RunView
    from provtrack._api.verify import VerifyResult
    from provtrack._storage.series.history import History
    from provtrack._storage.series.reduce import Reduction

# The `path` of a store in S3 leads back to the bucket, since it holds only part of the files.
_MIRRORS: dict[Path, StorePaths] = {}


def open_store(
    path: str | os.PathLike[str] | None = None, *, create: bool = False, search_parents: bool = True
) -> Store:
    """Open a store, to read and look after its runs.

    Args:
        path: A directory or an `s3://` URL. The default is `PROVTRACK_STORE`, else `./provruns`.
        create: Make the directory a store if it is not one yet, as before a first import.
        search_parents: With no path and no `./provruns`, use the nearest `provruns` in a folder
            above, within the project. With False, open only the store that `start_run` records to.

    Returns:
        The store.

    Raises:
        StoreError: There is no store there, it cannot be read, or it is of a newer format.

    Example:
        >>> provtrack.start_run("digits").end()
        >>> provtrack.open_store().run("latest").status
        'finished'
    """
    if create:
        StorePaths.locate(path).create()
    return Store(given_or_found(path) if search_parents else path)


def open_to_change(path: str | os.PathLike[str] | None) -> Store:
    """Open a store that is to be changed. One in S3 is refused before any request is made."""
    return Store(StorePaths.locate(given_or_found(path)).root)


class Store(StoreUpkeep):
    """A directory of runs. Get one from `open_store`.

    Each call reads what is there at that moment, and is safe beside runs that are being written.
    Where a method takes runs, each is an id, a unique start of one, a name, `"latest"` or a
    `RunView`. A store in S3 can be read and synced from, but not changed.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        url = s3_url(path)
        if url is None:
            paths = StorePaths.locate(path)
            self._opened = _MIRRORS.get(paths.root) or _existing_store(paths)
        else:
            from provtrack._storage.s3.paths import open_bucket  # loads the AWS SDK

            self._opened = open_bucket(url)
            _MIRRORS[self._opened.root] = self._opened

    @property
    def url(self) -> str | None:
        """The `s3://` URL of a store in S3, without any keys. None for a directory."""
        return str(self._opened) if self._opened.root in _MIRRORS else None

    @property
    def path(self) -> Path:
        """The directory. For a store in S3 this is its local mirror, which holds only a part."""
        paths = self._paths
        paths.refresh()
        return paths.root

    def runs(self, where: str | None = None, *, experiment: str | None = None) -> list[RunView]:
        """List the runs, the most recently started or resumed first.

        Args:
            where: A filter, such as `lr < 0.01 and loss > 0.5`.
            experiment: Keep only the runs of this experiment.

        Returns:
            A view of each run.

        Raises:
            BadValueError: The filter is malformed, or names something that no run has.

        Example:
            >>> for lr in (0.1, 0.001):
            ...     with provtrack.start_run(name=f"lr-{lr}", params={"lr": lr}) as run:
            ...         run.log({"loss": 0.7})
            >>> [view.name for view in provtrack.open_store().runs("lr < 0.01 and loss > 0.5")]
            ['lr-0.001']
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
        """Put runs side by side, or sum them up by group.

        Args:
            *columns: Fields, params and metrics, named as in a filter. With none, all of them.
            where: A filter, such as `lr < 0.01 and loss > 0.5`.
            experiment: Keep only the runs of this experiment.
            sort: Columns to sort by. `"KEY desc"` or `"-KEY"` descends. Either way, numbers come
                before text, and NaN and missing values last.
            group_by: Columns whose values define the groups.

        Returns:
            A row for each run, with its `id`. With `group_by`, a row for each group, with its
            `count` and each metric's `.mean`, `.std` (of the sample), `.min`, `.max` and `.count`.
            One NaN makes its group's statistics NaN.
        """
        from provtrack._analysis.query.runs_table import as_table

        selection = Selection(self._paths, where, experiment)
        sort, group_by = arguments.one_or_many(sort), arguments.one_or_many(group_by)
        if group_by:
            return as_table(selection.grouped(group_by, columns, sort))
        selection.sort([selection.order(key) for key in sort])
        return as_table(selection.columns(columns))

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
        """Read the scalar points of many runs as one table.

        Args:
            *names: The metrics to read. With none, all of them.
            where: A filter, such as `lr < 0.01 and loss > 0.5`.
            experiment: Keep only the runs of this experiment.
            context: Keep only this context.
            rank: Keep only this rank.
            reduce: Combine each run's ranks, as `RunView.metrics` does.
            history: `"all"` includes the points that a later attempt replaced.

        Returns:
            `run_id`, then the columns of `RunView.metrics`.
        """
        from provtrack._api.multi_run import metrics_of

        entries = Selection(self._paths, where, experiment).entries
        return metrics_of(
            entries, names, context=context, rank=rank, reduce=reduce, history=history
        )

    def sql(self, query: str) -> pa.Table:
        """Run an SQL query over the store's views. It can reach no file and no network.

        Args:
            query: One DuckDB `SELECT`, `PIVOT`, `DESCRIBE`, `SUMMARIZE` or `SHOW`.

        Returns:
            The query's rows.

        Example:
            >>> with provtrack.start_run() as run:
            ...     run.log({"loss": 0.5}, step=1)
            >>> provtrack.open_store().sql("SELECT step, value FROM metrics").to_pylist()
            [{'step': 1, 'value': 0.5}]
        """
        from provtrack._analysis.query.sql import run_query  # DuckDB is slow to import

        return run_query(self._paths, query)

    def split(
        self,
        table: str,
        *names: str,
        run_ids: Sequence[str] | None = None,
        min_step: int | None = None,
        max_step: int | None = None,
        max_rows: int = 2_000_000,
    ) -> list[Callable[[], pa.Table]]:
        """Split a table of points into reads that other processes or machines can carry out.

        A run is cut between ranks, steps and names. Events, footers and journals are read for that,
        and few other points. A series that lacks steps is cut less finely, and is read whatever
        steps are asked for: it stays whole on each rank, and over all ranks if the run was resumed.

        Args:
            table: The name of a `RunView` method that reads points, such as `"metrics"`.
            *names: The series to read. With none, all of them.
            run_ids: Read only the runs that have exactly these ids.
            min_step: Keep only this step and later ones.
            max_step: Keep only this step and earlier ones.
            max_rows: Cut a read that would hold more rows than this, where that is possible.

        Returns:
            Functions that can be pickled, and take no argument. Each returns `run_id`, then the
            columns of that method. Together they give each current row once, in no promised order.

        Example:
            >>> with provtrack.start_run() as run:
            ...     for step in range(5):
            ...         run.log({"loss": 0.5}, step=step)
            >>> reads = provtrack.open_store().split("metrics", run_ids=[run.id], min_step=3)
            >>> [read()["step"].to_pylist() for read in reads]
            [[3, 4]]
        """
        from provtrack._api.splitting import split_table

        return split_table(self._paths, table, names, run_ids, min_step, max_step, max_rows)

    def run(self, ref: str) -> RunView:
        """Find one run.

        Args:
            ref: An id, a unique start of one, a name, `"latest"`, or the `"@alias"` of a save.

        Returns:
            A view of the run.

        Raises:
            NotFoundError: No run matches, or several do.
        """
        from provtrack._api.run_view import RunView

        if not isinstance(ref, str):
            raise BadTypeError(f"A run is named by a string, not {short_repr(ref)}. Pass its id.")
        return RunView(find_run(self._paths, ref))

    def why(self, target: Target, *, depth: int | None = None) -> Lineage:
        """Trace a file upstream: to the run that saved it, that run's inputs, and so on.

        Args:
            target: A file or directory, which is matched by content; a digest, or 8 or more of
                its first digits; an `"@alias"`; or a run. A URL, or a path that has gone, is
                matched by where it was recorded.
            depth: Follow at most this many runs.

        Returns:
            The runs and files that were reached. Print it for a tree.

        Example:
            >>> from pathlib import Path
            >>> with provtrack.start_run() as run:
            ...     _ = Path("model.pt").write_bytes(b"weights")
            ...     run.log_artifact("model.pt")
            >>> provtrack.open_store().why("model.pt").runs == [run.id]
            True
        """
        from provtrack._api.lineage import trace

        return trace(self._paths, target, "why", depth)

    def impact(self, target: Target, *, depth: int | None = None) -> Lineage:
        """Trace a file downstream: to the runs that used it, their later saves, and so on.

        Args:
            target: Anything that `why` takes, or a source file.
            depth: Follow at most this many runs.

        Returns:
            The runs and files that were reached. Print it for a tree.
        """
        from provtrack._api.lineage import trace

        return trace(self._paths, target, "impact", depth)

    def diff(self, a: str | RunView, b: str | RunView) -> pa.Table:
        """List what differs between two runs, the likeliest causes first and metrics last.

        Each run's `gaps` say where a difference may be hidden.

        Args:
            a: The first run.
            b: The second run.

        Returns:
            A row for each difference. `section`, `name` and `field` say what differs, and `change`
            is `changed`, `added` or `removed`. `a` and `b` are JSON; `detail` is a unified diff.
        """
        from provtrack._analysis import diff
        from provtrack._api.run_view import RunView

        first, second = (run if isinstance(run, RunView) else self.run(run) for run in (a, b))
        with first._record() as record_a, second._record() as record_b:
            return diff.as_table(diff.differences(record_a, record_b))

    def sparql(self, query: str) -> pa.Table | bool:
        """Run a SPARQL 1.1 query over the PROV-O graph of every run. It can reach no network.

        Args:
            query: A `SELECT`, `ASK`, `CONSTRUCT` or `DESCRIBE` query.

        Returns:
            A bool for `ASK`, a table of typed values for `SELECT`, and else a table of triples.
        """
        from provtrack._prov.sparql.queries import QueryGraph  # only queries need the engine

        return QueryGraph.of_store(self._paths).answer(query)

    def graph(self) -> rdflib.Graph:
        """Load the graph that `sparql` queries as an `rdflib.Graph`, to query it many times."""
        from provtrack._prov.sparql.queries import QueryGraph
        from provtrack._prov.sparql.rdflib_graph import as_rdflib

        return as_rdflib(QueryGraph.of_store(self._paths))

    def verify(self, *, store_only: bool = False) -> VerifyResult:
        """Check every run and every stored artifact against its digests.

        Args:
            store_only: Leave out the inputs and outputs that lie outside the store.

        Returns:
            The findings for each run. `.ok` is true if nothing has changed or is missing.
        """
        from provtrack._api.verify import verify_store

        arguments.check_flags(store_only=store_only)
        return verify_store(self._paths, store_only=store_only)

    def __repr__(self) -> str:
        return f"Store({str(self._opened)!r})"


def _existing_store(paths: StorePaths) -> StorePaths:
    """Return `paths` if they are a store or an empty directory, and else say what is wrong."""
    try:
        paths.check_format()
        if paths.marker.exists() or paths.runs.is_dir():
            return paths
        is_empty = paths.root.is_dir() and not names_in(paths.root)
    except StoreError:
        raise
    except OSError as error:
        raise StoreError(
            f"Cannot read the store {paths.root}: {error.strerror}. Check its permissions."
        ) from None
    for nearby in (paths.root.parent, paths.root.parent.parent, paths.root / "provruns"):
        if os.path.exists(nearby / "store.json"):
            raise StoreError(f"There is no provtrack store at {paths.root}. Did you mean {nearby}?")
    if not is_empty:
        raise StoreError(
            f"There is no provtrack store at {paths.root}. Give its path (`--store`, or "
            "PROVTRACK_STORE), or record a first run with `provtrack demo`."
        )
    return paths
