"""Spark: the views of `Store.sql` as temporary views, with the same columns and rows.

They have the current history, implicit steps, and live and killed runs. Each query lists the runs
again.

- **Executors do the reading**, so each needs provtrack, and the store at the same path or URL.
  Warnings of damage go to Spark's logs.
- **A large run is shared among tasks**, as `Store.split` cuts it. The driver's machine reads its
  events, footers and journals for that.
- **Filters are pushed down**: `=` and `IN` on `run_id` and `name`, and those and `<`, `<=`, `>`,
  `>=` and `BETWEEN` on `step`, joined by `AND`. `register` turns on
  `spark.sql.python.filterPushdown.enabled`. Before Spark 4.1, and through Spark Connect, it warns
  that a query will read all of its view.
- `samples.sample` is text if any id in the store is a string, which `register` finds out with one
  job. If the first string comes later, a query fails and says to register again.

It is tested with PySpark 4.3, on two executor processes of one machine.
"""

import os
import pickle
import warnings
from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType

import provtrack
from provtrack.integrations._spark_views import Scope, View, run_filter

__all__ = ["register"]

_RUNS_PER_TASK = 100
_MIN_TASKS, _MAX_TASKS = 2, 2000


def register(
    session: SparkSession,
    store: provtrack.Store | str | os.PathLike[str] | None = None,
    *,
    rows_per_task: int = 2_000_000,
) -> None:
    """Make each view of `store.sql` a temporary view of the session, replacing any of its name.

    Args:
        session: The Spark session.
        store: A `Store`, a directory or an `s3://` URL. The default is that of `open_store`.
        rows_per_task: A run that has more rows than this to read is split. A Python worker holds
            that many at a time.
    """
    opened = store if isinstance(store, provtrack.Store) else provtrack.open_store(store)
    opened.split("metrics", run_ids=[], max_rows=rows_per_task)  # a bad value fails here and now
    has_text_ids = _has_text_ids(session, opened)
    frames = {}
    failure: Exception | None = None
    for name in opened.sql("SHOW TABLES")["name"].to_pylist():
        columns = opened.sql(f"SELECT * FROM {name} WHERE run_id = ''").schema
        if name == "samples" and has_text_ids:
            index = columns.get_field_index("sample")
            columns = columns.set(index, pa.field("sample", pa.string()))
        schema = from_arrow_schema(columns)
        view = View(opened, name, to_arrow_schema(schema, timezone="UTC"), rows_per_task)
        try:
            from provtrack.integrations._spark_source import pushdown_frame

            frames[name] = pushdown_frame(session, view, schema)
        except Exception as error:  # Each release of Spark that lacks a part fails in its own way.
            failure = error
            frames[name] = _plain_frame(session, view, schema)
    if failure is not None:
        warnings.warn(
            f"Filters cannot be pushed down in this Spark session ({failure!r:.200}), so a query "
            "reads all of its view. That takes Spark 4.1 or later, without Spark Connect.",
            provtrack.ProvtrackWarning,
            stacklevel=2,
        )
    for name, frame in frames.items():
        frame.createOrReplaceTempView(name)


def _plain_frame(session: SparkSession, view: View, schema: StructType) -> DataFrame:
    """Have one task split the view, and share the parts among as many tasks as it needs today."""
    n_tasks = min(max(len(view.tasks(Scope())), _MIN_TASKS), _MAX_TASKS)
    parts = session.range(1, numPartitions=1).mapInArrow(partial(_split, view), "reads binary")
    return parts.repartition(n_tasks).mapInArrow(partial(_read, view), schema)


def _split(view: View, _: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    tasks = [pickle.dumps(reads) for reads in view.tasks(Scope())]
    yield pa.record_batch({"reads": pa.array(tasks, pa.binary())})


def _read(view: View, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        for reads in batch["reads"].to_pylist():
            yield from view.read(pickle.loads(reads))


def _has_text_ids(session: SparkSession, store: provtrack.Store) -> bool:
    run_ids = [view.id for view in store.runs()]
    n_tasks = min(max(len(run_ids) // _RUNS_PER_TASK, _MIN_TASKS), _MAX_TASKS)
    tasks = session.range(n_tasks, numPartitions=n_tasks)
    find = partial(_with_text_ids, store, run_ids, n_tasks)
    return not tasks.mapInArrow(find, tasks.schema).isEmpty()


def _with_text_ids(
    store: provtrack.Store, run_ids: list[str], n_tasks: int, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Yield the batches of task numbers among whose runs is a sample id that is a string."""
    for batch in batches:
        own = [run_id for task in batch["id"].to_pylist() for run_id in run_ids[task::n_tasks]]
        columns = store.sql(f"SELECT sample FROM samples WHERE {run_filter(own)} LIMIT 0").schema
        if columns.field("sample").type == pa.string():
            yield batch
