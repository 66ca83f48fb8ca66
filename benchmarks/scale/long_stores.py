"""Runs with very many points, from the real writer. Every value follows from its place."""

import contextlib
import functools
import math
import multiprocessing
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.synchronize import Barrier
from pathlib import Path

import numpy as np

import provtrack

RANKS = 64
METRICS = ["loss", *(f"layers.{number}/grad_norm" for number in range(199))]
OWNERS, SERIES_EACH = 100, 1000
SPIKE = 1000.0
_STEPS_BETWEEN_MEETINGS = 250
_BATCH_STEPS = 100_000
_WORKERS = 2


def common(first_step: int, steps: int, width: int) -> np.ndarray:
    """Give values in [0, 1) that hardly compress, with a row for each step."""
    cells = np.arange(first_step * width, (first_step + steps) * width, dtype=np.float64)
    return (np.sin(cells) * 43758.5453 % 1).reshape(steps, width)


def offset(rank: float) -> float:
    return rank / RANKS


def _train_in_step(store: Path, rank: int, steps: int, more: int, meeting: Barrier) -> None:
    """Log with the other ranks, and then take each of `more` steps when the parent says so."""

    def log(first: int, count: int) -> None:
        rows = common(first, count, len(METRICS)) + offset(rank)
        for step, row in enumerate(rows.tolist(), first):
            run.log(dict(zip(METRICS, row, strict=True)), step=step)

    with provtrack.start_run(store=store, run_id="job", rank=rank, world_size=RANKS) as run:
        for first in range(0, steps, _STEPS_BETWEEN_MEETINGS):
            log(first, min(_STEPS_BETWEEN_MEETINGS, steps - first))
            meeting.wait()
        for step in range(steps, steps + more):
            meeting.wait()
            log(step, 1)
            run.flush()
            meeting.wait()
        meeting.wait()


@contextlib.contextmanager
def live_job(store: Path, steps: int, more: int) -> Iterator[Callable[[], None]]:
    """Run 64 processes up to `steps`, and yield a function that makes them take one more."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "provtrack._recorder.start"])
    meeting = context.Barrier(RANKS + 1, timeout=600)
    arguments = ((store, rank, steps, more, meeting) for rank in range(RANKS))
    ranks = [context.Process(target=_train_in_step, args=each) for each in arguments]
    for rank in ranks:
        rank.start()

    def meet(times: int) -> None:
        for _ in range(times):
            meeting.wait()

    try:
        meet(math.ceil(steps / _STEPS_BETWEEN_MEETINGS))
        yield functools.partial(meet, 2)
        meet(1)
    except BaseException:
        meeting.abort()
        raise
    finally:
        for rank in ranks:
            rank.join()


def ended_job(folder: Path, steps: int) -> None:
    """`as_left` is a copy of what the writers left in cache/."""
    with live_job(folder / "store", steps, 0):
        (folder / "store" / "cache").mkdir(exist_ok=True)
    shutil.copytree(folder / "store" / "cache", folder / "as_left")


def nothing(folder: Path, size: int) -> None:
    """The case runs its own job."""


def odd_steps(steps: int) -> tuple[int, int]:
    """Give the step of the spike, and that of the NaN."""
    return steps * 5 // 8 + 1, steps // 4 + 3


def with_odd_values(rows: np.ndarray, first: int, steps: int) -> np.ndarray:
    for step, value in zip(odd_steps(steps), (SPIKE, math.nan), strict=True):
        if first <= step < first + len(rows):
            rows[step - first] = value
    return rows


def layer(owner: int, number: int) -> str:
    return f"stage{owner}.layers.{number}/grad_norm"


def own_layers(owner: int, first: int, count: int, steps: int) -> np.ndarray:
    return with_odd_values(common(first, count, SERIES_EACH) + owner, first, steps)


def _log_layers(run: provtrack.Run, owner: int, steps: int) -> None:
    names = [layer(owner, number) for number in range(SERIES_EACH)]
    for first in range(0, steps, 100):
        rows = own_layers(owner, first, min(100, steps - first), steps)
        for step, row in enumerate(rows.tolist(), first):
            run.log(dict(zip(names, row, strict=True)), step=step)


def rank_losses(rank: int, first: int, count: int, steps: int) -> np.ndarray:
    """Only the last rank has the spike and the NaN."""
    values = common(first, count, 1)[:, 0] + offset(rank)
    return with_odd_values(values, first, steps) if rank == RANKS - 1 else values


def _log_losses(run: provtrack.Run, rank: int, steps: int) -> None:
    log = run.log_metric
    for first in range(0, steps, _BATCH_STEPS):
        values = rank_losses(rank, first, min(_BATCH_STEPS, steps - first), steps)
        for step, value in enumerate(values.tolist(), first):
            log("loss", value, step)


Log = Callable[[provtrack.Run, int, int], None]


def _one_rank(folder: Path, log: Log, ranks: int, steps: int, rank: int) -> None:
    with provtrack.start_run(
        store=folder / "store", run_id="job", rank=rank, world_size=ranks
    ) as run:
        log(run, rank, steps)


def _in_turns(folder: Path, log: Log, ranks: int, steps: int) -> None:
    """Ranks take turns, since all of them with their compactors would not fit in memory."""
    with provtrack.start_run(
        store=folder / "store", run_id="job", rank=0, world_size=ranks
    ) as first:
        log(first, 0, steps)
        with ProcessPoolExecutor(_WORKERS, multiprocessing.get_context("spawn")) as pool:
            one_rank = functools.partial(_one_rank, folder, log, ranks, steps)
            list(pool.map(one_rank, range(1, ranks)))


def many_series(folder: Path, points: int) -> None:
    """Each of 100 ranks logs 1,000 series of its own at every step."""
    _in_turns(folder, _log_layers, OWNERS, points // (OWNERS * SERIES_EACH))


def one_long_series(folder: Path, points: int) -> None:
    _in_turns(folder, _log_losses, RANKS, points // RANKS)
