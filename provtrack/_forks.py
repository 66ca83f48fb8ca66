"""Keeps `fork` out of the moments when a background thread must not be copied.

A child forked halfway through an import, or through a call to pydantic, can inherit a held lock.
One forked while a subprocess is being started inherits its pipes and keeps them open.
"""

import contextlib
import os
from collections.abc import Iterator

from provtrack._unpatched import RLock

_MAX_WAIT_S = 2.0


class _Guard:
    """A lock that `fork` takes too. It touches nothing of the program's, so it is always on."""

    def __init__(self) -> None:
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._hold, after_in_parent=self._release, after_in_child=self._renew
            )

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        """Make a fork on another thread wait, for a bounded time, until the block has ended."""
        with self._lock:
            yield

    def _hold(self) -> None:
        self._lock.acquire(timeout=_MAX_WAIT_S)

    def _release(self) -> None:
        with contextlib.suppress(RuntimeError):  # the wait ran out
            self._lock.release()

    def _renew(self) -> None:
        self._lock = RLock()


# The first made is the last that a fork takes, so a block of the others may call pydantic.
no_fork_in_pydantic = _Guard()
no_fork = _Guard()
# A GPU driver may take seconds to start, and no import should have to queue behind it.
no_fork_in_driver = _Guard()
