import math
import time

import pytest

import provtrack
from provtrack._analysis import progress
from provtrack._analysis.progress import LatestValue, live_status
from provtrack._api import formatting
from provtrack._api.details import follow_progress
from provtrack._cli.pages.live import print_progress
from provtrack._format.paths import RunPaths


def training(*, age_s=0, step_s=0.5, **options):
    """Start a run that is at step 100 of 400, which it logged `age_s` ago."""
    run = provtrack.start_run(params={"max_iters": 400}, system_interval=None, **options)
    now = time.time()
    for step in range(101):
        logged = now - age_s - (100 - step) * step_s
        run.log({"loss": 101 - step}, step, context="train", time=logged)
        if step == 50:
            run.log({"loss": 0.75}, step, context="validation", time=logged)
    run.flush()
    return run


def status_of(run):
    return live_status(RunPaths(run.path))


def test_a_live_run_has_its_step_pace_and_latest_values():
    run = training()
    status = status_of(run)
    assert (status.step, status.done, status.stalled_s, status.rank) == (100, 0.25, None, 0)
    assert (status.steps_per_s, status.left_s) == pytest.approx((2, 150))
    assert status.metrics == [
        LatestValue("loss", "train", 1, 100),
        LatestValue("loss", "validation", 0.75, 50),
    ]
    assert provtrack.open_store().run(run.id).progress() == status
    run.end()
    assert status_of(run) is None


def test_runs_shows_them_beside_the_ended_runs(cli, terminal):
    with provtrack.start_run("done") as done:
        done.log({"accuracy": 0.5}, context="test")
    run = training(name="live")
    _, header, live, ended = cli("runs").rows
    assert header[-6:] == ["step", "pace", "left", "loss", "accuracy", "loss"]
    assert (live[-6:], ended[-2:]) == (["100", "2/s", "2m", "30s", "0.75", "1"], ["1", "0.5"])
    narrow = terminal(80, "runs")
    assert {run.id, "100", "2/s", "0.75"} <= set(narrow.rows[2])
    assert max(map(len, narrow.out.splitlines())) <= 80
    assert cli("runs", "--sort", "train/loss").rows[1].count("loss") == 2


def test_json_has_them_for_live_runs_only(cli):
    provtrack.start_run("done").end()
    run = training()
    run.log({"loss": math.nan}, 101, context="train")
    run.flush()
    live, ended = (row["progress"] for row in cli("runs", "--json").json)
    assert (live["step"], ended) == (101, None)
    assert live["metrics"][0] == {"name": "loss", "context": "train", "value": "NaN", "step": 101}


def test_a_run_that_has_stopped_moving_has_no_pace_and_no_time_left(cli, capsys):
    run = training(age_s=600)
    status = status_of(run)
    assert (status.step, status.done, status.steps_per_s, status.left_s) == (100, 0.25, None, None)
    assert status.stalled_s >= 600
    assert "stalled 10m" in cli("runs").out
    print_progress([next(follow_progress(provtrack.open_store().run(run.id)))])
    page = capsys.readouterr().out
    assert "step 100, no new step for 10m" in page
    assert "left" not in page


def test_logging_at_the_same_step_is_no_movement():
    run = training(age_s=600)
    run.log({"loss": 1.0}, 100, context="train")
    run.log({"gpu_temperature": 40.0})
    run.flush()
    assert status_of(run).stalled_s >= 600
    run.log({"loss": 1.0}, 101, context="train")
    run.flush()
    assert status_of(run).stalled_s is None


def test_a_slow_step_is_no_stall():
    status = status_of(training(age_s=100, step_s=60))
    assert (status.stalled_s, formatting.pace(status.steps_per_s)) == (None, "1m 00s/step")


def test_points_with_no_step_are_counted_as_readers_count_them():
    run = provtrack.start_run(system_interval=None)
    for _ in range(7):
        run.log({"loss": 1.0})
    run.flush()
    assert status_of(run).step == provtrack.open_store().run(run.id).summary("loss").last_step == 6


def test_only_the_newest_segments_of_a_live_run_are_read(cli, monkeypatch):
    monkeypatch.setattr("provtrack._recorder.disk.flusher.SEGMENT_BYTES", 1)
    with provtrack.start_run("done", system_interval=None) as done:
        done.log({"loss": 1.0})
    run, now = provtrack.start_run(system_interval=None), time.time()
    for step in range(20):
        run.log({"loss": 1.0}, step, time=now - 600 + step)
        run.flush()
    read, read_segment = [], progress.read_segment

    def counted(record, table, segment):
        read.append((record.paths.id, table))
        return read_segment(record, table, segment)

    monkeypatch.setattr(progress, "read_segment", counted)
    live = cli("runs", "--json").json[0]["progress"]
    assert (live["step"], live["stalled_s"] > 500) == (19, True)
    assert read == [(run.id, "metrics")] * 8
