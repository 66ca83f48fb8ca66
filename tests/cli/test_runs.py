import math
from datetime import datetime

import pyarrow.parquet
import pytest

import provtrack


@pytest.fixture
def sweep():
    ids = []
    for lr, accuracy in ((0.1, 0.75), (0.01, 0.875)):
        with provtrack.start_run("sweep", params={"lr": lr, "depth": 3}, tags=["a"]) as run:
            run.define_metric("accuracy", best="max")
            run.log({"accuracy": accuracy}, 0, context="validation")
            run.log({"accuracy": 0.5}, 1, context="validation")
        ids.insert(0, run.id)
    return ids


def test_json_lists_runs_newest_first(cli, sweep):
    rows = cli("runs", "--json").json
    assert [row["id"] for row in rows] == sweep
    expected = {
        "name": "sweep",
        "experiment": "sweep",
        "group": None,
        "status": "finished",
        "params": {"lr": 0.01, "depth": 3},
        "tags": ["a"],
        "attempts": 1,
        "ranks": 1,
    }
    assert {key: rows[0][key] for key in expected} == expected
    assert datetime.fromisoformat(rows[0]["started"]).tzinfo is not None


def test_json_params_are_strict_and_exact(cli):
    provtrack.start_run(params={"clip": math.inf, "tokens": 2**53 + 1, "$x": [math.nan]}).end()
    (row,) = cli("runs", "--json").json
    assert row["params"] == {"clip": "Infinity", "tokens": 2**53 + 1, "$x": ["NaN"]}


def test_the_table_has_the_params_that_differ_and_the_best_values(cli, sweep):
    _, header, newest, _ = cli("runs").rows
    assert header[-4:] == ["ranks", "attempts", "lr", "accuracy"]
    assert (newest[0], newest[-2:]) == (sweep[0], ["0.01", "0.875"])


def test_runs_can_be_narrowed(cli, sweep):
    provtrack.start_run("other").end()
    rows = cli("runs", "--experiment", "sweep", "--limit", "1", "--json").json
    assert [row["id"] for row in rows] == sweep[:1]
    assert cli("runs", "--experiment", "swep", "--json").json == []
    assert "'other', 'sweep'" in cli("runs", "--experiment", "swep").out


@pytest.mark.parametrize("columns", [80, 120])
def test_a_terminal_gets_what_fits_and_a_pipe_gets_names_whole(cli, terminal, columns):
    name = "long" * 60
    for n in range(2):
        with provtrack.start_run(name=name, params={f"option{i}": n for i in range(30)}) as run:
            run.log({"loss": 0.5})
    out = terminal(columns, "runs").out
    assert max(map(len, out.splitlines())) <= columns
    assert run.id in out
    assert cli("runs").rows[1][:2] == [run.id, name]


def test_listing_reads_no_points(cli, sweep, store, monkeypatch):
    for summary in store.glob("runs/*/run.json"):
        summary.unlink()
    live = provtrack.start_run("live")
    live.log({"loss": 1.0})
    live.flush()
    monkeypatch.delattr(pyarrow.parquet, "ParquetFile")
    monkeypatch.delattr("provtrack._storage.series.summaries.summarise")
    assert [row[2] for row in cli("runs").rows[1:]] == ["running", "finished", "finished"]


def test_an_empty_store_says_how_to_fill_it(cli, store):
    store.mkdir(exist_ok=True)
    assert "provtrack demo" in cli("runs").out


def test_runs_are_filtered_sorted_and_cut_to_columns(cli, sweep):
    assert [row["id"] for row in cli("runs", "--where", "params.lr > 0.05", "--json").json] == [
        sweep[1]
    ]
    chosen = ("runs", "--columns", "lr,validation/accuracy", "--sort", "lr desc")
    assert cli(*chosen, "--limit", "1", "--json").json == [
        {"id": sweep[1], "params.lr": 0.1, "metrics.validation/accuracy": 0.75}
    ]
    assert cli(*chosen).rows[2:] == [[sweep[1], "0.1", "0.75"], [sweep[0], "0.01", "0.875"]]
    assert "depth" in cli("runs", "--sort", "depth").out
    assert "passes the filter" in cli("runs", "--where", "params.lr > 1").out
    assert "depth" in cli("runs", "--sort", "dept").refusal
    assert "column 1" in cli("runs", "--where", "params.dept = 1").refusal


def test_groups_show_the_mean_and_spread(cli, sweep):
    assert cli("runs", "--group-by", "depth").rows[-1] == ["3", "2", "0.8125", "±", "0.088"]
    (group,) = cli("runs", "--group-by", "depth", "--json").json
    assert (group["count"], group["metrics.validation/accuracy.mean"]) == (2, 0.8125)


def test_a_narrow_terminal_keeps_the_accuracy_and_says_what_it_left_out(cli, terminal):
    for n in range(2):
        with provtrack.start_run("digits-on-two-ranks", params={"learning_rate": n}) as run:
            run.define_metric("loss", best="min")
            run.define_metric("accuracy", best="max")
            run.log({"loss": 0.5}, context="train")
            run.log({"loss": 0.25, "accuracy": 0.96875}, context="validation")
    out = terminal(80, "runs").out
    assert "0.96875" in out
    assert "columns left out" in out
    assert max(map(len, out.splitlines())) <= 80
    assert "left out" not in cli("runs").out
