"""What the tests of every launcher run, and what they ask of the result."""

import json
import sys
import textwrap
from pathlib import Path

import provtrack
from provtrack._format.paths import RunPaths
from provtrack._storage.run import RunRecord
from tests.support import column, rows, wait_until

PYTHON = sys.executable
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
MPIRUN += ["--mca", "oob_tcp_if_include", "lo"]

LOG_RANK = """
    import sys, provtrack
    with provtrack.start_run(name=sys.argv[1] if sys.argv[1:] else None) as run:
        run.log({"x": run.rank})
"""

# Takes the names of the variables that hold the rank and the world size.
LOG_RANK_IN_A_GROUP = """
    import os, sys, provtrack, torch.distributed as dist
    rank, size = (int(os.environ[name]) for name in sys.argv[1:])
    dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=rank, world_size=size)
    with provtrack.start_run() as run:
        run.log({"x": rank})
    dist.barrier()
    dist.destroy_process_group()
"""


def failing_once(before, after=""):
    """A script whose rank 1 fails in the first attempt, once rank 0 too has run `before`."""
    return f"""
    import os, pathlib, time, provtrack
    is_first = not os.path.exists("failed")
    with provtrack.start_run() as run:
        {before}
        if is_first and run.rank == 0:
            open("ready", "w").close()
            time.sleep(600)
        if is_first:
            while not os.path.exists("ready"):
                time.sleep(0.01)
            open("failed", "w").close()
            raise RuntimeError("out of luck")
{textwrap.indent(textwrap.dedent(after), " " * 8)}"""


def assert_one_run_of(n_ranks, launcher, view):
    assert (view.status, view.attempts, view.ranks) == ("finished", 1, n_ranks)
    assert rows(view.metrics("x"), "rank", "value") == [(r, r) for r in range(n_ranks)]
    assert set(column(view.system("memory_rss_bytes"), "rank")) == set(range(n_ranks))
    assert len(set(column(view.system("memory_total_bytes"), "rank"))) == 1
    summary = json.loads((view.path / "run.json").read_bytes())
    assert summary["attempts"][0]["launcher"] == launcher
    assert len(summary["attempts"][0]["ranks"]) == n_ranks
    assert summary["notices"] == []
    assert list(view.path.glob("journal/*")) == []


def attempts(view):
    return RunRecord(RunPaths(view.path)).summary().attempts


def endings(view):
    """The status and the world size of each attempt."""
    return [(attempt.status, attempt.world_size) for attempt in attempts(view)]


def runs_by_name(store=None):
    views = provtrack.open_store(store).runs()
    assert len({view.name for view in views}) == len(views), views
    return {view.name: view for view in views}


def wait_for_files(pattern, count):
    wait_until(lambda: len(list(Path().glob(pattern))) >= count, 200)
