"""A rank that reads only a part of its run gets the answers that the whole record gives."""

import math
import random
from unittest import mock

import pytest

import provtrack
from provtrack._autolog.resume import OptimiserLoad, ResumeFinder
from provtrack._format.events import Rewind
from provtrack._format.paths import RunPaths
from provtrack._format.tables import AUTOLOG_CONTEXT
from provtrack._recorder.lifecycle import join
from provtrack._recorder.partial_record import RunListing
from provtrack._recorder.run import writer_of
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import read_rows
from provtrack._storage.writers import WriterLog
from tests.launch.requeues import play, random_job

pytestmark = pytest.mark.filterwarnings("ignore:.*has no value in context")
CONTEXTS = ["train", "validation"]


@pytest.fixture(autouse=True)
def _no_capture_and_no_derived_files():
    with (
        mock.patch("provtrack._recorder.writer.Writer.capture_code"),
        mock.patch("provtrack._recorder.disk.compactor.Compactor.finish"),
        mock.patch("os.fsync"),
    ):
        yield


def start(rank, size, run_id="job", **options):
    options |= {"system_interval": None, "activate": False, "hooks": False}
    return provtrack.start_run(run_id=run_id, rank=rank, world_size=size, **options)


def train(rng, runs, first, has_stepless):
    """Each rank goes back or not, and logs or not, whatever the others do."""
    for run in runs:
        action = rng.choice(["rewind", "inferred", "adding", *[None] * 5])
        step = max(first - rng.randint(0, 3), 0)
        if action == "inferred":
            writer_of(run).channel.emit(Rewind(step=step + 1, resumed_at=step))
        elif action:
            run.rewind(step if action == "rewind" else None)
        for step in range(first, first + rng.randint(0, 4)):
            run.log({"lr": 0.1}, step=step, context=AUTOLOG_CONTEXT)
            value = rng.choice([math.nan, *rng.sample(range(40), 9)])
            given = None if has_stepless and rng.random() < 0.5 else step
            run.log({"score": float(value)}, step=given, context=rng.choice(CONTEXTS))


def plain_answers(run, context, goal):
    run.flush()
    rows = read_rows(RunRecord(RunPaths(run.path)), "metrics", ["score"], rank=run.rank)
    values = [row["value"] for row in rows.to_pylist() if row["context"] == context]
    is_best = bool(values) and not math.isnan(values[-1])
    is_best = is_best and not any(value <= values[-1] for value in values[:-1])
    return is_best, any(value <= goal for value in values)


def check_histories(seeds):
    answers = set()
    for seed in seeds:
        rng, first, name = random.Random(seed), 0, f"job{seed}"
        size, has_stepless = rng.randint(2, 3), rng.random() < 0.4
        for _ in range(rng.randint(2, 7)):
            size = rng.randint(1, 3) if rng.random() < 0.1 else size
            runs = [start(rank, size, name) for rank in range(size)]
            train(rng, runs, first, has_stepless)
            for run in runs:
                run.end("interrupted")
            first = max(first + rng.randint(-2, 4), 0)

        runs = [start(rank, size, name) for rank in range(size)]
        train(rng, runs, first, has_stepless)
        for run in runs:
            run.flush()
        for run in runs:
            goal = rng.randrange(20)
            run.define_metric("score", best="min", goal=goal)
            # These steps are new, so that they replace nothing. Each value needs more of the past.
            for step, value in enumerate([None, *range(40, -5, -5)], 100):
                context = rng.choice(CONTEXTS)
                if value is not None:
                    run.log({"score": float(value)}, step=step, context=context)
                found = [ask("score", context=context) for ask in (run.is_best, run.goal_reached)]
                assert tuple(found) == plain_answers(run, context, goal), (seed, run.rank, value)
                answers.add(tuple(found))
        for run in runs:
            run.end()
    assert len(answers) == 4


@pytest.mark.slow
def test_is_best_agrees_with_the_whole_record_on_random_histories():
    check_histories(range(4))


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_is_best_agrees_with_the_whole_record_on_many_random_histories():
    check_histories(range(4, 100))


def test_a_start_and_a_new_best_read_no_other_rank_of_the_older_attempts():
    for attempt in range(4):
        for run in [start(rank, 2) for rank in range(2)]:
            run.log({"loss": 10.0 - attempt}, step=attempt)
            run.end("interrupted")

    spy = mock.patch.object(WriterLog, "_read", autospec=True, side_effect=WriterLog._read)
    with spy as read, start(0, 2) as run:
        run.define_metric("loss", best="min")
        run.log({"loss": 1.0}, step=4)
        assert run.is_best("loss")
    writers = {call.args[0].id for call in read.call_args_list}
    assert {writer.generation for writer in writers if writer.rank == 1} == {4}


def test_a_context_that_only_an_old_attempt_has_counts_unless_another_rank_rewound_it():
    for attempt, context in enumerate(["old", "new", "new"]):
        for run in [start(rank, 2) for rank in range(2)]:
            run.log({"loss": 5.0}, step=attempt, context=context)
            run.end("interrupted")
    with start(0, 2) as run, start(1, 2) as peer:
        run.define_metric("loss", best="min")
        run.log({"loss": 6.0}, step=9, context="new")
        with pytest.raises(provtrack.BadValueError, match="has the contexts"):
            run.is_best("loss")
        peer.rewind(0)
        run.rewind(9)
        assert run.is_best("loss")


@pytest.mark.filterwarnings("ignore:Training went on")
def test_steps_that_cannot_be_known_are_counted_on_from_the_furthest_attempt():
    firsts = []
    # The fourth attempt knows its steps, and does early ones again. The sixth takes no step.
    for number, n_steps in enumerate([5, 2, 2, 1, 2, 0, 1, 1], 1):
        with start(0, 1, resume="allow") as run:
            finder = ResumeFinder(writer_of(run), run.attempt)
            finder.note_optimiser_load(OptimiserLoad(None, may_be_off=False))
            firsts.append(1 if number == 4 else finder.settle())
            for step in range(firsts[-1], firsts[-1] + n_steps):
                run.log({"lr": 0.1}, step=step, context=AUTOLOG_CONTEXT)
    assert firsts == [0, 5, 7, 1, 9, 11, 11, 12]


@pytest.mark.parametrize("stopped", [None, 0, 1, 5])
def test_a_large_job_is_resumed_if_any_rank_has_not_finished(monkeypatch, stopped):
    monkeypatch.setattr(join, "_MAX_RANKS_READ", 2)
    for rank in range(6):
        start(rank, 6).end("interrupted" if rank == stopped else "finished")
    if stopped is None:
        with pytest.raises(provtrack.RunStateError, match="has finished"):
            start(0, 6)
    else:
        with start(0, 6) as run:
            assert run.attempt == 2


@pytest.mark.slow
def test_the_newest_attempt_of_merged_stores_is_that_of_the_whole_record(tmp_path):
    for seed in range(10):
        (tmp_path / str(seed)).mkdir()
        paths = RunPaths(play(random_job(seed), tmp_path / str(seed)) / "runs/job")
        found, expected = RunListing(paths).newest_attempt(), RunRecord(paths).attempts[-1]
        assert [log.id for log in found.writers] == [log.id for log in expected.writers], seed
