"""The cases of a rank that joins a large job, and of the next attempt after many requeues."""

import contextlib
import functools
import json
import os
import shutil
import signal
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

import provtrack
from benchmarks.scale.trial import Case, Watch, expect

_SMALL_JOB = 8
_LATE_RANKS = 7  # a store lacks these: one lists the run, one warms the process, and five are timed
_MAX_SLOWDOWN = 2.0  # against the small job, with room for noise
_RANKS = 32  # of each attempt, and of each process that builds a store
_KEPT_STEPS = 20  # of each attempt, which logs a few more that the next one does again
_LOST_STEPS = 5
_LOWEST_LOSS = 0.001  # in the first attempt


def _start(store: Path, rank: int, ranks: int, *, hooks: bool = False) -> provtrack.Run:
    options = {"run_id": "job", "rank": rank, "world_size": ranks, "system_interval": None}
    return provtrack.start_run(store=store, activate=False, hooks=hooks, **options)


def _in_a_child(work: Callable[[], object], exit_code: int = 0) -> None:
    """Do the work in a process that ends none of its runs, as if it had been killed."""
    child = os.fork()
    if child == 0:
        try:
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    expect("exit code", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), exit_code)


def _log_one_point(store: Path, some: range, ranks: int) -> None:
    runs = [_start(store, rank, ranks) for rank in some]
    for run in runs:
        run.log({"loss": 0.5}, step=0)
        run.rewind(0)  # it returns once the point is written, with no wait for the disk


def crowd(folder: Path, ranks: int) -> None:
    """A job whose last few ranks are yet to start. The others have their heartbeats."""
    store, started = folder / "store", range(1, ranks - _LATE_RANKS)

    def start_all() -> None:
        first = _start(store, 0, ranks)
        for at in range(0, len(started), _RANKS):
            _in_a_child(functools.partial(_log_one_point, store, started[at : at + _RANKS], ranks))
        first.flush()

    _in_a_child(start_all)


def _early_best(rank: int, step: int) -> float:
    return (_LOWEST_LOSS if step == 1 else 1 + 1 / (step + 1)) + rank / 1024


def _train_until_terminated(store: Path, attempt: int) -> None:
    first = attempt * _KEPT_STEPS
    for rank in range(_RANKS):
        run = _start(store, rank, _RANKS, hooks=True)
        run.rewind(first)
        for step in range(first, first + _KEPT_STEPS + _LOST_STEPS):
            falling = 1 / (step + 1)
            run.log(
                {"loss": falling + rank / 1024, "early_best": _early_best(rank, step)}, step=step
            )
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(60)


def preempted(folder: Path, attempts: int) -> None:
    """A job that waits for its next turn. SIGTERM ended each of its attempts."""
    with tempfile.TemporaryDirectory() as store:
        _start(Path(store), 0, 2).end()  # so that no child pays for the imports
    for attempt in range(attempts):
        train = functools.partial(_train_until_terminated, folder / "store", attempt)
        _in_a_child(train, -signal.SIGTERM)


def _on_a_copy(watch: Watch, folder: Path, work: Callable[[Path], None]) -> None:
    """Time work that adds files to a store, and leaves its runs open."""
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        store, figures = Path(temporary, "store"), Path(temporary, "figures")
        shutil.copytree(folder / "store", store, copy_function=os.link)

        def work_and_report() -> None:
            work(store)
            figures.write_text(json.dumps(watch.figures))

        _in_a_child(work_and_report)
        watch.figures = json.loads(figures.read_text())


@contextlib.contextmanager
def _entries_read(store: Path) -> Iterator[list[int]]:
    """Collect the size of each folder of the store that any thread lists."""
    sizes: list[int] = []
    is_counting = True

    def on_event(event: str, arguments: tuple[object, ...]) -> None:
        is_listing = is_counting and event in ("os.listdir", "os.scandir")
        if is_listing and str(arguments[0]).startswith(str(store)):
            with contextlib.suppress(OSError):
                descriptor = os.open(str(arguments[0]), os.O_RDONLY)  # a number is not counted
                sizes.append(len(os.listdir(descriptor)))
                os.close(descriptor)

    sys.addaudithook(on_event)
    yield sizes
    is_counting = False


