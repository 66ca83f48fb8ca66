import sys
from pathlib import Path

import pytest

import provtrack
from tests.launch.checks import (
    LOG_RANK,
    LOG_RANK_IN_A_GROUP,
    MPIRUN,
    PYTHON,
    assert_one_run_of,
    attempts,
    endings,
    runs_by_name,
    wait_for_files,
)
from tests.support import (
    ON_LOOPBACK,
    ROOT,
    TORCHRUN,
    column,
    only_run,
    rows,
    wait_until,
    write_script,
)

# Logs `trial`, then waits to be stopped unless the job has been requeued.
UNTIL_STOPPED = """
    import os, sys, time, provtrack
    env, task = os.environ, int(os.environ["SLURM_PROCID"])
    trial = int(env.get("TRIAL", task))
    with provtrack.start_run({}) as run:
        run.log({{"trial": trial}})
        if "SLURM_RESTART_COUNT" not in env and "--short" not in sys.argv:
            open(f"ready{{os.getpid()}}", "w").close()
            time.sleep(600)
"""
# Slurm takes a job to have stopped when its batch shell has.
OUTLIVE_CHILDREN = "trap 'wait; exit' TERM"


def requeue_when_ready(slurm, job, processes):
    wait_for_files("ready*", processes)
    slurm.requeue(job)
    slurm.finish(job)


@pytest.mark.slow
@pytest.mark.parametrize("mpi_plugin", ["none", "pmi2"])
def test_tasks_of_srun_are_separate_runs(slurm, mpi_plugin):
    slurm.run("srun", "-n3", f"--mpi={mpi_plugin}", PYTHON, "-Werror", write_script(LOG_RANK))
    views = provtrack.open_store().runs()
    assert len(views) == 3
    for view in views:
        assert_one_run_of(1, "slurm", view)


@pytest.mark.slow
def test_tasks_in_a_process_group_make_one_run(slurm):
    pytest.importorskip("torch")
    script = write_script(LOG_RANK_IN_A_GROUP)
    slurm.run("srun", "-n3", PYTHON, script, "SLURM_PROCID", "SLURM_NTASKS")
    assert_one_run_of(3, "slurm", only_run())


@pytest.mark.slow
def test_tasks_with_a_run_id_make_one_run(slurm):
    slurm.run("srun", "-n3", PYTHON, write_script(LOG_RANK), env={"PROVTRACK_RUN_ID": "shared"})
    assert only_run().id == "shared"
    assert_one_run_of(3, "slurm", only_run())


@pytest.mark.slow
def test_tasks_that_give_their_rank_make_one_run_a_step(slurm):
    script = write_script(
        """
        import os, provtrack
        step, task = os.environ["SLURM_STEP_ID"], int(os.environ["SLURM_PROCID"])
        provtrack.start_run(name=step, rank=task).log({"x": task})
        """
    )
    slurm.finish(slurm.submit(f"srun {PYTHON} {script}\nsrun {PYTHON} {script}", "-n3"))
    runs = runs_by_name()
    assert sorted(runs) == ["0", "1"]
    for view in runs.values():
        assert_one_run_of(3, "slurm", view)


@pytest.mark.slow
def test_tasks_that_each_spawn_a_process_group_are_a_run_each(slurm):
    """Each group is as large as the step, and the first task's rank 0 is the last to start."""
    pytest.importorskip("torch")
    script = write_script(
        """
        import os, time, provtrack, torch.distributed as dist, torch.multiprocessing as mp

        def main(rank, task):
            dist.init_process_group("gloo", f"file://{os.getcwd()}/{task}", rank=rank, world_size=2)
            while (task, rank) == ("0", 0) and not os.path.exists("ended-1-0"):
                time.sleep(0.01)
            while (task, rank) == ("1", 1) and not os.path.exists("ended-0-1"):
                time.sleep(0.01)
            with provtrack.start_run(name=task) as run:
                run.log({"x": rank, "task": int(task)})
            open(f"ended-{task}-{rank}", "w").close()
            dist.barrier()
            dist.destroy_process_group()

        if __name__ == "__main__":
            mp.start_processes(main, (os.environ["SLURM_PROCID"],), 2, start_method="fork")
        """
    )
    slurm.run("srun", "-n2", PYTHON, script)
    tasks = {name: column(view.metrics("task")) for name, view in runs_by_name().items()}
    assert tasks == {"0": [0, 0], "1": [1, 1]}


@pytest.mark.slow
@pytest.mark.parametrize(
    "shell",
    [
        "sbatch -n3",
        "srun -n1 sbatch -n3",
        "salloc -n3 srun --interactive --preserve-env",
    ],
    ids=["batch", "batch submitted from a step", "interactive"],
)
def test_a_jobs_own_shell_is_a_world_of_one(slurm, shell):
    job = write_script(f"#!/bin/sh\n{PYTHON} -Werror {write_script(LOG_RANK)}", "job.sh")
    job.chmod(0o755)
    slurm.run(*shell.split(), job, env={"PROVTRACK_RUN_ID": "shell"})
    wait_until(lambda: slurm.run("squeue", "--noheader") == "", 200)
    assert_one_run_of(1, "slurm", only_run())
    assert endings(only_run()) == [("finished", 1)]


@pytest.mark.slow
def test_a_cancelled_job_is_interrupted_and_keeps_its_points(slurm):
    job = slurm.submit(f"srun {PYTHON} {write_script(UNTIL_STOPPED.format('rank=task'))}", "-n2")
    wait_for_files("ready*", 2)
    slurm.run("scancel", job)
    slurm.finish(job, "CANCELLED")
    (attempt,) = attempts(view := only_run())
    assert [view.status, *(rank.status for rank in attempt.ranks)] == ["interrupted"] * 3
    assert rows(view.metrics("trial"), "rank", "value") == [(0, 0), (1, 1)]


