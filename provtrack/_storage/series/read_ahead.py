"""Reads the next few segments on other threads, while the caller works on the present one."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADS = min(os.cpu_count() or 1, 4)  # more would only wait for the interpreter
_AHEAD = 8  # a full segment of samples takes about 20 MB


def read_ahead(
    read: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    threads: int = _THREADS,
    ahead: int = _AHEAD,
) -> Iterator[Result]:
    """Yield `read(item)` for each item in order, and hold at most `ahead` further results.

    With one thread, each call of `read` ends before the next begins.
    """
    items = iter(items)
    first_two = list(itertools.islice(items, 2))
    needs_threads = len(first_two) == 2
    items = itertools.chain(_drained(first_two), items)
    if needs_threads:
        yield from _on_threads(read, items, threads, ahead)
    yield from map(read, items)


def _drained(items: list[Item]) -> Iterator[Item]:
    """Yield the items, and keep none alive once it has been yielded."""
    while items:
        yield items.pop(0)


def _on_threads(
    read: Callable[[Item], Result], items: Iterator[Item], threads: int, ahead: int
) -> Iterator[Result]:
    """Stop early once the interpreter is exiting, when a pool cannot be imported or given work."""
    try:
        from concurrent.futures import Future, ThreadPoolExecutor
    except RuntimeError:
        return
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    refused = []
    try:
        for item in items:
            try:
                pending.append(pool.submit(read, item))
            except RuntimeError:
                refused.append(item)
                break
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # It does not wait, since an abandoned generator may be collected on one of these threads.
        pool.shutdown(wait=False, cancel_futures=True)
    yield from map(read, refused)
