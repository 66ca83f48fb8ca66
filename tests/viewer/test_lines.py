"""Thinning, the means over ranks and over runs, and spikes."""

import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import provtrack
from provtrack._analysis.curves.lines import Line, thin
from provtrack._analysis.curves.means import mean_of_lines
from provtrack._api import series
from provtrack._viewer.endpoints import call_endpoint
from provtrack._viewer.source import StoreSource
from tests.viewer import stores

VALUES = st.floats(-1e6, 1e6) | st.sampled_from([math.nan, math.inf, -math.inf])


@pytest.mark.slow
@settings(deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(0, 300), VALUES), min_size=20, max_size=200),
    st.integers(0, 150),
    st.integers(150, 300),
)
def test_thinning_keeps_a_ranges_extremes_ends_and_non_finite_values(points, start, end):
    x, y = map(np.array, zip(*sorted(points, key=lambda point: point[0]), strict=True))
    thinned = thin(Line(x, y), (start, end), buckets=3)
    assert len(thinned.x) <= 3 * 5 + 4

    def essentials(x, y):
        inside = (start <= x) & (x <= end)
        finite = sorted(y[inside & np.isfinite(y)])
        odd = set(map(str, y[inside & ~np.isfinite(y)]))
        return [*x[inside][:1], *x[inside][-1:]], finite[:1], finite[-1:], odd

    assert essentials(thinned.x, thinned.y) == essentials(x, y)


def test_a_spike_on_one_rank_stays_in_the_band():
    high = np.ones(1_000_000)
    high[654_321] = 50
    flat = np.ones_like(high)
    assert thin(Line(np.arange(len(high)), flat, flat, high)).high.max() == 50


@pytest.mark.parametrize("most_at_once", [0, 10**6])
@pytest.mark.parametrize(
    "steps_of_ranks",
    [[[0, 1, 1, 2, 5], [1, 0, 1, 1, 3], [0, 1]], [[0, 1], [0, 1, 1, 3, 2], [0, 1, 1]]],
)
def test_the_mean_of_uneven_ranks_is_that_of_the_read_api(
    store, monkeypatch, most_at_once, steps_of_ranks
):
    monkeypatch.setattr(series, "_MAX_POINTS_AT_ONCE", most_at_once)
    for rank, steps in enumerate(steps_of_ranks):
        with stores.start(store, "uneven", rank=rank, world_size=3) as run:
            for place, step in enumerate(steps):
                run.log({"loss": 10 * rank + place}, step=step)
                run.log({"loss": -1}, step=step, context="other")
    opened = provtrack.open_store()
    found = call_endpoint(
        StoreSource(opened), "series", {"run": "uneven", "metric": ["loss", None]}
    )
    for how, key in (("mean", "y"), ("min", "low"), ("max", "high")):
        rows = opened.run("uneven").metrics("loss", reduce=how).to_pylist()
        expected = sorted((row["step"], row["value"]) for row in rows if row["context"] is None)
        assert sorted(zip(found["lines"][0]["x"], found["lines"][0][key], strict=True)) == expected


@pytest.mark.parametrize("is_in_order", [True, False])
def test_a_long_series_in_pieces_is_drawn_as_a_joined_one_is(store, monkeypatch, is_in_order):
    with stores.start(store, "long") as run:
        for step in range(70_000):
            # It goes back just where one block of the check for order meets the next.
            back = 5 * (not is_in_order and step >= 65_536)
            run.log({"loss": math.nan if step == 7 else math.sin(step)}, step=step - back)
        stores.save(run, store.parent, "last.pt", "weights", kind="checkpoint", step=500)
    rows = provtrack.open_store().run("long").metrics()
    monkeypatch.setattr(series, "_MAX_POINTS_AT_ONCE", 0)

    def answers(rows_each):
        table = pa.Table.from_batches(rows.combine_chunks().to_batches(rows_each))
        monkeypatch.setattr(provtrack.RunView, "metrics", lambda *_, **__: table)
        source, given = (
            StoreSource(provtrack.open_store()),
            {"run": "long", "metric": ["loss", None]},
        )
        views = [{}, {"x": "time"}, {"x": ["loss", None]}]
        views += [{"span": span} for span in ([100.5, 69_000], [65_500, 65_600], [-9, -1])]
        return [call_endpoint(source, "series", given | view) for view in views]

    in_pieces = answers(9_000)
    assert in_pieces == answers(None)
    assert in_pieces[4]["lines"][0]["x"] == sorted(in_pieces[4]["lines"][0]["x"])


