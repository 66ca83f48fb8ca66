"""The stores that are read. The real writer makes each, and every value follows from its place."""

import contextlib
import functools
import multiprocessing
import shutil
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np

import provtrack
from benchmarks.scale.trial import Maker

NAMES = [f"metric_{index}" for index in range(10)]
SHORT_CHAIN = 5
RANK_STEPS = 100
NAME_STEPS = 3
_BATCH_CALLS = 10_000
_WORKERS = 4  # a run's end waits for the disk
_SCRIPT = """\
import importlib, pathlib, sys
from benchmarks.scale import stores
if __name__ == "__main__":
    module, name, size, folder = sys.argv[1:]
    stores.build(getattr(importlib.import_module(module), name), int(size), pathlib.Path(folder))
"""


def trial_params(number: int) -> dict[str, object]:
    more = {f"param{n}": number % (n + 2) for n in range(17)}
    return {"number": number, "lr": 10.0 ** -(number % 5), "optim": f"optim{number % 3}", **more}


def accuracy(number: int) -> float:
    return number * 37 % 100 / 100


def saved(name: str, number: int) -> str:
    return f"{name} of trial {number}"


def trials(folder: Path, runs: int, worker: int) -> None:
    (own := folder / f"worker{worker}").mkdir()
    for number in range(worker, runs, _WORKERS):
        options = {"name": f"trial-{number}", "params": trial_params(number)}
        with provtrack.start_run("sweep", store=folder / "store", **options) as run:
            run.define_metric("accuracy", best="max")
            for step in range(10):
                run.log({"loss": 1 / (step + 1), "lr": 0.1}, step=step, context="train")
            run.log({"accuracy": accuracy(number), "loss": 0.5}, step=9, context="validation")
            # The short chain first, since a save descends from all that was used before it.
            for name, first in (("short.pt", runs - SHORT_CHAIN), ("long.pt", 0)):
                if number > first:
                    (own / name).write_text(saved(name, number - 1))
                    run.use_artifact(own / name)
                if number >= first:
                    (own / name).write_text(saved(name, number))
                    run.log_artifact(own / name, kind="checkpoint", step=9)


def sweep(folder: Path, runs: int) -> None:
    """`long.pt` descends from a save of every run, and `short.pt` from those of the last few."""
    with ProcessPoolExecutor(_WORKERS, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(functools.partial(trials, folder, runs), range(_WORKERS)))
    for name in ("short.pt", "long.pt"):
        (folder / name).write_text(saved(name, runs - 1))


def rank_loss(rank: float, step: int) -> float:
    return 1 / (step + 1) + rank / 1024


def job(folder: Path, ranks: int) -> None:
    """Rank 0 outlasts the others, as in a real job, so that the run is summed up only once."""

    def train(rank: int, stack: contextlib.ExitStack) -> None:
        options = {"run_id": "job", "rank": rank, "world_size": ranks}
        run = stack.enter_context(provtrack.start_run(store=folder / "store", **options))
        for step in range(RANK_STEPS):
            with run.phase("step", step=step):
                run.log({"loss": rank_loss(rank, step), **dict.fromkeys(NAMES[1:], 0.5)}, step=step)

    def others() -> None:
        for rank in range(1, ranks):
            with contextlib.ExitStack() as own:
                train(rank, own)

    with contextlib.ExitStack() as first, ThreadPoolExecutor() as pool:
        train(0, first)
        pool.submit(others).result()  # a thread has one run at a time


def batch_of(first_step: int, values: int) -> np.ndarray:
    """Random float64, which is the hardest to compress: a row for each call."""
    calls = min(_BATCH_CALLS, values // len(NAMES) - first_step)
    return np.random.default_rng(first_step).random((calls, len(NAMES)))


def batch_starts(values: int) -> range:
    return range(0, values // len(NAMES), _BATCH_CALLS)


def series(folder: Path, values: int) -> None:
    with provtrack.start_run(store=folder / "store", run_id="series") as run:
        for first in batch_starts(values):
            for step, row in enumerate(batch_of(first, values).tolist(), first):
                run.log(dict(zip(NAMES, row, strict=True)), step=step)


def layer(number: int) -> str:
    return f"layers.{number}/grad_norm"


def log_names(run: provtrack.Run, names: int) -> None:
    for step in range(NAME_STEPS):
        run.log({layer(n): n + step / 4 for n in range(names)}, step=step)


def wide(folder: Path, names: int) -> None:
    with provtrack.start_run(store=folder / "store", run_id="wide") as run:
        log_names(run, names)


def folder_of(make: Maker, size: int, within: Path) -> Path:
    """It holds `store`."""
    return within / f"{make.__name__}-{size}"


def build(make: Maker, size: int, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    make(folder, size)
    (folder / "done").touch()


def build_all(wanted: Iterable[tuple[Maker, int]], within: Path) -> None:
    """Those that are not yet complete, each by a script of its own.

    The script lies outside this repository, whose code and diff every run would capture.
    """
    within.mkdir(parents=True, exist_ok=True)
    (script := within / "build.py").write_text(_SCRIPT)

    def run(make: Maker, size: int) -> None:
        if not ((folder := folder_of(make, size, within)) / "done").exists():
            print(f"Making {folder}", file=sys.stderr)
            command = [sys.executable, script, make.__module__, make.__name__, str(size), folder]
            subprocess.run(command, cwd=within, check=True)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, *zip(*wanted, strict=True)))
