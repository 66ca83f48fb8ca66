import math

import pyarrow.parquet
import pytest

import provtrack
from tests.support import column, rows, run_script


def record(name, params=None, accuracy=(), **options):
    with provtrack.start_run(name=name, params=params, system_interval=None, **options) as run:
        run.define_metric("accuracy", best="max")
        for value in accuracy:
            run.log({"accuracy": value, "loss": 1 - value}, context="validation")


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    path = tmp_path_factory.mktemp("varied")
    odd = {'a"b.c': 1, "it's": "x'; --", "é": 1, "layers": [1, 2], "amp": True}
    for name, params, accuracy in (
        ("nine", {"size": 9, "lr": 0.1, "LR": 2, "tokens": 2**53, "optim": {"lr": 1e-4}}, [0.5]),
        ("ten", {"size": 10, "lr": 2, "tokens": 2**53 + 1, "amp": False}, [0.75, 0.25]),
        ("auto", {"size": "auto", "tokens": 0.5, "layers": "deep"}, [math.nan]),
        ("odd", {**odd, "tokens": 2**64 + 1}, []),
    ):
        record(name, params, accuracy, store=path, group=name[0], tags=[name], experiment=name[-1])
    return provtrack.open_store(path)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("params.size > 9", "ten"),
        ("params.size between 1 and 9", "nine"),
        ("params.size = 'auto'", "auto"),
        ("params.size != 9", "auto ten"),
        ("params.size in (9, 'auto')", "auto nine"),
        ("params.size * 2 > 18 or params.size like 'a%'", "auto ten"),
        ("params.size is null", "odd"),
        ("params.size > params.lr", "nine ten"),
        ("params.lr = 'auto'", ""),
        ("params.tokens = 9007199254740993", "ten"),
        ("params.tokens = 18446744073709551617", "odd"),
        ("params.tokens < 1", "auto"),
        ("params.lr = 2", "ten"),
        ("params.LR = 2 and params.lr = 0.1", "nine"),
        ('params."optim.lr" < 1e-3 and params.optim.lr = 0.0001', "nine"),
        ("""params."é" = 1 and params."a""b.c" = 1 and params."it's" = 'x''; --\'""", "odd"),
        ("params.amp", "odd"),
        ("params.amp = false", "ten"),
        ("params.layers = [1, 2]", "odd"),
        ("name != 'params.size' and group = 't' -- a comment", "ten"),
        ("'odd' in tags and status = 'finished' and ranks = 1 and attempts = 1", "odd"),
        ("started > '2020-01-01' and started <= now() and duration_s >= 0 and id > ''", "*"),
        ('metrics."validation/accuracy" > 0.7', "ten"),
        ('metrics."validation/loss" = 0.75', "ten"),
        ('100 * metrics."validation/loss" > 60', "ten"),
        ('isnan(metrics."validation/loss")', "auto"),
    ],
)
def test_a_filter_chooses_runs_by_typed_values(varied, where, expected):
    expected = "auto nine odd ten" if expected == "*" else expected
    assert sorted(view.name for view in varied.runs(where)) == expected.split()


@pytest.mark.parametrize(
    ("where", "parts"),
    [
        ("group = 'é' and params.sise > 1", ["column 17", "'sise'", "are: size"]),
        ("metrics.accuracy > 1", ["column 1", "validation/accuracy"]),
        ("params.size > 1 and\n stats = 'x'", ["line 2, column 2", "status"]),
        ("params.size > > 1", ["line 1", "syntax error"]),
        ("true; select 1", ["one expression"]),
        ("true union select 1", ["one expression"]),
        ("true order by 1", ["one expression"]),
        ("exists (from read_text('x'))", ["disabled"]),
    ],
)
def test_a_mistyped_filter_is_told_where_and_what_exists(varied, where, parts):
    with pytest.raises(ValueError, match="Error in the filter") as caught:
        varied.runs(where)
    assert [part for part in parts if part not in str(caught.value)] == []


