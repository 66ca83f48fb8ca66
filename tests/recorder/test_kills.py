"""Real writers, killed at random moments. `tests/storage/victims.py` is what they run."""

import collections
import json
import random
import subprocess
import sys
import threading
import warnings

import pytest

import provtrack
from provtrack._format.paths import RunPaths
from provtrack._recorder.disk import flusher
from provtrack._storage.run import RunRecord
from provtrack._storage.tables import compaction
from tests.storage import victims
from tests.storage.workload import artifact_bytes, calls, points_of, rows_of
from tests.support import ROOT, column, only_run, wait_until

PHASES = ("logging", "compaction", "finishing")


@pytest.fixture
def kill():
    command = [sys.executable, "-m", victims.__name__]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as server:

        def ask(**order):
            print(json.dumps(order), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        yield ask


def check_kill(store, order, progress):
    view = only_run(store)
    done = progress.get("logged", 0)
    safe = done if order["flush_interval"] == 0 else progress.get("flushed", 0)
    if "ended" in progress:
        safe = order["steps"]

    points = points_of(view)
    # A call that was under way may be there in part; nothing else may be out of place.
    for table, rows in points.items():
        assert rows == rows_of(calls(min(done + 1, order["steps"])))[table][: len(rows)]
        assert len(rows) >= len(rows_of(calls(safe))[table])
    reached = max((rows[-1][2] for rows in points.values() if rows), default=0)
    for table, rows in rows_of(calls(reached)).items():
        assert len(points[table]) >= len(rows)

    params = view.params
    assert params == {f"p{n}": n for n in range(len(params))}
    assert len(params) - progress.get("params", 0) in (0, 1)
    saved = column(view.artifacts(), "step")
    assert saved == list(range(len(saved)))
    assert len(saved) - progress.get("artifacts", 0) in (0, 1)
    for n, sha256 in zip(saved, column(view.artifacts(), "sha256"), strict=True):
        if sha256 is None:  # the kill came during the copy
            assert n == progress.get("artifacts", 0)
            assert "no_digest" in [gap.kind for gap in view.gaps]
            continue
        assert view.artifact_path("weights", step=n).read_bytes() == artifact_bytes(n)

    statuses = {"crashed", "finished"} if "ending" in progress else {"crashed"}
    assert view.status in ({"finished"} if "ended" in progress else statuses)
    if view.status == "finished":
        assert points == rows_of(calls(order["steps"]))

    described = view.describe()
    assert all("cut short" in damage for damage in described["damage"])
    counts = collections.Counter(row[:2] for row in points["metrics"])
    assert {(s["name"], s["context"]): s["count"] for s in described["series"]} == counts
    if losses := [row[3] for row in points["metrics"] if row[:2] == ("loss", "train")]:
        summary = view.summary("loss", context="train")
        assert (summary.last, summary.min, summary.max) == (losses[-1], min(losses), max(losses))
    assert view.prov().serialize().count("MetricSeries") == len(counts)

    compaction.compact_leftovers(RunRecord(RunPaths(view.path)), lambda event: None)
    assert points_of(view) == points
    assert bool(list(view.path.glob("journal/*"))) <= bool(described["damage"])
    is_partial = 0 < len(points["metrics"]) < len(rows_of(calls(order["steps"]))["metrics"])
    return view.status, is_partial, bool(described["damage"])


def kill_many(kill, tmp_path, seed, count):
    """Kill writers, and return how many of them left some of their points but not all.

    Only those can show a gap. It goes on past `count` until each phase has been hit, since a late
    kill lands in the next phase.
    """
    choose = random.Random(seed)
    hits, outcomes = collections.Counter(), collections.Counter()
    while hits.total() < count or not all(hits[p, i] for p in PHASES for i in (0, 0.1)):
        number = hits.total()
        assert number < count + 300, f"a phase was never hit: {hits}"
        phase, steps = PHASES[number % 3], choose.randrange(100, 300)
        order = {
            "folder": str(tmp_path / str(number)),
            "seed": choose.getrandbits(32),
            "flush_interval": (0, 0.1)[number % 2],
            "steps": steps,
            "after": {
                "logging": ["logged", choose.randrange(1, steps)],
                "compaction": ["compacting", choose.randrange(1, 4)],
                "finishing": ["ending", 1],
            }[phase],
            "delay_s": choose.random() ** 2 * (0.15 if phase == "finishing" else 0.015),
        }
        progress = kill(**order)
        assert progress["signal"] == 9
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*cut short")
            try:
                outcomes[check_kill(tmp_path / str(number) / "store", order, progress)] += 1
            except AssertionError as error:
                error.add_note(f"{order=} {progress=}")
                raise
        if "ending" in progress:
            phase = "ended" if "ended" in progress else "finishing"
        else:
            phase = (
                "compaction"
                if progress.get("compacting") != progress.get("compacted")
                else "logging"
            )
        hits[phase, order["flush_interval"]] += 1
    print(f"(phase, flush_interval): {dict(hits)}\n(status, partial, torn): {dict(outcomes)}")
    return sum(n for (_, is_partial, _), n in outcomes.items() if is_partial)


@pytest.mark.slow
def test_a_kill_at_any_moment_leaves_no_gap_no_repeat_and_no_wrong_value(kill, tmp_path):
    assert kill_many(kill, tmp_path, seed=1, count=36) >= 8


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_a_thousand_kills_leave_no_gap_no_repeat_and_no_wrong_value(kill, tmp_path):
    assert kill_many(kill, tmp_path, seed=2, count=1000) >= 200


def test_points_reach_the_disk_with_no_flush_while_the_loop_is_busy():
    with provtrack.start_run(system_interval=None) as run:
        run.log({"loss": 0.5}, step=0)
        seen = []
        watch = threading.Thread(
            target=lambda: seen.append(wait_until(lambda: column(only_run().metrics())))
        )
        watch.start()
        while watch.is_alive():  # never sleeps, and never calls provtrack
            pass
        assert seen == [[0.5]]


def test_points_reach_the_disk_with_no_flush_while_a_compaction_is_stuck(monkeypatch):
    stuck, release, write_table = threading.Event(), threading.Event(), compaction.write_table

    def write_later(*arguments):
        stuck.set()
        release.wait()
        return write_table(*arguments)

    monkeypatch.setattr(flusher, "SEGMENT_BYTES", 1)
    monkeypatch.setattr(compaction, "write_table", write_later)
    with provtrack.start_run(system_interval=None) as run:
        try:
            run.log({"loss": 0.0})
            wait_until(stuck.is_set)
            run.log({"loss": 1.0})
            wait_until(lambda: only_run().metrics().num_rows == 2)
            assert not list(run.path.glob("metrics/*.parquet"))
        finally:
            release.set()
    assert column(only_run().metrics()) == [0.0, 1.0]