def line(x, y):
    return Line(np.array(x), np.array(y, float))


def test_a_groups_mean_uses_every_point_at_a_repeated_x_and_weighs_runs_alike():
    mean = mean_of_lines([line([0, 0, 0, 1], [9, 2, 1, 1]), line([0, 1, 1], [2, 5, 3])])
    assert [list(values) for values in (mean.x, mean.y, mean.low, mean.high)] == [
        [0, 1],
        [3, 2.5],
        [1, 1],
        [9, 5],
    ]


def test_a_run_counts_in_its_groups_mean_from_its_first_x_to_its_last():
    mean = mean_of_lines([line([0, 4], [0, 8]), line([1, 2, 6], [4, 6, 0]), line([], [])])
    assert (list(mean.x), list(mean.y)) == ([0, 1, 2, 4, 6], [0, 3, 5, 5.5, 0])
    assert mean_of_lines([line([], [])]).count == 0


@pytest.mark.parametrize("span", [None, (400, 900), (436, 438), (-9, -1), (2000, 3000)])
def test_a_groups_band_keeps_a_spike_where_no_two_runs_share_an_x(span):
    lines = [line(np.arange(1000) + run / 7, np.ones(1000)) for run in range(4)]
    lines[1].y[437], lines[2].y[600] = 9, math.nan
    mean = mean_of_lines(lines, span)
    assert len(mean.x) <= 1200
    assert (np.diff(mean.x) > 0).all()
    has_spike = span is None or span[0] < 437 < span[1]
    assert (mean.high.max(), mean.low.min()) == (9 if has_spike else 1, 1)


@pytest.mark.parametrize(("run", "step"), [("samples", stores.BAD_STEP), ("long", stores.NAN_STEP)])
def test_the_worst_spike_is_found_without_the_viewer(full_store, run, step):
    spikes = series.SeriesReader(provtrack.open_store(full_store).run(run)).spikes()
    assert (spikes.metric[0], spikes.steps[0]) == ("loss", step)


def test_a_save_is_found_by_its_digest(full_store):
    view = provtrack.open_store(full_store).run("media")
    first = view.artifacts()["sha256"][0].as_py()
    assert view.artifact_path("notes.txt", sha256=first).read_text() == "first"
    with pytest.raises(LookupError, match="with the digest 'abc'"):
        view.artifact_path("notes.txt", sha256="abc")


def test_a_run_that_is_not_finite_is_marked_and_does_not_end_its_groups_line():
    diverged = line([0, 1, 2, 3], [3, 5, math.nan, math.inf])
    mean = mean_of_lines([line([0, 1, 2], [1, 1, 2]), diverged])
    assert (list(mean.y[:3]), list(mean.n_lines)) == ([2, 3, 2], [2, 2, 1, 0])
    assert math.isnan(mean.y[3])
    assert [list(map(str, each)) for each in mean.non_finite.values()] == [
        ["2.0", "3.0"],
        ["nan", "inf"],
    ]


def test_spikes_are_those_of_diagnose_and_a_short_loss_cannot_tell(store):
    noise = np.random.default_rng(0).normal(1, 0.01, 300)
    for run_id, steps, spike in (("calm", 300, None), ("spiky", 300, 200), ("short", 5, 3)):
        with stores.start(store, run_id) as run:
            for step in range(steps):
                run.log(
                    {"loss_scale": 2**16, "train_loss": 9 if step == spike else noise[step]}, step
                )
    calm, spiky, short = (
        series.SeriesReader(provtrack.open_store().run(run)).spikes()
        for run in ("calm", "spiky", "short")
    )
    assert (calm.metric, calm.steps, calm.why_not) == (("train_loss", None), [], None)
    found = provtrack.open_store().run("spiky").diagnose()
    assert spiky.steps == [each.step for each in found if each.kind == "spike"] == [200]
    assert (short.steps, "too few points" in short.why_not) == ([], True)
