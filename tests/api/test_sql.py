import socket
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

import provtrack
from provtrack._analysis.query import sql_views
from tests.support import column, rows, run_script

KILLED = """
    import os, sys, provtrack
    run = provtrack.start_run(run_id="killed", flush_interval=0, store=sys.argv[1])
    for step in range(4):
        run.log({"loss": step + 10}, step=step)
        run.log({"stepless": step})
        run.log_samples([step, 7], {"loss": [1.0, 2.0]}, step=step)
    os._exit(0)
"""


def log_everything(run, first):
    run.define_metric("loss", best="min")
    for step in range(first, first + 2):
        run.log({"loss": step, "note": f"n{step}", "weights": [1.0, step]}, step=step)
        run.log({"stepless": step})
        run.log_image("digit", np.zeros((2, 2), np.uint8), step=step)
        run.log_samples([step, 7], {"loss": [3.0, 4.0]}, step=step)
        with run.phase("forward", step=step):
            pass
    run.log_artifact(__file__, name="source", step=first)


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A run that was killed, one that was killed and resumed, and one that finished."""
    path = tmp_path_factory.mktemp("filled") / "store"
    for run_id in ("killed", "resumed"):
        run_script(KILLED.replace("killed", run_id), path, name=path.parent / "train.py")
    with provtrack.start_run(run_id="resumed", store=path) as run:
        log_everything(run, 2)
    params = {"lr": 0.5, "tokens": 2**53 + 1, "size": "auto", "amp": True}
    with provtrack.start_run(run_id="plain", store=path, params=params, group="g") as run:
        log_everything(run, 0)
    return provtrack.open_store(path)


@pytest.mark.parametrize("name", sql_views.VIEWS[3:-1])
def test_a_view_has_the_rows_of_each_runs_method(filled, name):
    expected = [
        {"run_id": view.id, **row}
        for view in filled.runs()
        for row in getattr(view, name)().to_pylist()
    ]
    assert expected
    assert sorted(filled.sql(f"from {name}").to_pylist(), key=repr) == sorted(expected, key=repr)


def test_runs_params_and_summaries_are_typed(filled):
    runs = filled.sql("from runs order by run_id")
    assert rows(runs, "run_id", "status", "attempts", "group") == [
        ("killed", "crashed", 1, None),
        ("plain", "finished", 1, "g"),
        ("resumed", "finished", 2, None),
    ]
    assert column(runs, "started")[0] < datetime.now(UTC)
    assert rows(filled.sql("from params order by name"), "value", "int_value", "type") == [
        ("true", None, "bool"),
        ("0.5", None, "float"),
        ("auto", None, "str"),
        (str(2**53 + 1), 2**53 + 1, "int"),
    ]
    summaries = filled.sql("select * exclude run_id from summaries where name = 'loss'")
    expected = [dict(filled.run(ref).summary("loss")) for ref in ("killed", "plain", "resumed")]
    assert summaries.to_pylist() == expected


def test_a_live_run_is_seen_and_string_ids_make_samples_text():
    run = provtrack.start_run()
    run.log_samples([1])
    run.flush()
    store = provtrack.open_store()
    assert column(store.sql("from samples"), "sample") == [1]
    run.log_samples(["cat.png"])
    run.flush()
    assert column(store.sql("from samples order by step"), "sample") == ["1", "cat.png"]


@pytest.mark.parametrize(
    "query",
    [
        "from {m} a join {m} b using (run_id, step) where a.name = 'loss' and b.name = 'stepless'",
        "from {m} a, {m} b where a.run_id = 'plain' and a.name in ('loss')",
        "from {m} where name = 'loss' or step = 0",
        "from {m} where name not in ('loss')",
        "from {m} where name = 'LOSS' collate nocase",
        "from {m} as m(name, run_id) where name = 'plain'",
        "from {m} where name = 'loss' and step < (select max(step) from {m})",
        "from {m} a asof join {m} b on a.step >= b.step where b.name = 'none'",
        "from {m} where step between 0 and 9 and name = 'loss' or step = 0",
        "from {m} where step between 0 and (name = 'loss')::int",
        "from {m} where case when step = 0 then true else step > 0 and name = 'loss' and true end",
        "from {m} where step >= 0 /* /* */ and name = 'loss' */ -- and name = 'loss'",
        "from {m} where name = 'lo' || 'ss' and run_id in ('plain', lower('KILLED'))",
        "from {m} where name = 'loss' and step is distinct from 9 or true",
        "from {m} a left join {m} b on a.step = b.step + 9 where b.name = 'loss'",
        "from {m} a, query_table('{m}') b where a.name = 'loss'",
        "from (from {m} where name = 'loss' union all from {m} where name = 'stepless')",
        "from (pivot {m} on name using max(value) group by run_id, step)",
    ],
)
def test_skipping_work_never_changes_an_answer(filled, query):
    def count(source):
        whole = "with whole as materialized (from metrics) " * (source == "whole")
        return filled.sql(f"{whole} select count(*) {query.format(m=source)}")[0].to_pylist()

    assert count("metrics") == count("whole")


def test_only_the_views_runs_and_names_in_a_query_are_read(filled, monkeypatch):
    reads, read_rows = [], sql_views.read_rows

    def noting(record, table, names):
        reads.append((record.paths.id, table, names))
        return read_rows(record, table, names)

    monkeypatch.setattr(sql_views, "read_rows", noting)
    monkeypatch.delattr(sql_views, "sample_batches")
    assert filled.sql("from metrics where run_id = 'plain' and name = 'loss'").num_rows == 2
    assert reads == [("plain", "metrics", ["loss"])]
    joined = """
        WITH best AS (
            SELECT max(m.value) FROM metrics AS m INNER JOIN params p USING (run_id)
            WHERE m.name IN ('loss', 'it''s') AND p.name = 'lr' AND run_id = 'plain' GROUP BY step
        ) FROM best"""
    assert filled.sql(joined).num_rows == 2
    assert reads[1:] == [("plain", "metrics", ["it's", "loss"])]


def test_nan_is_the_greatest_number():
    with provtrack.start_run() as run:
        run.log({"diverged": np.nan, "small": 0.5})
    assert column(provtrack.open_store().sql("from metrics where value > 1"), "name") == [
        "diverged"
    ]


def test_damage_is_skipped_with_a_warning():
    for run_id in ("broken", "whole"):
        with provtrack.start_run(run_id=run_id) as run:
            run.log({"loss": 1})
    store = provtrack.open_store()
    next(store.path.glob("runs/broken/metrics/*.parquet")).write_bytes(b"junk")
    with pytest.warns(provtrack.ProvtrackWarning, match="Run broken"):
        assert column(store.sql("from metrics"), "run_id") == ["whole"]


@pytest.mark.parametrize(
    "query",
    [
        "copy (select 1) to 'out.csv'",
        "copy (pivot metrics on name using max(value)) to 'out.csv'",
        "attach 'out.db'",
        "from read_text('mine.csv')",
        "from 'mine.csv'",
        "from glob('*')",
        "set enable_external_access = true",
        "create table t as select 1",
        "select 1; select 2",
        "from query",
        "pragma version",
        "begin",
        "create table t as pivot metrics on name",
        "with t as (select 1) insert into runs pivot metrics on name",
        "from read_csv('mine.csv')",
        "from sniff_csv('mine.csv')",
        "export database 'out'",
        "",
    ],
)
def test_a_query_reads_and_writes_no_file(filled, query):
    Path("mine.csv").write_text("a\n1\n")
    with pytest.raises(ValueError, match="query"):
        filled.sql(query)
    assert [path.name for path in Path().iterdir()] == ["mine.csv"]


def test_a_query_opens_no_connection(filled):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        for query in (f"from '{url}/a.csv'", f"from read_text('{url}')", f"install x from '{url}'"):
            with pytest.raises(ValueError, match="query"):
                filled.sql(query)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    ("query", "parts"),
    [
        ("select 'é', valeu from metrics", ["line 1, column 13", "valeu", "int_value, rank"]),
        ("select m.valeu from metrics m", ["column 8", "int_value, rank"]),
        ("select *\nfrom metrcs", ["line 2, column 6", "are: metrics"]),
        ("select 1 frm runs r", ["line 1", "syntax error"]),
        ("select group from runs", ["double quotes"]),
        ("select name::int from metrics", ["Could not convert"]),
    ],
)
def test_a_mistyped_query_is_told_where_and_what_exists(filled, query, parts):
    with pytest.raises(ValueError, match="Error in the query") as caught:
        filled.sql(query)
    message = str(caught.value)
    assert [part for part in parts if part not in message] == [], message
    assert "\n" not in message
    assert "exception_type" not in message


@pytest.mark.slow
def test_listing_runs_does_not_import_duckdb(filled):
    source = """
        import sys, provtrack
        print(len(provtrack.open_store(sys.argv[1]).runs()), "duckdb" in sys.modules)
    """
    assert run_script(source, filled.path).stdout.split() == ["3", "False"]
