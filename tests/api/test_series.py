import json
import math
import warnings

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import provtrack
from provtrack._recorder import writer
from provtrack._recorder.disk import flusher
from tests.support import column, latest, rows


def record_ranks(points_by_rank, run_id="r"):
    for rank, points in enumerate(points_by_rank):
        with provtrack.start_run(
            run_id=run_id, rank=rank, world_size=len(points_by_rank), system_interval=None
        ) as run:
            run.define_metric("x", best="max")
            for step, value in points:
                run.log({"x": value}, step)
    return provtrack.open_store().run(run_id)


def test_reducing_combines_each_ranks_kth_point_at_a_step():
    view = record_ranks([[(0, 1), (0, 10), (1, 2**53)], [(0, 3), (0, 30), (1, 1), (2, 5.5)]])
    assert rows(view.metrics(reduce="mean"), "step", "value", "n_ranks")[:2] == [
        (0, 2, 2),
        (0, 20, 2),
    ]
    assert column(view.metrics(reduce="sum"), "int_value") == [4, 40, 2**53 + 1, None]
    assert column(view.metrics(reduce="min")) == [1, 10, 1, 5.5]
    assert rows(view.metrics(reduce="max"), "value", "n_ranks")[2:] == [(2**53, 2), (5.5, 1)]
    assert column(view.metrics(rank=1)) == [3, 30, 1, 5.5]
    with pytest.warns(match=r"no metric 'absent'. Try one of \['x'\]"):
        assert view.metrics("absent", reduce="mean").column_names[-1] == "n_ranks"
    with pytest.raises(ValueError, match=r"'median'.*'mean'"):
        view.metrics(reduce="median")


def test_a_summary_averages_ranks_and_nan_never_wins():
    view = record_ranks([[(0, 0), (1, 9), (2, 4), (3, 1)], [(0, 2), (1, math.nan), (2, 6), (3, 3)]])
    summary = view.summary("x")
    assert (summary.count, summary.last, summary.min, summary.max) == (4, 2, 1, 5)
    assert (summary.best, summary.best_step) == (5, 2)


def test_a_summary_needs_a_context_only_when_there_are_several():
    with provtrack.start_run() as run:
        run.log({"loss": 1, "lr": 3, "rates": [0.1]}, context="train")
        run.log({"loss": 2}, context="test")
    view = latest()
    assert (view.summary("lr").last, view.summary("lr").best) == (3, None)
    assert view.summary("loss", context="test").last == 2
    with pytest.raises(LookupError, match=r"\['train', 'test'\]"):
        view.summary("loss")
    with pytest.raises(LookupError, match=r"'los'.*\['loss'\]"):
        view.summary("los")
    with pytest.raises(LookupError, match=r"'rates'.*arrays\(\)"):
        view.summary("rates")


POINT = st.tuples(st.none() | st.integers(0, 5), st.sampled_from([math.nan, -1.5, 0, 2, math.inf]))


@pytest.mark.slow
@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.lists(POINT, min_size=1, max_size=4), min_size=1, max_size=4))
def test_summaries_merged_from_footers_match_the_points(monkeypatch, segments):
    monkeypatch.setattr(flusher, "SEGMENT_BYTES", 1)
    with provtrack.start_run(system_interval=None) as run:
        run.define_metric("x", best="min")
        for segment in segments:
            for step, value in segment:
                run.log({"x": value}, step)
            run.flush()
    view = provtrack.open_store().run(run.id)
    logged = [point for segment in segments for point in segment]
    points = [(i if step is None else step, value) for i, (step, value) in enumerate(logged)]
    assert str(rows(view.metrics(), "step", "value")) == str([(s, float(v)) for s, v in points])
    assert len(list(run.path.glob("metrics/*"))) >= len(segments)
    numbers = [point for point in points if not math.isnan(point[1])]
    summary = view.summary("x")
    assert (summary.count, summary.last_step) == (len(points), points[-1][0])
    assert (summary.best_step, summary.best) == min(
        numbers, key=lambda p: p[1], default=(None, None)
    )
    if numbers:
        assert summary.max == max(value for _, value in numbers)


@pytest.mark.slow
def test_one_series_of_a_long_run_is_read_whole_across_segments():
    with provtrack.start_run() as run:
        for step in range(100_000):
            run.log({f"m{n}": math.sin(step * n) for n in range(10)}, step)
    assert len(list(run.path.glob("metrics/*.parquet"))) > 1
    assert column(latest().metrics("m7")) == [math.sin(step * 7) for step in range(100_000)]


def test_a_long_series_comes_back_whole_and_shares_its_constant_columns(monkeypatch):
    monkeypatch.setattr(flusher, "SEGMENT_BYTES", 1)
    for attempt, steps in ((1, range(45_000)), (2, range(44_000, 50_000))):
        with provtrack.start_run(
            run_id="r", resume="allow", system_interval=None, flush_interval=60
        ) as run:
            for step in steps:
                run.log({"x": step + attempt / 4, "y": step}, step, context="train")
                if step % 5000 == 4999:
                    run.flush()
    table = latest().metrics("x", context="train")
    attempts = [1] * 44_000 + [2] * 6000
    assert column(table, "attempt") == attempts
    assert column(table) == [step + attempt / 4 for step, attempt in enumerate(attempts)]
    assert set(rows(table, "name", "context", "rank", "int_value")) == {("x", "train", 0, None)}
    assert table.get_total_buffer_size() < 0.8 * table.combine_chunks().get_total_buffer_size()
    assert column(latest().metrics("y"), "int_value") == list(range(50_000))
    assert latest().metrics("x", context="test").num_rows == 0


@pytest.mark.parametrize("names", [30, 6000])
def test_the_end_leaves_very_many_series_for_readers_to_sum_up(names, monkeypatch):
    monkeypatch.setattr(writer, "_MAX_ROWS_AT_END", names * 300)
    with provtrack.start_run(system_interval=None) as run:
        run.log({f"m{n}": n for n in range(names)})
    assert json.loads((run.path / "run.json").read_bytes())["series"] is None
    assert [each["last"] for each in latest().describe()["series"]] == list(range(names))


@pytest.mark.parametrize(
    ("table", "name"), [("phases", "forward"), ("samples", "loss"), ("system", "memory_rss_bytes")]
)
def test_a_misspelt_name_is_warned_of_in_every_table_that_has_fixed_ones(table, name):
    with provtrack.start_run() as run, run.phase("forward"):
        run.log_samples([1]), run.log_samples([2], {"loss": [0.5]})
    read = getattr(provtrack.open_store().run(run.id), table)
    with pytest.warns(match=rf"has no .* '{name}x'. Try one of \['{name}'"):
        assert read(name + "x").num_rows == 0
    with warnings.catch_warnings(action="error"):
        assert (read(name).num_rows > 0, read(name, rank=1).num_rows) == (True, 0)
