"""Starts the demo's ranks on this machine, and sees that none outlives it.

torchrun is not used: it listens on every interface, and its ranks train on when it is killed.
"""

import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

import provtrack

__all__: list[str] = []

_GRACE_S = 5.0


def launch(argv: Sequence[str], *, ranks: int) -> int:
    """Run `digits.main(argv)` on each rank, and return 0, or 1 if a rank failed.

    A `ProvtrackError` in a rank, such as an unusable store, is raised here, once.
    """
    spawn = multiprocessing.get_context("spawn")
    error_receiver, error_sender = spawn.Pipe(duplex=False)
    with (
        _signal_handler(signal.SIGTERM, lambda number, _: sys.exit(128 + number)),
        tempfile.TemporaryDirectory(prefix="provtrack-demo-") as scratch,
    ):
        processes: list[BaseProcess] = [
            spawn.Process(target=_run_rank, args=(rank, ranks, argv, scratch, error_sender))
            for rank in range(ranks)
        ]
        try:
            # The ranks inherit this. Ctrl-C then stops them through `_stop`, with no tracebacks.
            with _signal_handler(signal.SIGINT, signal.SIG_IGN):
                for process in processes:
                    process.start()
            failed = _first_to_fail(processes)
        finally:
            _stop(processes)
    if error_receiver.poll():
        raise provtrack.ProvtrackError(error_receiver.recv())
    if failed is None:
        return 0
    code = failed.exitcode or 0
    how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
    print(f"\nRank {processes.index(failed)} {how}.", file=sys.stderr)
    return 1


def _first_to_fail(processes: Sequence[BaseProcess]) -> BaseProcess | None:
    waiting: dict[object, BaseProcess] = {process.sentinel: process for process in processes}
    while waiting:
        for sentinel in wait([process.sentinel for process in waiting.values()]):
            process = waiting.pop(sentinel)
            process.join()
            if process.exitcode:
                return process
    return None


def _stop(processes: Sequence[BaseProcess]) -> None:
    """Send SIGTERM, which lets a rank end its run. Kill one that is stuck in a collective."""
    alive = [process for process in processes if process.is_alive()]
    with _signal_handler(signal.SIGINT, signal.SIG_IGN):
        for process in alive:
            process.terminate()
        deadline = time.monotonic() + _GRACE_S
        for process in alive:
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()


@contextlib.contextmanager
def _signal_handler(number: int, handler: Callable[[int, object], None] | int) -> Iterator[None]:
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


def _run_rank(
    rank: int, ranks: int, argv: Sequence[str], scratch: str, error_sender: Connection
) -> None:
    threading.Thread(target=_die_with_parent, daemon=True).start()
    os.environ.update(dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)))
    os.environ.update(dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(ranks)))
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    tempfile.tempdir = scratch  # a rank that is stopped cannot tidy up, but its parent can

    # Imported here, so that the parent never pays for torch.
    from tqdm import tqdm

    from provtrack.reference import digits

    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a stopped rank would leak
    try:
        digits.main(argv, rendezvous=f"file://{scratch}/rendezvous")
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; Python would try again at exit and complain
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except provtrack.ProvtrackError as error:
        error_sender.send(str(error))
        sys.exit(2)


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_GRACE_S)
        os._exit(1)  # the rank is stuck in a collective
