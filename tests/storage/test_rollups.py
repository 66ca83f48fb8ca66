"""A rollup must answer as the records do. Its sizes are shrunk, so that small runs have one."""

import math
import random
import shutil

import numpy as np
import pytest

import provtrack
from provtrack._analysis.curves import ranks
from provtrack._api.series import SeriesReader, group_mean
from provtrack._format.events import Rewind
from provtrack._recorder.disk import flusher
from provtrack._recorder.run import writer_of
from provtrack._storage.rollups import access, chunk_files, group, lines, points, rollup, saving
from provtrack._storage.run import RunRecord
from provtrack._storage.series import history, summaries


@pytest.fixture(autouse=True)
def _small_sizes(monkeypatch):
    monkeypatch.setattr(access, "MIN_RUN_BYTES", 1)
    monkeypatch.setattr(access, "_MIN_VALUES_TO_SAVE", 40)
    monkeypatch.setattr(group, "MIN_POSITIONS", 7)
    monkeypatch.setattr(group, "MAX_POSITIONS", 7)
    monkeypatch.setattr(rollup, "MAX_MEMORY_BYTES", 3000)
    monkeypatch.setattr(flusher, "SEGMENT_BYTES", 1500)
    yield
    access._OPEN.clear()


def start(n_ranks, run_id="r"):
    options = {"run_id": run_id, "resume": "allow", "system_interval": None, "activate": False}
    return [provtrack.start_run(rank=r, world_size=n_ranks, **options) for r in range(n_ranks)]


def end(runs):
    for run in runs:
        run.end()


def write(run):
    assert writer_of(run).channel.flusher.write()


def view_of(run_id="r"):
    return provtrack.open_store().run(run_id)


def plain_summaries(view):
    record, budget = RunRecord(view._paths), summaries.RowBudget(math.inf)
    return summaries._from_records(record, summaries._segment_stats(record, (), budget), budget)


def comparable(found):
    """A live attempt's duration moves between two reads."""
    return [repr(each.model_dump(exclude={"time_to_goal_s"})) for each in found]


def irregular(view):
    def find(opened):
        return {key for key in opened.grouping.numbers if opened.grouping.find(key) is None}

    return access.read_rollup(RunRecord(view._paths), find)


def assert_as_the_records(view):
    expected = plain_summaries(view)
    assert comparable(summaries.summarise_values(RunRecord(view._paths))) == comparable(expected)
    reader, table = SeriesReader(view), view.metrics()
    for (name, context), rows in ranks.RowGroups(table, "name", "context").items():
        plain = ranks.one_line_of(ranks.split_by_rank(rows))
        (line,) = reader.lines((name, context), "step", apart=False)
        np.testing.assert_array_equal(line.x, plain.x)
        np.testing.assert_array_equal(line.y, plain.y)
        if plain.low is not None:
            np.testing.assert_array_equal([line.low, line.high], [plain.low, plain.high])


def random_value(draw):
    """Small whole numbers add up exactly in any order, and tie often."""
    odd = draw.choice([math.nan, math.inf, -math.inf, 3])
    return odd if draw.random() < 0.04 else float(draw.randrange(12))


