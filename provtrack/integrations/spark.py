"""The views of `Store.sql` in Spark. Executors list and read the runs, afresh for each query.

They are no Python data source, since Spark plans one of those once: it would miss new runs, and
give the two sides of a self-join the same pushed filters.
"""

import os
from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

import provtrack

__all__ = ["register"]

_OF_POINTS = ("metrics", "arrays", "texts", "images", "samples", "phases", "system")
_VIEWS = ("runs", "params", "summaries", *_OF_POINTS, "artifacts")
_FEWEST_TASKS, _MAX_TASKS = 2, 2000
_OVERVIEWS_A_TASK = 100
_BATCH_ROWS = 65_536


def register(
    session: SparkSession, store: provtrack.Store | str | os.PathLike[str] | None = None
) -> None:
    """Make each view of `store.sql` a temporary view of the session, replacing any of its name.

    Every executor must have provtrack, and reach the store at the same path or URL.
    """
    opened = store if isinstance(store, provtrack.Store) else provtrack.open_store(store)
    n_runs = len(opened.runs())
    ids = session.range(1, numPartitions=1).mapInArrow(partial(_ids, opened), "run_id string")
    by_run, by_batch = (
        ids.repartition(min(max(n_tasks, _FEWEST_TASKS), _MAX_TASKS), "run_id")
        for n_tasks in (n_runs, n_runs // _OVERVIEWS_A_TASK)
    )
    has_text_ids = not by_batch.mapInArrow(partial(_with_text_ids, opened), ids.schema).isEmpty()
    for view in _VIEWS:
        columns = opened.sql(f"SELECT * FROM {view} WHERE run_id = ''").schema
        if view == "samples" and has_text_ids:
            at = columns.get_field_index("sample")
            columns = columns.set(at, pa.field("sample", pa.string()))
        schema = from_arrow_schema(columns)
        read = partial(_read, opened, view, to_arrow_schema(schema, timezone="UTC"))
        tasks = by_run if view in _OF_POINTS else by_batch
        tasks.mapInArrow(read, schema).createOrReplaceTempView(view)


def _ids(store: provtrack.Store, _: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    yield pa.record_batch({"run_id": pa.array([view.id for view in store.runs()], pa.string())})


def _with_text_ids(
    store: provtrack.Store, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """The batches in which some run has a sample id that is a string."""
    for batch in batches:
        columns = store.sql(f"SELECT sample FROM samples WHERE {_among(batch)} LIMIT 0").schema
        if columns.field("sample").type == pa.string():
            yield batch


def _read(
    store: provtrack.Store, view: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        tables: Iterable[pa.Table]
        if view in _OF_POINTS:
            tables = (_points(store, view, schema, each) for each in batch["run_id"].to_pylist())
        else:
            tables = [store.sql(f"SELECT * FROM {view} WHERE {_among(batch)}")]
        for rows in tables:
            yield from rows.select(schema.names).cast(schema).to_batches(_BATCH_ROWS)


def _points(store: provtrack.Store, view: str, schema: pa.Schema, run_id: str) -> pa.Table:
    rows: pa.Table = getattr(store.run(run_id), view)()
    if view == "samples" and rows["sample"].type == pa.string() != schema.field("sample").type:
        raise provtrack.ProvtrackError(
            f"Run {run_id} has logged sample ids that are strings since the views were "
            "registered with integers. Call register again."
        )
    return rows.add_column(0, "run_id", pa.repeat(run_id, rows.num_rows))


def _among(batch: pa.RecordBatch) -> str:
    """A run's id has no character that needs escaping."""
    return "run_id IN ('{}')".format("', '".join(batch["run_id"].to_pylist()))
