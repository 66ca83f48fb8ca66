import pytest

import provtrack
from tests.launch.checks import (
    LOG_RANK,
    LOG_RANK_IN_A_GROUP,
    MPIRUN,
    PYTHON,
    assert_one_run_of,
    endings,
    runs_by_name,
)
from tests.support import only_run, rows, write_script

pytestmark = pytest.mark.slow


def test_mpirun_ranks_in_a_process_group_make_one_run(mpi):
    pytest.importorskip("torch")
    script = write_script(LOG_RANK_IN_A_GROUP)
    mpi.run(*MPIRUN, "-n", 2, PYTHON, script, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
    assert_one_run_of(2, "mpirun", only_run())


def test_runs_and_scripts_in_a_row_stay_apart_though_a_rank_starts_after_the_other_ended(mpi):
    script = write_script(
        """
        import sys, provtrack
        for name in sys.argv[1:]:
            with provtrack.start_run(name=name) as run:
                run.log({"x": run.rank})
        """
    )
    shell = f"""
        until [ $OMPI_COMM_WORLD_RANK = 1 ] || [ -e ended ]; do sleep 0.1; done
        {PYTHON} {script} a b && {PYTHON} {script} c && touch ended
    """
    mpi.run(*MPIRUN, "-n", 2, "sh", "-c", shell)
    runs = runs_by_name()
    assert sorted(runs) == ["a", "b", "c"]
    for view in runs.values():
        assert_one_run_of(2, "mpirun", view)


def test_two_mpirun_jobs_that_start_together_stay_apart(mpi):
    script = write_script(
        """
        import glob, os, sys, time
        from provtrack import start_run
        open(f"ready{os.getpid()}", "w").close()
        while len(glob.glob("ready*")) < 4:
            time.sleep(0.01)
        with start_run(name=sys.argv[1]) as run:
            run.log({"x": run.rank, sys.argv[1]: 1})
        """
    )
    jobs = []
    for name in "ab":  # two mpiruns race to make one temporary folder
        (mpi.folder / name).mkdir()
        env = {"TMPDIR": str(mpi.folder / name)}
        jobs.append(mpi.start(*MPIRUN, "-n", 2, PYTHON, script, name, env=env))
    for job in jobs:
        job.finish()
    runs = runs_by_name()
    assert sorted(runs) == ["a", "b"]
    for name, view in runs.items():
        assert_one_run_of(2, "mpirun", view)
        assert rows(view.metrics(name), "rank") == [(0,), (1,)]


def test_a_killed_mpirun_rank_leaves_a_crashed_run_that_the_next_job_does_not_resume(mpi):
    script = write_script(
        """
        import glob, os, signal, time, provtrack
        run = provtrack.start_run(name="killed")
        run.log({"x": run.rank})
        run.flush()
        open(f"ready{run.rank}", "w").close()
        while run.rank != 1 or len(glob.glob("ready*")) < 3:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)
        """
    )
    mpi.run(*MPIRUN, "-n", 3, PYTHON, script, code=137)
    mpi.run(*MPIRUN, "-n", 2, PYTHON, write_script(LOG_RANK), "next")

    # Only the machine that it ran on knows at once that a rank has gone.
    status = "import provtrack; print(provtrack.open_store().run('killed').status)"
    assert mpi.run(PYTHON, "-c", status) == "crashed\n"
    store = provtrack.open_store()
    assert rows(store.run("killed").metrics("x"), "rank", "value") == [(0, 0), (1, 1), (2, 2)]
    assert_one_run_of(2, "mpirun", store.run("next"))


def test_a_run_is_resumed_by_id_with_another_world_size(mpi, monkeypatch):
    script = write_script(
        """
        import sys, provtrack
        run = provtrack.start_run()
        if run.attempt == 2:
            run.rewind(1)
        for step in (0, 1, 2) if run.attempt == 1 else (1,):
            run.log({"x": run.attempt}, step=step)
        run.end(sys.argv[1])
        """
    )
    monkeypatch.setenv("PROVTRACK_RUN_ID", "resized")
    mpi.run(*MPIRUN, "-n", 3, PYTHON, script, "interrupted")
    mpi.run(*MPIRUN, "-n", 2, PYTHON, script, "finished")
    view = only_run()
    assert endings(view) == [("interrupted", 3), ("finished", 2)]
    reduced = view.metrics("x", reduce="mean")
    assert rows(reduced, "step", "value", "n_ranks") == [(0, 1, 3), (1, 2, 2)]
