"""Attempts read in the order in which they ran, whatever stores they were written to."""

import compileall
import os
import subprocess
import sys

import pytest

import provtrack
from tests.launch.requeues import play, random_job
from tests.support import ROOT, only_run, rows, write_script

RELEASE = "be8504c"
ORDER_GAPS = {"unknown_order", "unknown_attempt"}


def differences_from_the_model(job, view):
    expected = {
        "attempts": len(job.launches),
        "status": "finished",
        "losses": job.losses(),
        "weights": job.newest_weights(),
        "ranks": {
            (number, rank)
            for number, launch in enumerate(job.launches, 1)
            for rank in range(len(launch.nodes))
        },
    }
    everything = rows(view.metrics("loss", history="all"), "attempt", "rank", "value")
    found = {
        "attempts": view.attempts,
        "status": view.status,
        "losses": dict(rows(view.metrics("loss", reduce="max"), "step", "value")),
        "weights": view.artifact_path("last.pt").read_text(),
        "ranks": {(attempt, rank) for attempt, rank, value in everything if value == attempt},
    }
    return {key: (found[key], expected[key]) for key in found if found[key] != expected[key]}


def check_jobs(seeds, tmp_path):
    n_unsure = 0
    for seed in seeds:
        job, folder = random_job(seed), tmp_path / str(seed)
        folder.mkdir()
        view = only_run(play(job, folder))
        is_unsure = any(gap.kind in ORDER_GAPS for gap in view.gaps)
        n_unsure += is_unsure
        if job.launcher or job.stores == "shared":
            assert not is_unsure, job
        # Only clocks that are further apart than the launches can make the answer a wrong guess.
        if not is_unsure or max(map(abs, job.skews_s.values())) <= 5:
            assert differences_from_the_model(job, view) == {}, job
    assert n_unsure <= len(seeds) / 4


@pytest.mark.slow
def test_random_requeues_read_as_the_model_says_or_have_a_gap(tmp_path):
    check_jobs(range(20), tmp_path)


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_many_random_requeues_read_as_the_model_says_or_have_a_gap(tmp_path):
    check_jobs(range(20, 600), tmp_path)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The folder that holds the released package, taken from the repository's history."""
    folder = tmp_path_factory.mktemp("release")
    command = ["git", "-C", ROOT, "archive", RELEASE, "provtrack"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        pytest.skip(f"This checkout lacks the commit {RELEASE}.")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    compileall.compile_dir(folder, quiet=1)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("nodes", "n_ranks", "has_slurm"), [("AAB", 1, True), ("ABA", 2, False), ("ABC", 2, False)]
)
def test_requeues_that_the_release_misordered_read_rightly(release, nodes, n_ranks, has_slurm):
    script = write_script("""
        import os, sys, time, provtrack
        assert "release" in provtrack.__file__
        number, rank, size = map(int, sys.argv[2:])
        options = dict(run_id="job", store=sys.argv[1], system_interval=None)
        run = provtrack.start_run(rank=rank, world_size=size, **options)
        os.makedirs(f"began{number}/{rank}")
        while len(os.listdir(f"began{number}")) < size:
            time.sleep(0.01)
        if number:
            run.rewind(10 * number)
        for step in range(10 * number, 10 * number + 15):
            run.log({"launch": number}, step=step)
        if rank == 0:
            open("last.pt", "w").write(f"weights {number}")
            run.log_artifact("last.pt", kind="checkpoint", step=10 * number + 9)
        run.end("finished" if number == 2 else "interrupted")
    """)
    for number, node in enumerate(nodes):
        env = os.environ | {"PYTHONPATH": str(release)}
        if has_slurm:
            env |= {"SLURM_JOB_ID": "7", "SLURM_RESTART_COUNT": str(number)}
        command = [sys.executable, script, node, str(number)]
        ranks = [
            subprocess.Popen([*command, str(rank), str(n_ranks)], env=env)
            for rank in range(n_ranks)
        ]
        assert [rank.wait(120) for rank in ranks] == [0] * n_ranks
    for node in sorted(set(nodes), reverse=True):
        provtrack.open_store(node).sync("home")

    view = only_run("home")
    assert (view.status, view.attempts, view.ranks, view.gaps) == ("finished", 3, n_ranks, [])
    launches = rows(view.metrics("launch", reduce="mean"), "step", "value", "n_ranks")
    assert launches == [(step, min(step // 10, 2), n_ranks) for step in range(35)]
    assert view.artifact_path("last.pt").read_text() == "weights 2"
