import itertools
import pickle
from types import SimpleNamespace

import pytest

import provtrack
from provtrack.integrations import mlbench
from provtrack.integrations.mlbench import Tracker
from tests.integrations.training import ON_TWO_RANKS, ancestry, artifacts, run_example, runs
from tests.support import column, only_run, rows, run_script

pytestmark = pytest.mark.filterwarnings("error::provtrack.ProvtrackWarning")
ACCURACY = SimpleNamespace(name="Prec@1")


def goal(name, value, tracker):
    return "reached" if name == "val_Prec@1" and value >= 80 else None


@pytest.fixture
def ticking(monkeypatch):
    """Each look at the Tracker's clock finds it one second later."""
    clock = SimpleNamespace(perf_counter=itertools.count().__next__, time=lambda: 0.0)
    monkeypatch.setattr(mlbench, "time", clock)


def epoch(tracker, accuracy, marks=("load", "fwd_pass", "backprop", "agg", "comp_metrics")):
    tracker.train()
    tracker.batch_start()
    for mark in marks:
        getattr(tracker, f"record_batch_{mark}")()
    tracker.batch_end()
    tracker.validation()
    tracker.validation_start()
    tracker.validation_end()
    tracker.record_metric(ACCURACY, accuracy)
    is_best = tracker.is_best()
    tracker.epoch_end()
    return is_best


@pytest.mark.slow
@pytest.mark.usefixtures("torch")
def test_the_example_reaches_its_goal_after_a_resume_and_validation_leads_back_to_both_runs():
    def job(*arguments):
        return run_example("mlbench_time_to_goal.py", *arguments, launcher=ON_TWO_RANKS)

    first, second, scored = job("--epochs=1"), job("--resume"), job("--validation-only")
    assert column(first.metrics("loss", reduce="mean"), "n_ranks") == [2] * 25
    assert min(column(second.metrics("loss"), "step")) == 26
    assert second.summary("global_Prec@1").last >= 93 > first.summary("global_Prec@1").last
    assert second.summary("time_to_goal_s").last == second.summary("train_time_s").last
    assert second.summary("train_time_s").min > first.summary("train_time_s").last

    def scores(view):
        return rows(view.metrics("global_Prec@1", rank=1), "step", "value")

    assert scores(scored) == scores(first) + scores(second)
    came_from, names = ancestry(scored.id)
    assert {first.id, second.id} <= came_from
    assert "digits" in names


def test_validation_times_has_the_start_and_end_of_the_last_validation():
    tracker = Tracker([ACCURACY], 1, 0)
    assert tracker.validation_times == []
    for _ in range(2):
        epoch(tracker, 70)
    (first, started), (last, ended) = pickle.loads(pickle.dumps(tracker)).validation_times
    assert (first, last, started <= ended) == ("start", "end", True)


@pytest.mark.usefixtures("ticking")
def test_times_belong_to_the_mark_that_ends_them_and_only_batches_count_to_the_goal():
    tracker = Tracker([ACCURACY], 1, 0, goal=goal)
    tracker.start()
    assert [epoch(tracker, accuracy) for accuracy in (70, 70, 85, 90)] == [True, False, True, True]
    parts = ("train", "compute", "communication", "metrics", "preprocess", "val")
    totals = [getattr(tracker, f"get_total_{part}_time")() for part in parts]
    assert totals == [24, 8, 4, 4, 4, 4]
    provtrack.end_run()
    view = only_run()
    assert rows(view.metrics("time_to_goal_s"), "step", "value") == [(3, 18)]
    assert column(view.texts("goal")) == ["reached"]
    assert (view.summary("Prec@1").best, view.summary("Prec@1").best_step) == (90, 4)
    assert rows(view.phases("agg"), "step", "parent") == [(n, "step") for n in (1, 2, 3, 4)]


@pytest.mark.usefixtures("ticking")
def test_marks_can_be_regrouped_and_can_first_appear_in_a_late_epoch():
    tracker = Tracker([ACCURACY], 1, 0, communication_steps="backprop", minimize=True)
    assert [epoch(tracker, value, marks=()) for value in (5, 6)] == [True, False]
    assert epoch(tracker, 4, marks=["backprop"])
    assert (tracker.epoch_metrics["backprop"], tracker.best_metric_value) == ([0, 0, 1], 4)
    assert tracker.get_total_communication_time() == 1


def test_statistics_are_weighted_and_hold_no_graph(torch):
    tracker = Tracker([ACCURACY], "id", 0)
    tracker.record_loss(torch.tensor(1.0, requires_grad=True) * 2, n=3)
    tracker.record_loss(6.0)
    meter = tracker.epoch_stats["train_loss"]
    assert (meter.val, meter.avg, meter.sum, meter.count) == (6, 3, 12, 4)
    assert not meter.sum.requires_grad
    assert tracker.history[1][:4] == ("id", 0, "train_loss", 6.0)
    assert str(tracker) == "loss=3.00e+00 | Prec@1 0.00e+00"


def test_a_tracker_starts_once_and_the_next_one_is_another_run():
    for run_id in ("a", "b"):
        (tracker := Tracker([], run_id, 0)).start()
    with pytest.raises(RuntimeError, match="started already"):
        tracker.start()
    assert [(view.params["mlbench.run_id"], view.status) for view in runs()] == [
        ("a", "finished"),
        ("b", "running"),
    ]


def test_unpickled_it_keeps_its_state_and_logs_to_the_run_of_its_new_job():
    with provtrack.start_run("first"):
        tracker = Tracker([ACCURACY], 1, 0, goal=goal)
        epoch(tracker, 85)
        tracker.train()
        tracker.batch_start()
        saved = pickle.dumps(tracker)
    restored = pickle.loads(saved)
    assert provtrack.active_run() is None
    with provtrack.start_run("second"):
        assert not epoch(restored, 84)
    assert (restored.goal_reached, restored.current_epoch, restored.best_epoch) == (True, 2, 0)
    assert [rows(view.metrics("Prec@1"), "step", "value") for view in runs()] == [
        [(1, 85)],
        [(3, 84)],
    ]


def test_a_restart_of_the_same_run_hides_what_came_after_its_checkpoint(torch):
    with provtrack.start_run() as run:
        epoch(tracker := Tracker([ACCURACY], 1, 0), 10)
        with open("saved.pt", "wb") as file:
            torch.save({"tracker": tracker}, file)
        epoch(tracker, 20), epoch(tracker, 30)
    with provtrack.start_run(run_id=run.id, resume="allow"):
        epoch(torch.load("saved.pt", weights_only=False)["tracker"], 21)
    assert column(only_run().metrics("Prec@1")) == [10, 21]
    assert only_run().artifact_path("saved.pt", step=1).is_file()


def test_a_save_that_fails_records_no_checkpoint(torch):
    tracker = Tracker([], 1, 0)
    try:
        torch.save([tracker, (each for each in ())], "broken.pt")
    except TypeError:
        torch.save([tracker], "whole.pt")
    provtrack.end_run()
    assert artifacts(only_run(), "output", "checkpoint") == [("whole.pt", 0)]


def test_it_needs_neither_mlbench_nor_torch_and_a_script_that_raises_has_failed():
    done = run_script(
        """
        import sys
        sys.modules["torch"] = sys.modules["mlbench_core"] = None
        from provtrack.integrations.mlbench import Tracker
        Tracker([], 1, 0).record_loss(0.5)
        raise ValueError("diverged")
        """,
        code=1,
    )
    assert "ProvtrackWarning" not in done.stderr
    assert (only_run().status, only_run().summary("loss").last) == ("failed", 0.5)
