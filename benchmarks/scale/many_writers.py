"""The cases of a run with many writers, and of a new process's first read."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

import provtrack
from benchmarks.scale import joining, stores
from benchmarks.scale.trial import Case, Watch, expect

_MAX_FILES = 100
_READ_ONE_SERIES = """\
import sys, provtrack
print(provtrack.open_store(sys.argv[1]).run("series").metrics(sys.argv[2]).num_rows)
"""


def requeued_summary(watch: Watch, folder: Path, attempts: int) -> None:
    with watch:
        summary = provtrack.open_store(folder / "store").run("job").summary("loss")
    steps = range(attempts * joining._KEPT_STEPS + joining._LOST_STEPS)
    means = [stores.rank_loss((joining._RANKS - 1) / 2, step) for step in steps]
    expect("steps", (summary.count, summary.last_step), (len(steps), steps[-1]))
    _expect_extremes(summary.model_dump(), means)


def _expect_extremes(summary: dict[str, float], means: list[float]) -> None:
    found = [summary[field] for field in ("last", "min", "max")]
    expect("values", np.allclose(found, [means[-1], min(means), max(means)], rtol=1e-12), True)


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
    loss = next(row for row in rows if row[:1] == ["loss"])
    means = [stores.rank_loss((ranks - 1) / 2, step) for step in range(stores.RANK_STEPS)]
    printed, wanted = list(map(float, loss[1:])), [len(means), means[-1], min(means), max(means)]
    expect("loss", np.allclose(printed, wanted, rtol=1e-5), True)


def first_series(watch: Watch, folder: Path, values: int) -> None:
    """From the start of the interpreter to its end."""
    output = watch.python("-c", _READ_ONE_SERIES, folder / "store", stores.NAMES[3])
    expect("count", int(output), values // len(stores.NAMES))


CASES = [
    Case(requeued_summary, "attempts x 32, a summary", joining.preempted, 200, 1, uses_cache=True),
    Case(pack_attempts, "attempts x 32, packed", joining.preempted, 200),
    Case(pack_ranks, "ranks packed", stores.job, 1024),
    Case(show_ranks, "ranks, `provtrack show`", stores.job, 16_384, 10, uses_cache=True),
    Case(first_series, "values, in a new process", stores.series, 200_000, 0.2),
]