def log_step(draw, run, rank, step, names):
    run.log({"loss": 1.0, "lr": 0.5}, step=step, context="autolog")
    run.log({name: random_value(draw) for name in names}, step=step)
    run.log({"stepless": random_value(draw)})
    run.log({"a": random_value(draw)}, step=step // 4, context="epoch")
    if rank == 1:
        run.log({"own": random_value(draw)}, step=step)


@pytest.mark.parametrize("seed", [*range(4), pytest.param(range(4, 150), marks=pytest.mark.long)])
def test_a_rollup_that_follows_a_run_answers_as_the_records_do(seed, store):
    for each in seed if isinstance(seed, range) else [seed]:
        shutil.rmtree(store, ignore_errors=True)
        follow_a_random_run(random.Random(each))


def follow_a_random_run(draw):
    step = 0
    for attempt in range(draw.randint(1, 3)):
        runs = start(draw.randint(2, 3))
        step = max(step - draw.randrange(12), 0)
        how = draw.choice(["replay", "rewind", "inferred"]) if attempt else None
        for run in runs:
            run.define_metric("a", best="max", goal=8)
            run.define_metric("stepless", best="min")
            if how == "rewind":
                run.rewind(step)
            elif how == "inferred":
                writer_of(run).channel.emit(Rewind(step=step, resumed_at=step))
        script = [["a", "b", "c"] + ["d"] * (draw.random() < 0.2) for _ in range(30)]
        done, last = [0] * len(runs), [draw.randint(20, 30) for _ in runs]
        while done != last:
            rank = draw.randrange(len(runs))
            for at in range(done[rank], min(done[rank] + draw.randint(1, 6), last[rank])):
                log_step(draw, runs[rank], rank, step + at, script[at])
                done[rank] = at + 1
            write(runs[rank])
            if draw.random() < 0.1:
                access._OPEN.clear()  # as for a new process
            if draw.random() < 0.3:
                summaries.summarise_values(RunRecord(view_of()._paths))
        for run in runs:
            write(run)
        if draw.random() < 0.5:
            assert_as_the_records(view_of())
        end(runs)
        step += max(last)
    assert_as_the_records(view_of())
    assert irregular(view_of()) == set()


def two_ranks(log, n_steps=30):
    runs = start(2)
    for step in range(n_steps):
        for rank, run in enumerate(runs):
            log(run, rank, step)
            write(run)
    end(runs)
    return view_of()


def simple(run, rank, step):
    run.log({"x": step + rank, "y": -1.0 * step}, step=step)


def test_series_whose_ranks_log_other_steps_are_read_from_the_records():
    def log(run, rank, step):
        simple(run, rank, step)
        run.log({"turns": 1.0 * step}, step=2 * step + rank)

    view = two_ranks(log)
    assert irregular(view) == {("turns", None)}
    assert_as_the_records(view)


def test_a_read_by_name_skips_only_what_the_rollup_knows_to_lack_it(monkeypatch):
    def log(run, rank, step):
        run.log({f"own{rank}": 1.0 * step, "shared": 1.0 * rank}, step=step)
        run.log({"turns": 1.0 * step}, step=2 * step + rank)

    def read_by_name():
        view, by_name = view_of(), {}
        everything = view.metrics().to_pylist()
        for name in ("own1", "shared", "turns"):
            ranks_read.clear()
            assert view.metrics(name).to_pylist() == [r for r in everything if r["name"] == name]
            by_name[name] = set(ranks_read)
        return by_name

    def spy(record, table, segment, names, real=history.read_segment):
        ranks_read.append(segment.writer.rank)
        return real(record, table, segment, names)

    ranks_read = []
    monkeypatch.setattr(history, "_MIN_SEGMENTS_TO_SKIP_SOME", 0)
    monkeypatch.setattr(history, "read_segment", spy)
    irregular(two_ranks(log))  # This saves the rollup.
    assert read_by_name() == {"own1": {1}, "shared": {0, 1}, "turns": {0, 1}}

    # The saved rollup does not know that the series has moved to another rank.
    saved = shutil.copytree(saving.folder_of(view_of()._paths), "saved")
    two_ranks(lambda run, rank, step: log(run, 1 - rank, 30 + step))
    shutil.rmtree(saving.folder_of(view_of()._paths))
    shutil.copytree(saved, saving.folder_of(view_of()._paths))
    assert read_by_name()["own1"] == {0, 1}


def test_a_live_read_takes_only_the_new_bytes(monkeypatch):
    monkeypatch.setattr(flusher, "SEGMENT_BYTES", 1 << 20)
    runs, scanned, scan = start(2), [], rollup.frames.scan

    def step(number):
        for rank, run in enumerate(runs):
            simple(run, rank, number)
            write(run)

    for number in range(50):
        step(number)
    assert view_of().describe(check=False)["series"][0]["count"] == 50
    step(50)
    monkeypatch.setattr(
        rollup.frames,
        "scan",
        lambda data, source: scanned.append(len(data)) or scan(data, source=0),
    )
    assert view_of().summary("x").last == 50.5
    assert len(scanned) == 2
    assert max(scanned) < 200
    monkeypatch.undo()
    end(runs)


def test_the_last_rank_leaves_a_rollup_that_no_reader_adds_to(monkeypatch):
    view = two_ranks(simple)
    expected = comparable(plain_summaries(view))
    monkeypatch.delattr(rollup, "read_segment")
    monkeypatch.delattr(rollup, "frames")
    assert comparable(summaries.summarise_values(RunRecord(view._paths))) == expected


@pytest.mark.parametrize("harm", ["delete", "cut", "flip", "zero"])
def test_any_file_of_a_rollup_may_be_lost_or_damaged(harm):
    view, draw = two_ranks(simple), random.Random(0)
    for number in range(4):
        files = sorted(saving.folder_of(view._paths).iterdir(), key=lambda p: p.stat().st_mtime_ns)
        path = files[-1] if number == 0 else draw.choice(files)
        data = bytearray(path.read_bytes())
        at = draw.randrange(len(data))
        data[at:] = {"cut": b"", "zero": bytes(len(data) - at)}.get(harm, data[at:])
        if harm == "flip":
            data[at] ^= 0x10
        path.write_bytes(data)
        if harm == "delete":
            path.unlink()
        access._OPEN.clear()
        assert_as_the_records(view)


def test_damage_is_reported_at_each_read_until_it_is_repaired(store):
    view = two_ranks(simple)
    whole = comparable(plain_summaries(view))
    shutil.rmtree(store / "cache")
    path = max((view.path / "metrics").iterdir())
    data = path.read_bytes()
    path.unlink()
    for _ in range(2):
        access._OPEN.clear()
        record = RunRecord(view._paths)
        assert comparable(summaries.summarise_values(record)) == comparable(plain_summaries(view))
        assert record.damage == [f"metrics/{path.name} is missing"]
    path.write_bytes(data)
    assert comparable(summaries.summarise_values(RunRecord(view._paths))) == whole


def test_a_run_that_is_removed_leaves_no_rollup_for_the_next_of_its_id(store):
    view = two_ranks(simple)
    assert_as_the_records(view)
    kept = shutil.copytree(store / "cache/rollups", store.parent / "kept")
    provtrack.open_store().remove("r")
    assert list((store / "cache/rollups").iterdir()) == []
    view = two_ranks(lambda run, rank, step: run.log({"x": 7.0 * rank}, step=step), 10)
    shutil.copytree(kept, store / "cache/rollups", dirs_exist_ok=True)
    assert_as_the_records(view)


def test_a_store_that_cannot_be_written_is_read_through_a_temporary_rollup(store):
    view = two_ranks(simple)
    shutil.rmtree(store / "cache")
    (store / "cache").write_text("Even root can make no folder in a file.")
    assert_as_the_records(view)
    assert irregular(view) == set()


@pytest.mark.parametrize("axis", ["step", "time"])
def test_a_long_chart_keeps_every_spike_and_nan_and_the_true_means(monkeypatch, axis):
    monkeypatch.setattr(flusher, "SEGMENT_BYTES", 1 << 20)
    monkeypatch.setattr(group, "MAX_POSITIONS", 1000)
    monkeypatch.setattr(chunk_files, "MIN_POSITIONS_FOR_COARSE", 1000)
    monkeypatch.setattr(lines, "MAX_FULL_POINTS", 5000)
    monkeypatch.setattr(points, "BUCKET", 8)
    n_steps, odd = 40_000, {12_345: 90.0, 12_346: math.nan, 20_001: -50.0, 33_333: math.inf}
    # One point in eight is high, so the mean of a bucket's extremes is far from its true mean.
    values = [odd.get(step, 8.0 * (step % 8 == 3)) for step in range(n_steps)]
    runs = start(2)
    for rank, run in enumerate(runs):
        for step, value in enumerate(values):
            run.log({"x": value + 2 * rank - 1}, step=step)
    end(runs)
    reader, metric = SeriesReader(view_of()), ("x", None)
    (whole,) = reader.lines(metric, axis, apart=False)
    assert len(whole.x) < n_steps / 2

    line = reader.metric(metric, axis).lines[None]
    assert line.count == n_steps
    assert {repr(value) for value in odd.values()} <= {repr(value) for value in line.y.tolist()}
    assert (np.nanmin(line.low), line.high[np.isfinite(line.high)].max()) == (-51, 91)
    assert np.median(line.trend["y"]) == pytest.approx(1, abs=0.1)
    assert np.median(group_mean([reader], metric, axis, span=None).y) < 1.2
    spike_x = line.x[line.y == 90][0]
    if axis == "step":
        assert (spike_x, line.x[np.isnan(line.y)].tolist()) == (12_345, [12_346])
        zoom = reader.metric(metric, span=(11_900, 12_400)).lines[None]
        np.testing.assert_array_equal(zoom.x, np.arange(11_899, 12_402))
        np.testing.assert_array_equal(zoom.y, values[11_899:12_402])
    else:
        assert (
            90 in reader.metric(metric, axis, span=(spike_x - 1e-4, spike_x + 1e-4)).lines[None].y
        )
