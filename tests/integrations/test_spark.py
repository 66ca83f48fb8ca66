import os
import shutil
import sys
from collections import Counter

import pyarrow.compute as pc
import pytest

import provtrack
from provtrack._analysis.query.sql_views import VIEWS
from provtrack._api.run_facts import RunFacts
from tests.api.test_split import as_counts, record_history
from tests.storage.s3.runs import live_run, record_all_kinds
from tests.support import wait_until

pyspark = pytest.importorskip("pyspark.sql")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("java"), reason="needs Java"),
    pytest.mark.filterwarnings("error:Filters cannot be pushed"),
]


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_LOCAL_HOSTNAME", "127.0.0.1")
        patch.setenv("SPARK_LOCAL_DIRS", str(folder))
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.chdir(folder)
        settings = {
            "spark.master": "local-cluster[2,1,1024]",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.sql.shuffle.partitions": "2",
            "spark.driver.extraJavaOptions": f"-XX:TieredStopAtLevel=1 -Djava.io.tmpdir={folder}",
            "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        }
        started = pyspark.SparkSession.builder.config(map=settings).getOrCreate()
    yield started
    started.stop()


def register(*arguments, **options):
    from provtrack.integrations import spark

    spark.register(*arguments, **options)


def assert_same(session, store, query):
    theirs, ours = session.sql(query).toArrow(), store.sql(query)
    assert theirs.column_names == ours.column_names
    assert [str(kind).replace("element", "l") for kind in theirs.schema.types] == [
        str(kind) for kind in ours.schema.types
    ]
    # By their text, in which NaN equals NaN.
    found, expected = (Counter(map(repr, t.cast(ours.schema).to_pylist())) for t in (theirs, ours))
    assert found == expected, query
    return ours.num_rows


def test_every_view_has_the_rows_that_sql_gives_and_executors_read_them(session, monkeypatch):
    record_all_kinds()
    with provtrack.start_run(system_interval=None) as run:
        run.log_dataset("https://example.org/data.csv")  # for a gap
    store = provtrack.open_store()
    with live_run() as process:
        process.log(100)
        with monkeypatch.context() as patch:
            patch.delattr(RunFacts, "_record")  # so the driver can read no point
            register(session, store)
            tasks = "SELECT DISTINCT run_id, spark_partition_id() FROM metrics"
            task_of = dict(session.sql(tasks).collect())
        assert task_of.keys() == {"killed", "live", "train", "tune"}
        assert len(set(task_of.values())) > 1
        members = session.sparkContext._jsc.sc().getExecutorMemoryStatus
        wait_until(lambda: members().size() == 3)  # the driver, and two executors

        assert {table.name for table in session.catalog.listTables()} == set(VIEWS)
        process.log(5)
        assert_same(session, store, "SELECT run_id, status FROM runs")
        for view in VIEWS:
            # A live run's duration grows between two queries.
            only = "WHERE status != 'running'" if view == "runs" else ""
            assert assert_same(session, store, f"SELECT * FROM {view} {only}") > 0
        both = """SELECT a.run_id, a.step, b.value FROM metrics a JOIN metrics b
            ON a.run_id = b.run_id AND a.seq = b.seq WHERE a.name = 'loss' AND b.name = 'count'"""
        assert assert_same(session, store, both) > 0


def test_the_views_follow_the_store_and_the_type_of_its_sample_ids(session, store):
    def log(run_id, ids):
        with provtrack.start_run(run_id=run_id, system_interval=None) as run:
            run.log_samples(ids, step=0)

    os.mkdir(store)
    register(session, store)
    opened, query = provtrack.open_store(), "SELECT * FROM samples"
    assert assert_same(session, opened, query) == 0
    log("numbers", [1, 2])
    assert assert_same(session, opened, query) == 2
    log("words", ["007"])
    with pytest.raises(Exception, match="Call register again"):
        session.sql(query).collect()
    register(session, opened)
    assert assert_same(session, opened, query) == 3


def test_a_large_run_is_shared_and_a_narrow_query_opens_few_files(session, monkeypatch):
    view = record_history(monkeypatch, "inferred rewind", seed=0)
    provtrack.start_run(run_id="other", system_interval=None).log({"a": 1.0}, step=5)
    provtrack.end_run()
    store = provtrack.open_store()
    register(session, store, rows_per_task=700)
    files = list(store.path.glob("runs/*/metrics/*.parquet"))

    def run(where):
        """Return the rows, the number of tasks, and the number of files that executors read."""
        frame = session.sql(f"SELECT * FROM metrics WHERE run_id = 'run' {where}")
        tasks = frame._jdf.queryExecution().toRdd().getNumPartitions()
        for file in files:
            os.utime(file, (0, file.stat().st_mtime))
        rows = frame.toArrow().drop_columns("run_id")
        return rows, tasks, sum(file.stat().st_atime > 0 for file in files)

    rows, tasks, files_read = run("AND name IN ('a', 'b') AND step > 9 AND step <= 12")
    wanted = view.metrics("a", "b").filter(pc.field("step").isin([10, 11, 12]))
    assert as_counts(rows.cast(wanted.schema)) == as_counts(wanted)
    assert (wanted.num_rows > 0, tasks) == (True, 1)
    rows, all_tasks, all_files_read = run("")
    assert as_counts(rows.cast(wanted.schema)) == as_counts(view.metrics())
    assert all_tasks > 2
    if all_files_read:  # a filesystem may keep no access times
        assert 0 < files_read <= len(files) / 2 < all_files_read == len(files) - 1

    # Neither an earlier query's filters nor the other side's may narrow a scan.
    assert_same(session, store, "SELECT run_id, count(*) AS n FROM metrics GROUP BY run_id")
    both = """SELECT a.step, b.value FROM metrics a JOIN metrics b ON a.step + 20 = b.step
        WHERE a.name = 'a' AND a.step < 3 AND b.name = 'unstepped' AND b.step BETWEEN 21 AND 30"""
    assert assert_same(session, store, both) > 0


@pytest.mark.long
def test_a_spark_with_no_pushdown_warns_and_gives_the_same_rows(session, monkeypatch):
    record_history(monkeypatch, "resume", seed=1)
    monkeypatch.setitem(sys.modules, "provtrack.integrations._spark_source", None)
    store = provtrack.open_store()
    with pytest.warns(provtrack.ProvtrackWarning, match="reads all of its view"):
        register(session, store, rows_per_task=700)
    assert assert_same(session, store, "SELECT * FROM metrics WHERE step > 9") > 0
