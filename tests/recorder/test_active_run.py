import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import provtrack
from tests.support import column, latest, run_script, write_script


def test_a_second_start_names_the_open_run_and_merges_nothing():
    first = provtrack.start_run()
    with pytest.raises(RuntimeError, match=rf"{first.id} is still open.*end_run\(\)"):
        provtrack.start_run()
    provtrack.log({"x": 1})
    provtrack.end_run()
    with provtrack.start_run():
        provtrack.log({"x": 2})
    assert [column(view.metrics()) for view in provtrack.open_store().runs()] == [[2], [1]]


def test_threads_with_a_trial_each_never_mix_and_a_helper_must_choose():
    both_open, checked = threading.Barrier(3), threading.Barrier(3)

    def trial(number):
        provtrack.start_run(name=f"trial {number}")
        both_open.wait()
        for _ in range(500):
            provtrack.log({"x": number})
        checked.wait()
        provtrack.end_run()
        provtrack.end_run()

    with ThreadPoolExecutor(3) as pool:
        trials = [pool.submit(trial, number) for number in (1, 2)]
        both_open.wait()
        error = pool.submit(provtrack.log, {"x": 0}).exception()
        checked.wait()
    assert "unclear which one is meant" in str(error)
    assert [each.result() for each in trials] == [None, None]
    for number in (1, 2):
        assert column(provtrack.open_store().run(f"trial {number}").metrics()) == [number] * 500


@pytest.mark.parametrize("flush_interval", [0.1, 0])
def test_helper_threads_share_the_only_run_and_lose_nothing(flush_interval):
    def helper(name):
        for step in range(5000):
            provtrack.log_metric(name, step, step)

    with provtrack.start_run(flush_interval=flush_interval), ThreadPoolExecutor(4) as pool:
        list(pool.map(helper, "abcd"))
    for name in "abcd":
        assert column(latest().metrics(name), "int_value") == list(range(5000))


def test_disabled_makes_every_call_do_nothing(monkeypatch, store):
    monkeypatch.setenv("PROVTRACK_DISABLED", "1")
    monkeypatch.setenv("RANK", "3")
    monkeypatch.setenv("WORLD_SIZE", "4")
    provtrack.log({"x": 1})
    with provtrack.start_run() as run:
        run.log({"x": object()})
        provtrack.log_artifact("missing")
        assert provtrack.use_artifact("missing") == "missing"
        provtrack.flush()
    assert run.rank == 3
    assert not store.exists()


@pytest.mark.slow
def test_fifty_jobs_with_equal_seeds_and_pids_stay_apart():
    script = write_script(
        """
        import os, random, provtrack, provtrack._recorder.start
        for _ in range(50):
            if os.fork() == 0:
                random.seed(0)
                os.getpid = lambda: 7
                run = provtrack.start_run(system_interval=None)
                run.log({"x": 1})
                run.flush()
                os._exit(0)
        assert [os.wait()[1] for _ in range(50)] == [0] * 50
        """
    )
    subprocess.run([sys.executable, script], check=True)
    views = provtrack.open_store().runs()
    assert [(view.attempts, column(view.metrics())) for view in views] == [(1, [1])] * 50


def test_starting_a_run_keeps_no_local_of_its_caller_alive():
    run_script("""
        import gc, weakref, provtrack
        def train():
            model = type("Model", (), {})()
            provtrack.start_run()
            return weakref.ref(model)
        provtrack.start_run().end()
        gc.disable()
        assert train()() is None
    """)


def test_a_run_is_open_until_it_has_ended():
    with provtrack.start_run() as run:
        assert run.is_open
    assert not run.is_open


def test_a_run_that_is_not_activated_is_open_beside_the_active_one():
    with provtrack.start_run(name="main") as main:
        with provtrack.start_run(name="side", activate=False) as side:
            side.log({"x": 2})
            provtrack.log({"x": 1})
            with ThreadPoolExecutor(1) as pool:
                assert pool.submit(provtrack.active_run).result() is main
        assert provtrack.active_run() is main
    store = provtrack.open_store()
    assert [column(store.run(name).metrics()) for name in ("main", "side")] == [[1], [2]]


def test_a_run_that_is_not_activated_is_out_of_reach_of_the_module_functions():
    with provtrack.start_run(activate=False) as side:
        assert provtrack.active_run() is None
        provtrack.end_run()
        with provtrack.start_run() as main:
            assert provtrack.active_run() is main
        assert side.is_open


def test_active_run_can_answer_none_where_the_choice_is_unclear():
    runs = []
    for _ in range(2):
        with ThreadPoolExecutor(1) as pool:
            runs.append(pool.submit(provtrack.start_run).result())
    with ThreadPoolExecutor(1) as pool, runs[0], runs[1]:
        assert isinstance(pool.submit(provtrack.active_run).exception(), provtrack.RunStateError)
        assert pool.submit(provtrack.active_run, strict=False).result() is None
