import json

import numpy as np
import pytest

import provtrack
from provtrack._cli import main
from tests.analysis.simulated_job import STEP, findings, named, replaced, simulate, slow
from tests.support import ON_LOOPBACK, TORCHRUN, latest, rows, run_script

ODD_NAMES = [("alpha", 0.01), ("beta", 0.03), ("gamma", 0.05), ("delta", 0.01)]
PASS = [("data", 0.003), ("forward", 0.007), ("backward", 0.012)]
ACCUMULATING = {"plan": [*PASS * 4, ("optimiser", 0.01)], "meet": [11]}
each_size = pytest.mark.parametrize("ranks", [2, 3, 4, 8])


@each_size
@pytest.mark.parametrize("phase", ["data", "forward", "optimiser"])
def test_the_slow_rank_is_named_and_those_that_wait_for_it_are_not(ranks, phase):
    for seed in range(5):
        (found,) = findings(simulate(slow(1, phase), ranks=ranks, seed=seed))
        assert (found["rank"], found["phase"], found["pattern"]) == (1, phase, "steady")
        assert found["cost_s"] == pytest.approx(2.0, rel=0.1)


@each_size
@pytest.mark.parametrize("noise", [0.01, 0.5])
def test_noise_alone_names_nobody(ranks, noise):
    assert [named(simulate(ranks=ranks, noise=noise, seed=s)) for s in range(10)] == [[]] * 10


def test_a_sure_but_small_lag_is_not_reported():
    assert named(simulate(slow(1, "data", 0.002), noise=0.01)) == []


def test_a_share_is_of_the_slow_ranks_time_where_the_others_do_not_wait():
    (found,) = findings(simulate(slow(1, "data", 0.9), meet=[], noise=0.01))
    assert found["share"] == pytest.approx(0.9, rel=0.02)


def test_a_slow_start_is_not_a_lag():
    assert named(simulate(slow(1, "data", 5.0, lambda step: step < 5))) == []


@each_size
@pytest.mark.parametrize("phase", ["alpha", "beta", "delta"])
def test_waiting_is_recognised_under_any_names_and_with_clocks_that_disagree(ranks, phase):
    tables = simulate(slow(0, phase), plan=ODD_NAMES, ranks=ranks)
    assert named(tables) == [(0, phase)]
    skewed = [replaced(t, time=np.array(t["time"]) + r * 7_000_013) for r, t in enumerate(tables)]
    assert named(skewed, hosts=[f"node{rank}" for rank in range(ranks)]) == [(0, phase)]


def test_waiting_for_buffers_in_forward_is_not_slowness():
    assert named(simulate(slow(1, "data"), meet=[1, 2], ranks=2)) == [(1, "data")]


def test_a_rank_that_a_broadcast_makes_wait_for_the_slow_one_is_not_named():
    tables = simulate(slow(2, "data"), noise=0.2)
    start, seconds = (
        [np.array(t[c]).astype(float) for t in tables] for c in ("time", "duration_s")
    )
    waited_s = (start[2][1::4] - start[0][1::4]).clip(0) / 1e6
    seconds[0][1::4] = waited_s + seconds[2][1::4]
    start[0][2::4], seconds[0][2::4] = start[2][2::4], seconds[2][2::4]
    tables[0] = replaced(tables[0], time=start[0].astype(int), duration_s=seconds[0])
    assert named(tables) == [(2, "data")]


def test_a_lag_is_found_when_the_collective_is_not_timed():
    plan = [("alpha", 0.01), ("beta", 0.03), (None, 0.06)]
    assert named(simulate(slow(1, "beta"), plan=plan, ranks=2)) == [(1, "beta")]


def test_several_slow_ranks_are_all_named():
    tables = simulate(slow(0, "data"), slow(3, "data"))
    assert named(tables) == [(0, "data"), (3, "data")]
    tables = simulate(slow(2, "data"), slow(5, "forward"), ranks=8)
    assert named(tables) == [(2, "data"), (5, "forward")]


@each_size
def test_slowness_in_backward_shows_when_the_collective_is_timed_apart(ranks):
    plan = [*STEP[:3], ("all_reduce", 0.01), STEP[3]]
    tables = simulate(slow(1, "backward"), plan=plan, meet=[3], ranks=ranks)
    assert named(tables) == [(1, "backward")]


@each_size
def test_slowness_that_a_collective_hides_is_not_put_on_another_rank(ranks):
    assert named(simulate(slow(1, "backward"), ranks=ranks)) == []


