"""The cases of a run with many writers, and of a new process's first read."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import provtrack
from benchmarks.scale import stores
from benchmarks.scale.trial import Case, Watch, expect
from provtrack._format.derived import Summary

RANKS = 32
_KEPT_STEPS = 20  # of each attempt, which logs a few more that the next one does again
_LOST_STEPS = 5
_MAX_FILES = 100
_READ_ONE_SERIES = """\
import sys, provtrack
print(provtrack.open_store(sys.argv[1]).run("series").metrics(sys.argv[2]).num_rows)
"""


def _loss(attempt: int, rank: float, step: int) -> float:
    return 1 / (step + 1) + rank / 1024 + attempt % 3


def _attempt(folder: Path, attempt: int) -> None:
    """Run all the ranks of an attempt in this process, until SIGTERM ends it."""
    options = {"store": folder / "store", "run_id": "job", "resume": "allow", "world_size": RANKS}
    first = attempt * _KEPT_STEPS
    for rank in range(RANKS):
        run = provtrack.start_run(
            **options, rank=rank, system_interval=None, activate=False, hooks=True
        )
        run.rewind(first)
        for step in range(first, first + _KEPT_STEPS + _LOST_STEPS):
            run.log({"loss": _loss(attempt, rank, step), "lr": 0.1}, step=step)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(60)


def requeued(folder: Path, attempts: int) -> None:
    """A job that waits for its next turn. No attempt had time to compact its journals."""
    provtrack.start_run  # noqa: B018 (imported once, and not in each child)
    for attempt in range(attempts):
        child = os.fork()
        if child == 0:
            try:
                _attempt(folder, attempt)
            finally:
                os._exit(1)
        expect("end", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), -signal.SIGTERM)


def _expect_requeued(summary: Summary, attempts: int) -> None:
    steps = range(attempts * _KEPT_STEPS + _LOST_STEPS)
    means = [_loss(min(s // _KEPT_STEPS, attempts - 1), (RANKS - 1) / 2, s) for s in steps]
    expect("steps", (summary.count, summary.last_step), (len(steps), steps[-1]))
    found, wanted = [summary.last, summary.min, summary.max], [means[-1], min(means), max(means)]
    expect("values", np.allclose(found, wanted, rtol=1e-12), True)


def requeued_summary(watch: Watch, folder: Path, attempts: int) -> None:
    with watch:
        summary = provtrack.open_store(folder / "store").run("job").summary("loss")
    _expect_requeued(summary, attempts)


def _pack(watch: Watch, folder: Path) -> None:
    """Compact a copy of the store, and compare it with the original."""

    def answers(store: Path) -> tuple[object, ...]:
        view = provtrack.open_store(store).run("job")
        digest = view.verify(store_only=True).digest
        expect("digest", digest is None, False)
        return digest, view.status, view.attempts, view.metrics("loss", reduce="mean")

    with tempfile.TemporaryDirectory() as temporary:
        store = shutil.copytree(folder / "store", Path(temporary, "store"))
        with watch:
            provtrack.open_store(store).compact()
        n_files = len(list((store / "runs").rglob("*")))
        expect(f"count of files, {n_files}", n_files < _MAX_FILES, True)
        expect("answers", answers(store), answers(folder / "store"))


def pack_ranks(watch: Watch, folder: Path, ranks: int) -> None:
    _pack(watch, folder)


def pack_attempts(watch: Watch, folder: Path, attempts: int) -> None:
    _pack(watch, folder)


def show_ranks(watch: Watch, folder: Path, ranks: int) -> None:
    page = watch.command(folder, "show", "job")
    rows = [line.split() for line in page.splitlines()]
    expect("ranks", [f"0-{ranks - 1}", "finished"] in [row[:2] for row in rows], True)
    command = [sys.executable, "-m", "provtrack", "--store", folder / "store", "show", "--json"]
    metrics = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["metrics"]
    expect("loss", metrics, None)


def first_series(watch: Watch, folder: Path, values: int) -> None:
    """From the start of the interpreter to its end."""
    output = watch.python("-c", _READ_ONE_SERIES, folder / "store", stores.NAMES[3])
    expect("count", int(output), values // len(stores.NAMES))


CASES = [
    Case(requeued_summary, "attempts x 32, a summary", requeued, 200, 1, uses_cache=True),
    Case(pack_attempts, "attempts x 32, packed", requeued, 200),
    Case(pack_ranks, "ranks packed", stores.job, 1024),
    Case(show_ranks, "ranks, `provtrack show`", stores.job, 16_384, 10, uses_cache=True),
    Case(first_series, "values, in a new process", stores.series, 200_000, 0.2),
]
