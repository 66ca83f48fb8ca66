"""Reads the next few segments on other threads, while the caller works on the present one."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MIN_ITEMS_FOR_THREADS = 4
_MAX_THREADS = 4  # more would only wait for the interpreter
_MAX_AHEAD = 8  # a full segment of samples takes about 20 MB


def read_ahead(read: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield `read(item)` for each item in order, and hold only a few results at a time."""
    if len(items) < _MIN_ITEMS_FOR_THREADS:
        yield from map(read, items)
        return
    # Once the interpreter is exiting, the pool can be neither imported nor given work.
    try:
        from concurrent.futures import Future, ThreadPoolExecutor
    except RuntimeError:
        yield from map(read, items)
        return
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS))
    pending: deque[Future[Result]] = deque()
    n_submitted = 0
    try:
        for item in items:
            try:
                pending.append(pool.submit(read, item))
            except RuntimeError:
                break
            n_submitted += 1
            if len(pending) > _MAX_AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # It does not wait, since an abandoned generator may be collected on one of these threads.
        pool.shutdown(wait=False, cancel_futures=True)
    yield from map(read, items[n_submitted:])