@pytest.mark.slow
def test_the_manuals_script_for_local_stores_syncs_a_job_that_is_cancelled(slurm, tmp_path):
    section = (ROOT / "docs/guides/clusters.md").read_text().partition("## A store on each node")[2]
    script = section.split("```")[1].removeprefix("sh").replace("/tmp/", f"{tmp_path}/")
    write_script(UNTIL_STOPPED.format(""))
    job = slurm.submit(f'HOME={tmp_path} PATH="{Path(sys.executable).parent}:$PATH"{script}', "-n2")
    wait_for_files("ready*", 2)
    slurm.run("scancel", job)
    slurm.finish(job, "CANCELLED")
    view = only_run(tmp_path / "provruns")
    assert (view.id, endings(view)) == (f"job-{job}", [("interrupted", 2)])
    assert rows(view.metrics("trial"), "rank", "value") == [(0, 0), (1, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("tasks_after", [pytest.param(2, marks=pytest.mark.slow), 1])
def test_a_requeued_job_continues_its_run_with_as_many_ranks_as_it_now_has(slurm, tasks_after):
    script = write_script(UNTIL_STOPPED.format("rank=task"))
    job = slurm.submit(
        f"""
        if [ -z "$SLURM_RESTART_COUNT" ]; then srun {PYTHON} {script}
        else srun -n{tasks_after} {PYTHON} {script} --from-checkpoint; fi
        """,
        "-n2",
    )
    requeue_when_ready(slurm, job, 2)
    assert endings(view := only_run()) == [("interrupted", 2), ("finished", tasks_after)]
    expected = [(1, 0), (1, 1), *((2, rank) for rank in range(tasks_after))]
    assert sorted(rows(view.metrics("trial"), "attempt", "rank")) == expected


def trials():
    """For each run, the trial that each of its attempts logged."""
    return sorted(column(view.metrics("trial")) for view in provtrack.open_store().runs())


@pytest.mark.slow
def test_each_task_of_a_requeued_job_continues_its_own_run(slurm):
    job = slurm.submit(f"srun {PYTHON} {write_script(UNTIL_STOPPED.format(''))}", "-n3")
    requeue_when_ready(slurm, job, 3)
    assert trials() == [[0, 0], [1, 1], [2, 2]]
    for view in provtrack.open_store().runs():
        assert endings(view) == [("interrupted", 1), ("finished", 1)]


@pytest.mark.slow
def test_trials_of_a_requeued_job_find_their_runs_by_params_and_reopen_no_finished_one(slurm):
    script = write_script(UNTIL_STOPPED.format("params={'trial': trial}"))
    job = slurm.submit(
        f"""
        {OUTLIVE_CHILDREN}
        TRIAL=0 {PYTHON} {script} --short
        for trial in 1 2; do TRIAL=$trial {PYTHON} {script} & done
        wait
        """
    )
    requeue_when_ready(slurm, job, 2)
    assert trials() == [[0], [0], [1, 1], [2, 2]]


@pytest.mark.slow
def test_trials_that_cannot_be_told_apart_start_new_runs_and_say_so(slurm):
    script = write_script(UNTIL_STOPPED.format(""))
    job = slurm.submit(
        f"{OUTLIVE_CHILDREN}\nfor trial in 1 2; do TRIAL=$trial {PYTHON} {script} & done; wait"
    )
    requeue_when_ready(slurm, job, 2)
    assert trials() == [[1], [1], [2], [2]]
    assert Path("job.log").read_text().count("its own name= or params=") == 2


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["torchrun", "mpirun"])
def test_a_launcher_in_a_requeued_job_continues_its_run(slurm, request, launcher):
    if launcher == "torchrun":
        pytest.importorskip("torch")
        command = ["srun", "-n1", *TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=2"]
    else:
        request.getfixturevalue("mpi")
        command = [*MPIRUN, "-n", "2", PYTHON]
    job = slurm.submit(f"exec {' '.join(command)} {write_script(UNTIL_STOPPED.format(''))}", "-n2")
    requeue_when_ready(slurm, job, 2)
    view = only_run()
    assert (view.status, view.attempts, view.ranks) == ("finished", 2, 2)
    assert [(a.launcher, len(a.ranks)) for a in attempts(view)] == [(launcher, 2)] * 2


@pytest.mark.long
def test_ranks_that_start_a_minute_late_join_their_runs_under_every_launcher(slurm, mpi):
    pytest.importorskip("torch")
    script = write_script(
        """
        import os, sys, time, provtrack
        name, rank = sys.argv[1], int(os.environ[sys.argv[2]])
        if rank == 0:
            while not os.path.exists(name):
                time.sleep(0.1)
            time.sleep(61)
        with provtrack.start_run(name=name, rank=rank if name == "slurm" else None) as run:
            run.log({"x": rank})
        open(name, "w").close()
        """
    )
    jobs = [
        slurm.start("srun", "-n2", PYTHON, script, "slurm", "SLURM_PROCID"),
        mpi.start(*MPIRUN, "-n", 2, PYTHON, script, "mpirun", "OMPI_COMM_WORLD_RANK"),
        mpi.start(*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=2", script, "torchrun", "RANK"),
    ]
    for job in jobs:
        job.finish()
    runs = runs_by_name()
    assert sorted(runs) == ["mpirun", "slurm", "torchrun"]
    for name, view in runs.items():
        assert_one_run_of(2, name, view)