def test_a_name_that_only_another_experiment_has_is_null(varied):
    assert varied.runs("params.LR > 0", experiment="d") == []
    assert varied.runs("params.LR > 0", experiment="none") == []


def test_an_empty_store_matches_nothing(store):
    store.mkdir()
    empty = provtrack.open_store()
    assert empty.runs("params.lr < 1 and metrics.loss < 1") == []
    assert empty.metrics(reduce="mean").column_names[::10] == ["run_id", "n_ranks"]
    assert empty.runs_table("lr", sort="lr").num_rows == 0


def test_filtering_finished_runs_opens_no_parquet(varied, monkeypatch):
    monkeypatch.delattr(pyarrow.parquet, "ParquetFile")
    monkeypatch.delattr("provtrack._storage.series.summaries.summarise")
    assert len(varied.runs('metrics."validation/accuracy" > 0')) == 2


def test_live_and_killed_runs_are_filtered_by_their_metrics(monkeypatch):
    source = """
        import os, provtrack
        run = provtrack.start_run(name="killed", flush_interval=0)
        run.log({"grad/norm": 3})
        os._exit(0)
    """
    run_script(source)
    live = provtrack.start_run(name="live", params={"lr": 1})
    live.log({"grad/norm": 5}, context="train")
    live.flush()
    store = provtrack.open_store()
    assert [view.name for view in store.runs('metrics."grad/norm" = 3')] == ["killed"]
    assert [view.name for view in store.runs('metrics."train/grad/norm" = 5')] == ["live"]
    monkeypatch.delattr("provtrack._storage.series.summaries.summarise")
    assert [view.name for view in store.runs("params.lr = 1")] == ["live"]


def test_sorting_is_by_type_and_puts_nan_and_missing_last(varied):
    def order(*sort):
        return column(varied.runs_table("name", sort=sort), "name")

    assert order("size") == ["nine", "ten", "auto", "odd"]
    assert order("params.size desc") == ["ten", "nine", "auto", "odd"]
    assert order("status", '-metrics."validation/accuracy"') == ["ten", "nine", "auto", "odd"]


def test_the_table_keeps_types_and_falls_back_to_text(varied):
    table = varied.runs_table(sort="size")
    assert column(table, "params.size") == ["9", "10", "auto", None]
    assert column(table, "params.LR") == [2, None, None, None]
    assert column(table, "params.tokens")[1] == str(2**53 + 1)
    assert column(table, "metrics.validation/accuracy")[:2] == [0.5, 0.75]


def test_groups_have_a_count_a_mean_and_a_spread():
    for lr, values in ((0.1, [0.25]), (0.1, [0.75]), (0.1, []), (0.2, [0.875])):
        record("seed", {"lr": lr, "note": "x"}, values)
    store = provtrack.open_store()
    table = store.runs_table("validation/accuracy", group_by="lr", sort="validation/accuracy desc")
    assert rows(table, *table.column_names) == [
        (0.2, 1, 0.875, None, 0.875, 0.875, 1),
        (0.1, 3, 0.5, pytest.approx(0.125**0.5), 0.25, 0.75, 2),
    ]
    with pytest.raises(ValueError, match="not a number"):
        store.runs_table("note", group_by="lr")


def test_metrics_of_many_runs_are_those_of_each_with_its_id(varied):
    table = varied.metrics("loss", where="params.size >= 9", reduce="mean")
    assert table.to_pylist() == [
        {"run_id": view.id, **row}
        for view in (varied.run("ten"), varied.run("nine"))
        for row in view.metrics("loss", reduce="mean").to_pylist()
    ]


def test_a_metric_is_warned_of_only_if_no_run_has_it(varied, recwarn):
    assert varied.metrics("loss").num_rows == 4
    assert not recwarn.list
    with pytest.warns(provtrack.ProvtrackWarning, match="'los'.*loss"):
        assert varied.metrics("los").num_rows == 0
