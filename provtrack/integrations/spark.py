"""Spark: the views of `Store.sql` as temporary views, with the same columns and rows.

They have the current history, implicit steps, and live and killed runs. Each query lists the runs
again.

- **Executors do the reading**, a run at a time, so each needs provtrack, and the store at the same
  path or URL. One run's table must fit in a Python worker's memory. Warnings of damage go to the
  executors' logs.
- **A query reads its view for every run**, whatever its `WHERE`. Use `CACHE TABLE` for repeated
  queries, and `store.sql` for narrow ones.
- `samples.sample` is text if any id in the store is a string, which `register` finds out with one
  job. If the first string comes later, a query fails and says to register again.

It is tested with PySpark 4.3, on two executor processes of one machine.
"""

import os
from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

import provtrack

__all__ = ["register"]

# These have few rows a run. Each other view is a table of points, and a method of `RunView`.
_OVERVIEWS = ("runs", "params", "summaries", "artifacts", "gaps")
_MIN_TASKS, _MAX_TASKS = 2, 2000
_RUNS_PER_OVERVIEW_TASK = 100
_BATCH_ROWS = 65_536


def register(
    session: SparkSession, store: provtrack.Store | str | os.PathLike[str] | None = None
) -> None:
    """Make each view of `store.sql` a temporary view of the session, replacing any of its name.

    Args:
        session: The Spark session.
        store: A `Store`, a directory or an `s3://` URL. The default is that of `open_store`.
    """
    opened = store if isinstance(store, provtrack.Store) else provtrack.open_store(store)
    n_runs = len(opened.runs())
    # This is no Python data source, since Spark plans one of those only once: it would miss new
    # runs, and give the two sides of a self-join the same pushed filters.
    one_task = session.range(1, numPartitions=1)
    ids = one_task.mapInArrow(partial(_list_run_ids, opened), "run_id string")
    by_run = _partitioned(ids, n_runs)
    by_batch = _partitioned(ids, n_runs // _RUNS_PER_OVERVIEW_TASK)
    has_text_ids = not by_batch.mapInArrow(partial(_with_text_ids, opened), ids.schema).isEmpty()
    for view in opened.sql("SHOW TABLES")["name"].to_pylist():
        columns = opened.sql(f"SELECT * FROM {view} WHERE run_id = ''").schema
        if view == "samples" and has_text_ids:
            index = columns.get_field_index("sample")
            columns = columns.set(index, pa.field("sample", pa.string()))
        schema = from_arrow_schema(columns)
        read = partial(_read_view, opened, view, to_arrow_schema(schema, timezone="UTC"))
        tasks = by_batch if view in _OVERVIEWS else by_run
        tasks.mapInArrow(read, schema).createOrReplaceTempView(view)


def _partitioned(ids: DataFrame, n_tasks: int) -> DataFrame:
    return ids.repartition(min(max(n_tasks, _MIN_TASKS), _MAX_TASKS), "run_id")


def _list_run_ids(store: provtrack.Store, _: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    yield pa.record_batch({"run_id": pa.array([view.id for view in store.runs()], pa.string())})


def _with_text_ids(
    store: provtrack.Store, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Yield the batches in which some run has a sample id that is a string."""
    for batch in batches:
        columns = store.sql(f"SELECT sample FROM samples WHERE {_run_filter(batch)} LIMIT 0").schema
        if columns.field("sample").type == pa.string():
            yield batch


def _read_view(
    store: provtrack.Store, view: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        tables: Iterable[pa.Table]
        if view in _OVERVIEWS:
            tables = [store.sql(f"SELECT * FROM {view} WHERE {_run_filter(batch)}")]
        else:
            run_ids = batch["run_id"].to_pylist()
            tables = (_read_points(store, view, schema, run_id) for run_id in run_ids)
        for rows in tables:
            yield from rows.select(schema.names).cast(schema).to_batches(_BATCH_ROWS)


def _read_points(store: provtrack.Store, view: str, schema: pa.Schema, run_id: str) -> pa.Table:
    rows: pa.Table = getattr(store.run(run_id), view)()
    if view == "samples" and rows["sample"].type == pa.string() != schema.field("sample").type:
        raise provtrack.ProvtrackError(
            f"Run {run_id} has logged sample ids that are strings since the views were "
            "registered with integers. Call register again."
        )
    return rows.add_column(0, "run_id", pa.repeat(run_id, rows.num_rows))


def _run_filter(batch: pa.RecordBatch) -> str:
    """Return SQL that selects the batch's runs. No character of a run's id needs escaping."""
    return "run_id IN ('{}')".format("', '".join(batch["run_id"].to_pylist()))
