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
        ("case when params.size = 'auto' then 1 else params.size * 2 end < 19", "auto nine"),
        ("coalesce(params.size * 2, 0) = 0", "auto odd"),
        (" + ".join(["params.size"] * 12) + " > 110 or params.size = 'auto'", "auto ten"),
        ("ranks > 2 - 2 and ranks=1and attempts=1 /* or 1 */;", "*"),
        ("started > now() - interval 1 day and extract(year from started) > 2000", "*"),
        ("[size for size in tags if size like 't%'] = ['ten']", "ten"),
        ("name = 'TEN' collate nocase and NAME.upper() = 'TEN'", "ten"),
        # Bare names.
        ("lr < 1 and loss > 0.25", "nine"),
        ("LR = 2 or optim.lr > 1", "nine"),
        ("validation/accuracy > 0.7", "ten"),
        ("validation/accuracy between 0.4 and 0.6 and size in (9, 'auto')", "nine"),
        ("size * 2 > 18 or size like 'a%'", "auto ten"),
        ("accuracy/loss = 1 and accuracy > lr", "nine"),
        ("isnan(loss) or amp", "auto odd"),
        ("not amp", "ten"),
        ("not lr < 1", "ten"),
        ("tokens > 1_000 and duration >= 0", "nine odd ten"),
        # Words, and values without quotes.
        ("TE", "ten"),
        ("finished size>9 size<11", "ten"),
        ('"nine" or (size=auto status=finished)', "auto nine"),
        ("status=failed or crashed", ""),
        ("size=none", "odd"),
        ("size!=None amp=False", "ten"),
        ("tags=odd layers=deep", ""),
        ("tags=odd", "odd"),
        ("name>o", "odd ten"),
        ('name="nine" started>2020-01-01', "nine"),
        ("size='auto' tokens<1", "auto"),
        ("size=unheard-of", ""),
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
        ("lr < 1 and sise > 1", ["column 12", "`sise`", "are: size"]),
        ("abs(sise) > 1", ["column 5", "`sise`", "are: size"]),
        ("nine lr < los", ["column 11", "`los`", "validation/loss"]),
        ("lr < 1 adn size > 1", ["column 8", "'adn'", "Closest: 'and'"]),
        ("nien", ["'nien'", "Closest: 'nine'"]),
        ("status=faild", ["Closest: 'failed'"]),
        ("size=atuo", ["Closest: 'auto'", "single quotes"]),
        ("size = lr", ["write `params.lr`"]),
        ("name like nine", ["single quotes"]),
        ("lr <", ["syntax error"]),
        ("lr < 1 and", ["syntax error"]),
        ("(lr < 1", ["syntax error"]),
    ],
)
def test_a_mistyped_filter_is_told_where_and_what_exists(varied, where, parts):
    with pytest.raises(ValueError, match="Error in the filter") as caught:
        varied.runs(where)
    assert [part for part in parts if part not in str(caught.value)] == []


@pytest.mark.slow
def test_an_ambiguous_name_is_an_error_that_lists_the_candidates():
    with provtrack.start_run(params={"score": "high"}, system_interval=None) as run:
        run.log({"loss": 1}, context="train")
        run.log({"loss": 2}, context="validation")
        run.log({"score": 3})
    store = provtrack.open_store()
    losses = 'ambiguous. Use one of metrics."train/loss", metrics."validation/loss"'
    for where in ("loss > 0", "abs(loss) > 0", "loss is null"):
        with pytest.raises(ValueError, match=losses):
            store.runs(where)
    for options in ({"sort": "loss"}, {"group_by": "loss"}):
        with pytest.raises(ValueError, match=losses):
            store.runs_table(**options)
    for where in ("score > 0", "score = 'high' and ranks = 1"):
        with pytest.raises(ValueError, match=r"params.score, metrics.score"):
            store.runs(where)
    assert len(store.runs("score=high")) == 1
    assert store.runs_table("score").column_names == ["id", "params.score"]


@pytest.mark.parametrize(
    ("name", "where"),
    [
        ("cats-and-dogs", "cats-and-dogs"),
        ("made in china", "made in china mode=or"),
        ("notebook", "not"),
        ("bob's (old)", 'bob\'s "(old)"'),
        ("run-1", "name=run-1 mode = or args=--fast"),
        ("run9", "name<run10 act=ReLU() decay<0.01 date>2024-01-09 group=x"),
    ],
)
def test_text_that_looks_like_sql_is_still_a_term(name, where):
    params = {"mode": "or", "args": "--fast", "act": "ReLU()", "decay": "1e-3", "group": "x"}
    record(name, params | {"date": "2024-01-31"})
    record("z")
    assert [view.name for view in provtrack.open_store().runs(where)] == [name]


def test_columns_take_the_names_that_a_filter_does(varied):
    table = varied.runs_table("accuracy", "duration", sort="loss desc")
    assert table.column_names == ["id", "metrics.validation/accuracy", "duration_s"]
    assert column(table, "metrics.validation/accuracy")[:2] == [0.75, 0.5]


def test_a_name_that_only_another_experiment_has_is_null(varied):
    assert varied.runs("params.LR > 0", experiment="d") == []
    assert varied.runs("params.LR > 0", experiment="none") == []


def test_an_empty_store_matches_nothing(store):
    store.mkdir()
    empty = provtrack.open_store()
    assert empty.runs("params.lr < 1 and metrics.loss < 1") == []
    assert empty.runs("digits lr<1 or abs(loss) in (1, 2)") == []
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
    assert [view.name for view in store.runs("train/grad/norm in (5)")] == ["live"]
    monkeypatch.delattr("provtrack._storage.series.summaries.summarise")
    for where in ("params.lr = 1", "lr=1", "len(tags) = 0 and abs(params.lr) * 2 > 1"):
        assert [view.name for view in store.runs(where)] == ["live"]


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


def test_sql_that_passes_over_a_number_in_text_says_so_and_its_remedy_works():
    record("text", {"lr": "0.001"})
    record("number", {"lr": 0.002})
    store = provtrack.open_store()
    with pytest.warns(provtrack.ProvtrackWarning, match=r"text in 1 of .*TRY_CAST\(params.lr AS"):
        assert [view.name for view in store.runs("lr between 1e-4 and 1e-2")] == ["number"]
    assert len(store.runs("TRY_CAST(params.lr AS DOUBLE) between 1e-4 and 1e-2")) == 2


@pytest.mark.parametrize("joint", [",", " &&"])
def test_conditions_joined_as_in_another_language_are_pointed_to_and(varied, joint):
    with pytest.raises(provtrack.BadValueError, match="joined by `and`"):
        varied.runs(f"lr < 0.01{joint} loss > 0.5")