@each_size
def test_stalls_now_and_then_are_found(ranks):
    stalls = slow(1, "data", 0.3, lambda step: step % 10 == 9)
    (found,) = findings(simulate(stalls, ranks=ranks, steps=150))
    assert (found["rank"], found["phase"], found["pattern"]) == (1, "data", "intermittent")
    assert found["cost_s"] == pytest.approx(15 * 0.3, rel=0.25)


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize("phase", ["data", "backward"])
@pytest.mark.parametrize("label", [int, lambda step: step // 25, lambda step: None])
def test_accumulation_works_with_steps_epochs_or_neither(ranks, phase, label):
    tables = simulate(slow(1, phase, 0.006), ranks=ranks, label=label, **ACCUMULATING)
    assert named(tables) == [(1, phase)]


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize("chore", ["checkpoint", "logging", "validation"])
def test_chores_of_rank_0_are_no_alarm(ranks, chore):
    assert named(simulate(slow(0, chore, 0.1), plan=[*STEP, (chore, 1e-6)], ranks=ranks)) == []


@each_size
def test_device_time_is_used_where_the_host_only_queues_work(ranks):
    tables = [
        replaced(table, device_duration_s=table["duration_s"], duration_s=np.full(400, 1e-4))
        for table in simulate(slow(1, "forward"), ranks=ranks)
    ]
    (found,) = findings(tables)
    assert (found["rank"], found["phase"], found["clock"]) == (1, "forward", "device")


@pytest.mark.slow
def test_one_slow_rank_is_found_among_1024():
    assert named(simulate(slow(777, "data"), ranks=1024, steps=50)) == [(777, "data")]


def test_a_long_run_is_judged_from_part_of_it_and_costed_whole():
    (found,) = findings(simulate(slow(1, "forward"), steps=1000), keep_one_in=4)
    assert (found["rank"], found["cost_s"]) == (1, pytest.approx(20, rel=0.1))


def test_a_run_without_phases_says_which_call_to_add(capsys):
    provtrack.start_run().end()
    with pytest.raises(provtrack.ProvtrackError, match=r"run\.phase\("):
        latest().stragglers()
    assert main(["stragglers", "latest"]) == 2
    assert "run.phase(" in capsys.readouterr().err


def test_one_rank_has_nothing_to_be_compared_with(capsys):
    with provtrack.start_run() as run:
        run.mark("data")
    with pytest.warns(provtrack.ProvtrackWarning, match="nothing to compare"):
        assert latest().stragglers().num_rows == 0
    assert main(["stragglers", "--json"]) == 0
    out, err = capsys.readouterr()
    assert (json.loads(out), "nothing to compare" in err) == ([], True)


def nested(run, clock, step, delay_s):
    with run.phase("step", step=step):
        with run.phase("data"):
            clock.wait(0.01)
            with run.phase("decode"):
                clock.wait(0.01 + delay_s)
        with run.phase("backward"):
            clock.wait(0.1 - delay_s)


def marked(run, clock, step, delay_s):
    with run.phase("step", step=step):
        clock.wait(0.01 + delay_s)
        run.mark("decode")
        clock.wait(0.1 - delay_s)
        run.mark("backward")


@pytest.mark.slow
@pytest.mark.parametrize("train_step", [nested, marked])
def test_the_innermost_phase_is_blamed_and_attempts_add_up(clock, train_step, capsys):
    for status in ("interrupted", "finished"):
        for rank in range(2):
            run = provtrack.start_run(run_id="job", rank=rank, world_size=2, system_interval=None)
            for step in range(30):
                train_step(run, clock, step, 0.02 * rank)
            run.end(status)
    (found,) = latest().stragglers().to_pylist()
    assert (found["rank"], found["phase"], found["attempts"]) == (1, "decode", [1, 2])
    assert found["cost_s"] == pytest.approx(60 * 0.02, rel=0.01)
    assert main(["stragglers", "job", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == [found]
    assert main(["stragglers", "job"]) == 0
    assert capsys.readouterr().out.split("\n")[1].split()[:3] == ["1", found["host"], "decode"]


def test_a_checkpoint_between_two_marks_is_not_charged_to_the_second(clock):
    for rank in range(4):
        with provtrack.start_run(run_id="job", rank=rank, world_size=4) as run:
            for step in range(30):
                clock.wait(0.01)
                if rank == 0:
                    with run.phase("checkpoint"):
                        clock.wait(0.5)
                run.mark("data", step=step)
                clock.wait(0.1 if rank == 0 else 0.6)
                run.mark("backward", step=step)
    assert latest().stragglers().num_rows == 0


@pytest.mark.slow
def test_real_ddp_names_the_rank_whose_loader_is_slow_and_otherwise_none():
    pytest.importorskip("torch")
    script = """
        import time, torch, torch.distributed as dist, provtrack

        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
        for name, slow_rank in (("even", None), ("uneven", 2)):
            with provtrack.start_run(name, system_interval=None) as run:
                for step in range(24):
                    with run.phase("data", step=step):
                        time.sleep(0.04 if run.rank == slow_rank else 0.005)
                    with run.phase("forward", step=step):
                        time.sleep(0.15)
                        loss = model(torch.ones(4)).sum()
                    with run.phase("backward", step=step):
                        loss.backward()
        dist.destroy_process_group()
    """
    run_script(script, launcher=[*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=4"])
    store = provtrack.open_store()
    assert rows(store.run("uneven").stragglers(), "rank", "phase") == [(2, "data")]
    assert store.run("even").stragglers().num_rows == 0