def _late_ranks(store: Path, ranks: int) -> tuple[dict[str, float], int]:
    """Return the median figures of a rank's start and end, and the entries that all five read."""
    first, second, *others = range(ranks - _LATE_RANKS, ranks)

    def train(rank: int) -> dict[str, float]:
        watch = Watch()
        with watch, _start(store, rank, ranks) as run:
            run.log({"loss": 0.5}, step=0)
        expect("attempt", run.attempt, 1)
        return watch.figures

    with _entries_read(store) as of_first:
        _start(store, first, ranks)
    expect("listing by the first rank", max(of_first) >= first, True)
    time.sleep(1)  # it captures the code meanwhile
    train(second)
    with _entries_read(store) as sizes:
        trials = list(map(train, others))
    medians = {key: statistics.median(each[key] for each in trials) for key in trials[0]}
    return medians, sum(sizes)


def join_and_leave(watch: Watch, folder: Path, ranks: int) -> None:
    def compare(store: Path) -> None:
        crowd(store.with_name("small"), _SMALL_JOB)
        small, small_entries = _late_ranks(store.with_name("small") / "store", _SMALL_JOB)
        watch.figures, entries = _late_ranks(store, ranks)
        print(
            f"Of {ranks:,} ranks, one took {watch.figures['cpu_s'] * 1e3:.1f} ms of CPU and five "
            f"read {entries} entries. Of {_SMALL_JOB}: {small['cpu_s'] * 1e3:.1f} ms, "
            f"{small_entries} entries.",
            file=sys.stderr,
        )
        expect("directory entries", entries, small_entries)
        expect("time", watch.figures["cpu_s"] < _MAX_SLOWDOWN * small["cpu_s"], True)
        expect("run.json", (store / "runs/job/run.json").exists(), False)

    _on_a_copy(watch, folder, compare)


def next_attempt(watch: Watch, folder: Path, attempts: int) -> None:
    def start(store: Path) -> None:
        with watch:
            run = _start(store, 0, _RANKS)
        expect("attempt", run.attempt, attempts + 1)

    _on_a_copy(watch, folder, start)


def _ask(watch: Watch, folder: Path, attempts: int, name: str, value: float, is_best: bool) -> None:
    def ask(store: Path) -> None:
        _in_a_child(lambda: [_start(store, rank, _RANKS) for rank in range(1, _RANKS)])
        run = _start(store, 0, _RANKS)
        run.rewind(attempts * _KEPT_STEPS)
        run.define_metric(name, best="min")
        run.log({name: value}, step=attempts * _KEPT_STEPS)
        time.sleep(1)  # the code is captured meanwhile
        with watch:
            answer = run.is_best(name)
        expect("answer", answer, is_best)

    _on_a_copy(watch, folder, ask)


def first_is_best(watch: Watch, folder: Path, attempts: int) -> None:
    """Only the steps that were lost had a lower loss."""
    _ask(watch, folder, attempts, "loss", 1 / (attempts * _KEPT_STEPS + 1), is_best=True)


def first_is_not_best(watch: Watch, folder: Path, attempts: int) -> None:
    _ask(watch, folder, attempts, "loss", 1.0, is_best=False)


def first_is_second_best(watch: Watch, folder: Path, attempts: int) -> None:
    """The worst case: only the first attempt was better, and any rank since may have undone it."""
    _ask(watch, folder, attempts, "early_best", 2 * _LOWEST_LOSS, is_best=False)


CASES = [
    Case(join_and_leave, "ranks, one starts and ends", crowd, 16_384),
    Case(next_attempt, "attempts x 32, start_run", preempted, 200, 0.3),
    Case(first_is_best, "attempts x 32, is_best: yes", preempted, 200, 0.3),
    Case(first_is_not_best, "attempts x 32, is_best: no", preempted, 200, 0.3),
    Case(first_is_second_best, "attempts x 32, is_best: worst", preempted, 200),
]
