"""Ranks join and leave without listing one another, and join as a listing would have told them."""

import json
import os
import random
import shutil
import time
from unittest import mock

import pytest

import provtrack
from provtrack._format.paths import RunPaths
from provtrack._recorder.lifecycle import roster
from provtrack._recorder.run import writer_of
from tests.support import only_run, run_script

COUNTING = """
    import json, os, random, sys, provtrack
    way, size = sys.argv[1], 24
    store, listed = os.environ["PROVTRACK_STORE"], []

    def on_event(event, arguments):
        if event in ("os.listdir", "os.scandir") and str(arguments[0]).startswith(store):
            if os.path.isdir(arguments[0]):
                descriptor = os.open(arguments[0], os.O_RDONLY)
                listed.append(len(os.listdir(descriptor)))
                os.close(descriptor)

    def start(rank):
        options = dict(system_interval=None, activate=False, hooks=False)
        if way == "slurm":
            os.environ.update(SLURM_JOB_ID="7", SLURM_STEP_ID="0", SLURM_PROCID=str(rank))
            os.environ.update(SLURM_STEP_NUM_TASKS=str(size))
        elif way == "address":
            os.environ.update(RANK=str(rank), WORLD_SIZE=str(size))
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
        else:
            options["run_id"] = "job"
        return provtrack.start_run(rank=rank, world_size=size, **options)

    def entries(call, argument):
        listed.clear()
        runs.append(call(argument))
        return sum(listed)

    runs, order = [], random.Random(0).sample(range(size), size)
    sys.addaudithook(on_event)
    starts = [entries(start, rank) for rank in order]
    ends = [entries(provtrack.Run.end, run) for run in random.Random(1).sample(runs, size)]
    print(json.dumps([starts, ends]))
"""


def start(rank, size, **options):
    options |= {"system_interval": None, "activate": False, "hooks": False}
    return provtrack.start_run(run_id="job", rank=rank, world_size=size, resume="allow", **options)


@pytest.fixture
def quick():
    with (
        mock.patch("provtrack._recorder.writer.Writer.capture_code"),
        mock.patch("provtrack._recorder.disk.compactor.Compactor.finish") as finish,
        mock.patch("os.fsync"),
    ):
        yield finish


@pytest.mark.slow
@pytest.mark.parametrize("way", ["run_id", "slurm", "address"])
def test_only_a_few_ranks_list_a_folder_that_grows_with_the_ranks(way):
    starts, ends = json.loads(run_script(COUNTING, way).stdout)
    # At an address, a rank lists the one launch, and reads the agreed token from a folder.
    assert set(starts[1:]) == {5 if way == "address" else 0}
    assert sum(ends[:-1]) < 2 * len(ends)
    assert ends[-1] > 0
    view = only_run()
    assert (view.status, view.attempts, view.ranks) == ("finished", 1, 24)


def test_only_the_last_rank_to_leave_writes_the_derived_files(quick):
    runs = [start(rank, 20) for rank in range(20)]
    for run in random.Random(2).sample(runs, 20):
        assert not quick.called
        run.end()
    assert quick.call_count == 1


def play(seed, store, is_with_roster):
    """Start and end ranks at random, and return the place that each was given."""
    rng, open_runs, places, size = random.Random(seed), [], [], 4
    for _ in range(25):
        size = rng.randint(1, 4) if rng.random() < 0.1 else size
        if not is_with_roster:
            (store / "runs/job/claims/roster").unlink(missing_ok=True)
        run = start(len(places) % size if rng.random() < 0.8 else 0, size, store=store)
        writer = writer_of(run)
        me = writer.channel.id
        earlier = [name for name in writer.start.joining.after if me.launch not in name]
        places.append((run.attempt, me[:4], [name.rpartition("-")[0] for name in earlier]))
        open_runs.append(run)
        if rng.random() < 0.5:
            open_runs.pop(rng.randrange(len(open_runs))).end("interrupted")
    for run in open_runs:
        run.end()
    return places


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*still being written")
@pytest.mark.parametrize("seed", range(3))
def test_the_roster_gives_each_rank_the_place_that_a_listing_does(tmp_path, quick, seed):
    with_roster, listed = (play(seed, tmp_path / str(way), way) for way in (True, False))
    # Only 16 predecessors are named, and a listing has more peers to choose from.
    assert [(*place[:2], place[2][-10:]) for place in with_roster] == [
        (*place[:2], place[2][-10:]) for place in listed
    ]


@pytest.mark.parametrize("doubt", ["silent", "dead", "ended", "summary", "followed", "cut", "junk"])
def test_a_roster_that_may_be_out_of_date_is_not_used(quick, monkeypatch, doubt):
    start(0, 2).end("interrupted")
    with start(0, 2) as author:
        paths = RunPaths(author.path)
        file = paths.claims / "roster"
        data = file.read_bytes()
        assert len(roster.read_roster(paths, [0]).files) == 2
        if doubt == "silent":
            paths.heartbeat(writer_of(author).channel.id).write_text(f"{time.time() - 20:012.0f}")
        elif doubt == "dead":
            monkeypatch.setattr("provtrack._storage.liveness._start_time", lambda pid: None)
        elif doubt == "ended":
            author.end()
        elif doubt == "summary":
            paths.summary.write_text("{}")
        elif doubt == "followed":
            start(0, 1).end()
        file.write_bytes({"cut": data[:-64], "junk": b"[1]\n"}.get(doubt, data))
        assert roster.read_roster(paths, [0]) is None


def test_a_run_with_no_notes_is_joined_and_resumed_as_before(quick, store):
    with start(0, 3), start(1, 3):
        shutil.rmtree(store / "runs/job/claims")
        with start(2, 3) as late, start(1, 3) as again:
            assert (late.attempt, again.attempt) == (1, 2)
    assert os.listdir(store / "runs/job/heartbeats") == []
