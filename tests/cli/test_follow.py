import math
import os
import pty
import subprocess
import sys
import time

import numpy as np
import pytest

import provtrack
from provtrack._analysis.progress import ProgressReader
from provtrack._cli.pages.live import sparkline
from provtrack._format.paths import RunPaths

FOLLOW = [sys.executable, "-m", "provtrack", "show", "--follow"]


def rank_of(size, rank, **options):
    return provtrack.start_run(run_id="job", rank=rank, world_size=size, **options)


@pytest.mark.slow
def test_a_terminal_follows_a_run_until_it_ends():
    run = rank_of(2, 0, params={"total_steps": 200})
    for step in range(101):
        run.log({"loss": 100 - step, "\x1b[2Jodd": 1}, step, context="train")
    run.flush()
    ours, theirs = pty.openpty()
    terminal = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "30", "NO_COLOR": "1"}
    process = subprocess.Popen(FOLLOW, stdout=theirs, env=terminal)
    os.close(theirs)

    def read_until(text):
        screen = b""
        while text.encode() not in screen:
            screen += os.read(ours, 1 << 16)
        return screen.decode(errors="replace")

    screen = read_until("\\x1b[2Jodd")
    for text in ("50%", "step 100", "1 running, 1 not started", "train/loss", "██", "▁▁"):
        assert text in screen
    run.log({"loss": math.nan}, 150, context="train")
    assert "75%" in read_until("NaN")
    run.end()
    read_until("finished")
    os.close(ours)
    process.wait()


@pytest.mark.slow
def test_a_pipe_gets_plain_pages_and_then_the_result():
    run = provtrack.start_run()
    process = subprocess.Popen(FOLLOW, stdout=subprocess.PIPE, text=True)
    assert "running" in process.stdout.readline()
    run.end("failed")
    rest = process.communicate()[0]
    assert "None yet" in rest
    lines = [line.split() for line in rest.splitlines()]
    under_header = lines[[line[:1] for line in lines].index(["rank"]) + 1]
    assert (under_header[0], under_header[2]) == ("0", "running")
    assert "failed" in rest
    assert ("\x1b" in rest, process.returncode) == (False, 0)


def test_a_rank_that_has_stopped_logging_is_named(monkeypatch):
    runs = []
    for rank, age_s in enumerate([0, 600]):
        runs.append(run := rank_of(2, rank))
        monkeypatch.setattr(provtrack._recorder.lifecycle.active.ACTIVE.per_thread, "run", None)
        for step in range(10):
            run.log({"loss": 1.0}, step, time=time.time() - age_s - (9 - step) * 2)
        run.flush()
    progress = ProgressReader(RunPaths(runs[0].path)).read()
    for run in runs:
        run.end()
    assert [(rank.step, rank.trouble) for rank in progress.ranks] == [(9, ""), (9, "not logging")]
    assert round(progress.steps_per_s, 2) == 0.5


def test_a_sparkline_keeps_one_spike_and_one_nan_in_a_million():
    values = np.random.default_rng(0).random(1_000_000)
    values[250_000], values[990_000] = 50, math.nan
    assert sparkline(values, 8) == "▁▁█▁▁▁▁!"
    assert sparkline(np.array([1e308, -1e308]), 8) == "█▁"
    assert sparkline(np.array([3.0]), 8) == "▅"


def test_follow_has_no_json(cli):
    assert "Leave one of them out" in cli("show", "--follow", "--json").refusal
