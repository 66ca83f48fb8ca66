import textwrap

import pytest

import provtrack
from tests.launch.checks import (
    PYTHON,
    assert_one_run_of,
    attempts,
    endings,
    failing_once,
    runs_by_name,
)
from tests.support import ON_LOOPBACK, TORCHRUN, only_run, rows, run_script, write_script

pytest.importorskip("torch")

TWO_RANKS = [*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=2"]

FAILS_ONCE = failing_once('run.log({"x": run.attempt}, step=0)')


@pytest.mark.slow
def test_a_restart_by_torchrun_is_the_second_attempt_of_the_run_that_failed():
    run_script(FAILS_ONCE, launcher=[*TWO_RANKS, "--max-restarts=1"])
    view = only_run()
    assert endings(view) == [("failed", 2), ("finished", 2)]
    stopped, failed = attempts(view)[0].ranks
    assert (stopped.status, failed.failure.message) == ("interrupted", "out of luck")
    assert rows(view.metrics("x"), "rank", "attempt", "value") == [(0, 2, 2), (1, 2, 2)]
    assert view.metrics("x", history="all").num_rows == 4


@pytest.mark.slow
def test_a_restart_is_the_second_attempt_though_torchrun_shares_no_store(monkeypatch):
    monkeypatch.setenv("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")
    joins = "import torch.distributed as dist; dist.init_process_group('gloo')\n"
    run_script(joins + textwrap.dedent(FAILS_ONCE), launcher=[*TWO_RANKS, "--max-restarts=1"])
    assert endings(only_run()) == [("failed", 2), ("finished", 2)]


@pytest.mark.slow
def test_a_second_torchrun_on_the_same_port_leaves_the_failed_run_alone(nodes):
    script = write_script(FAILS_ONCE)
    for restarts, code in [(0, 1), (1, 0)]:
        options = ["--nproc-per-node=2", "--master-port=29500", f"--max-restarts={restarts}"]
        nodes[0].run(*TORCHRUN, *options, script, code=code)
    views = provtrack.open_store().runs()
    assert sorted(map(endings, views)) == [[("failed", 2)], [("finished", 2)]]


@pytest.mark.slow
def test_scripts_in_a_row_in_one_torchrun_are_neither_mixed_nor_taken_for_a_restart():
    """Rank 0 starts its first script only after rank 1 has ended its second."""
    script = write_script(
        """
        import sys, provtrack
        run = provtrack.start_run(name=sys.argv[1])
        run.log({"x": run.rank})
        run.end(sys.argv[1])
        """
    )
    run_script(
        f"""
        until [ $RANK = 1 ] || [ -e ended ]; do sleep 0.1; done
        {PYTHON} {script} failed && {PYTHON} {script} finished && touch ended
        """,
        launcher=[*TWO_RANKS, "--max-restarts=1", "--no-python", "sh"],
        name="both.sh",
    )
    runs = runs_by_name()
    assert sorted(runs) == ["failed", "finished"]
    assert (endings(runs["failed"]), runs["failed"].ranks) == ([("failed", 2)], 2)
    assert_one_run_of(2, "torchrun", runs["finished"])


@pytest.mark.slow
def test_a_program_that_a_torchrun_rank_starts_records_a_run_of_its_own():
    run_script(
        """
        import subprocess, sys, provtrack
        with provtrack.start_run(name="ranks") as run:
            run.log({"x": run.rank})
            if run.rank == 1:
                child = "import provtrack; provtrack.start_run(name='child').log({'x': 0})"
                subprocess.run([sys.executable, "-c", child], check=True)
        """,
        launcher=TWO_RANKS,
    )
    runs = runs_by_name()
    assert_one_run_of(2, "torchrun", runs["ranks"])
    assert_one_run_of(1, None, runs["child"])
