import math

import pytest

import provtrack
from provtrack._recorder.calls import phases
from tests.support import latest


def verdicts(run, values, **where):
    result = []
    for value in values:
        run.log({"loss": value, "other": 1.0}, **where)
        result.append((run.is_best("loss"), run.goal_reached("loss")))
    return result


def test_is_best_is_strict_and_nan_never_wins():
    with provtrack.start_run() as run:
        run.log({"loss": 4.0, "other": 1.0})
        run.define_metric("loss", best="min", goal=2)
        assert verdicts(run, [5.0, 3.0, 3.0, math.nan, 2, 6.0]) == [
            (False, False),
            (True, False),
            (False, False),
            (False, False),
            (True, True),
            (False, True),
        ]


def test_earlier_attempts_count_for_this_rank_unless_they_were_rewound():
    for rank in (0, 1):
        with provtrack.start_run(run_id="r", rank=rank, world_size=2) as run:
            for step, loss in enumerate([5, 3, 1] if rank else [0]):
                run.log({"loss": loss}, step, context="validation")
    with provtrack.start_run(run_id="r", rank=1, world_size=2, resume="allow") as run:
        run.define_metric("loss", best="min", context="validation", goal=1)
        assert run.goal_reached("loss")
        run.rewind(2)
        run.log({"loss": -1}, context="train")
        assert verdicts(run, [4, 2], context="validation") == [(False, False), (True, False)]


def test_an_unclear_question_says_what_is_missing():
    with provtrack.start_run() as run:
        with pytest.raises(ValueError, match=r"define_metric\('loss'"):
            provtrack.is_best("loss")
        run.define_metric("loss", best="min")
        with pytest.warns(match="'loss' has no value in context None yet"):
            assert not run.is_best("loss")
        with pytest.raises(ValueError, match="goal="):
            provtrack.goal_reached("loss")
        run.log({"loss": 1}, context="train")
        run.log({"loss": 2}, context="test")
        with pytest.raises(ValueError, match=r"\['train', 'test'\]"):
            run.is_best("loss")
        assert run.is_best("loss", context="test")
        with pytest.warns(match=r"'val' yet. It has the contexts \['train', 'test'\]"):
            assert not run.is_best("loss", context="val")


@pytest.mark.parametrize("whole_steps", [True, False])
def test_time_to_goal_counts_only_training_steps_and_all_attempts(monkeypatch, whole_steps):
    now = [0]
    monkeypatch.setattr(phases, "perf_counter_ns", lambda: now[0])

    def spend(name, nanoseconds, **where):  # so short that the real time of day stays in order
        with provtrack.phase(name, **where):
            now[0] += nanoseconds

    for steps in (range(2), range(2, 6)):
        with provtrack.start_run(run_id="r", resume="allow") as run:
            run.define_metric("accuracy", best="max", goal=0.3)
            run.define_metric("loss", best="min", goal=0)
            for step in steps:
                with run.phase("step" if whole_steps else "epoch", step=step):
                    spend("data_wait", 1)
                    spend("forward", 2)
                    spend("plotting", 4)
                spend("forward", 100, context="validation")
                spend("checkpoint", 100)
                run.flush()
                run.log({"accuracy": step / 10, "loss": 1}, step)
    view = latest()
    summary = view.summary("accuracy")
    assert summary.goal_step == 3
    assert summary.train_time_to_goal_s * 1e9 == pytest.approx(4 * (7 if whole_steps else 3))
    first = view.describe()["attempts"][0]["ranks"][0]["duration_s"]
    assert first < summary.time_to_goal_s < view.describe()["duration_s"]
    assert (view.summary("loss").goal, view.summary("loss").time_to_goal_s) == (0, None)
