import time

import pytest

import provtrack
from tests.analysis.diagnosis.replay import EPOCH_S, replay, start
from tests.support import latest


def attempt(at_s, steps, status, rewind=None):
    """Steps of 1 s and 0.25 s of data, and after each tenth an evaluation and a save."""
    run = start()
    if rewind is not None:
        run.rewind(rewind)
    for step in steps:
        plan = [("data", 0.25), ("forward", 0.4), ("backward", 0.6)]
        plan += [("evaluate", 2), ("checkpoint", 3)] * (step % 10 == 9) + [("", 7)] * (step == 4)
        for name, seconds in plan:
            if name:
                run.log_phase(name, start=at_s, duration_s=seconds, step=step)
            at_s += seconds
        run.log_samples(range(32), step=step)
        run.log({"tokens": 640}, step)
    run.end(status)
    return at_s


@pytest.mark.parametrize("rewind", [None, 20])
def test_planted_parts_are_found_and_add_up(rewind, cli):
    ended_s = attempt(EPOCH_S, range(26), "interrupted")
    ended_s = attempt(ended_s + 100, range(20, 40), "finished", rewind)
    goodput = latest().goodput(flops_per_step=1e12, peak_flops_per_s=2e12)
    assert goodput.parts == pytest.approx(
        {"useful": 40, "startup": 0, "data_wait": 10, "evaluation": 8, "checkpoint": 12}
        | {"lost": 7.5, "down": 100, "other": 7},
        abs=0.01,
    )
    assert (goodput.wall_s, goodput.steps) == (pytest.approx(ended_s - EPOCH_S), 40)
    rates = goodput.samples_per_s, goodput.tokens_per_s, goodput.mfu
    assert rates == pytest.approx((32 / 1.25, 640 / 1.25, 0.4), rel=0.001)
    assert ["lost", "to", "restarts", "4.1%", "7.50s"] in cli("show").rows
    assert cli("show", "--json").json["goodput"]["down_s"] == pytest.approx(100)


def test_one_ranks_save_is_the_jobs_though_the_others_spend_it_in_a_step():
    goodput = replay(lambda rank, step, phase: 9 * (phase == "checkpoint" and rank == 2 == step))
    goodput = goodput.goodput()
    assert goodput.checkpoint_s == pytest.approx(9)
    assert goodput.useful_s == pytest.approx(60 * 0.95, rel=0.03)


def test_with_no_phases_the_logged_points_are_the_steps_and_what_precedes_them_is_start_up():
    with start() as run:
        began_s = time.time()
        for step in range(0, 200, 10):
            run.log({"loss": 1.0}, step, time=began_s + 5 + step / 10 + 30 * (step > 100))
    goodput = latest().goodput()
    assert (goodput.steps, goodput.useful_s) == (200, pytest.approx(21, abs=0.01))
    assert goodput.startup_s >= 4
    assert goodput.other_s == pytest.approx(29, abs=0.01)
    assert (goodput.imbalance_slowdown, goodput.samples_per_s, goodput.mfu) == (None, None, None)


def test_with_no_steps_all_the_time_is_the_rest():
    start().end()
    goodput = latest().goodput()
    assert (goodput.steps, goodput.other_s) == (0, goodput.wall_s)
    with pytest.raises(provtrack.BadValueError, match="peak_flops_per_s=0"):
        latest().goodput(peak_flops_per_s=0)


@pytest.mark.slow
def test_a_models_flops_come_from_its_example_and_the_samples_of_a_step():
    torch = pytest.importorskip("torch")
    with start() as run:
        run.log_model(torch.nn.Linear(10, 20), example_input=torch.ones(2, 10))
        for step in range(5):
            run.log_phase("step", start=EPOCH_S + step, duration_s=1, step=step)
            run.log_samples(range(8), step=step)
    assert latest().goodput(peak_flops_per_s=1e5).mfu == pytest.approx(3 * 400 * 8 / 1e5)


@pytest.mark.parametrize("name", ["num_input_tokens_seen", "tokens"])
def test_a_running_total_of_tokens_is_known_though_its_last_step_is_logged_twice(name):
    with start() as run:
        for step in range(30):
            run.log_phase("step", start=EPOCH_S + step, duration_s=1, step=step)
        for step in (10, 20, 30, 30):
            run.log({name: 256 * step}, step)
    assert latest().goodput().tokens_per_s == pytest.approx(256)
