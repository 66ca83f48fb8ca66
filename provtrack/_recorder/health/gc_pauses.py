"""Records the long pauses of Python's garbage collector, as the system stat `gc_pause_s`."""

import contextlib
import functools
import gc
import operator
import time
from collections import deque
from collections.abc import Iterator

from provtrack._format import layouts
from provtrack._recorder.disk.channel import Channel

_MIN_PAUSE_NS = 5_000_000
_MAX_HELD_TIMES = 100_000


class GcPauses:
    """Times each collection.

    Its callback runs no Python code. A signal that came during a collection would be handled in
    that code, and Python drops whatever a callback raises, even a KeyboardInterrupt.
    """

    def __init__(self, channel: Channel, host: str) -> None:
        self._flusher = channel.flusher
        self._layout = layouts.encode_layout(
            "system", ["gc_pause_s"], "d", host=host, scope="process"
        )
        self._pack = layouts.scalar_record("d").pack
        self._times_ns: deque[int] = deque(maxlen=_MAX_HELD_TIMES)  # an end is negative
        self._began_ns = 0
        starts: Iterator[int] = iter(time.perf_counter_ns, None)
        stops: Iterator[int] = map(operator.neg, iter(time.perf_counter_ns, None))
        # The collector calls `callback("start", details)`, which so reads the property `start`.
        properties = {
            name: property(functools.partial(next, map(self._times_ns.append, times)))
            for name, times in (("start", starts), ("stop", stops))
        }
        self._callback = functools.partial(getattr, type("Timer", (), properties)())
        gc.callbacks.append(self._callback)

    def record(self) -> None:
        """Log the long pauses since the last call."""
        with contextlib.suppress(IndexError):
            for _ in range(len(self._times_ns)):
                at_ns, began_ns = self._times_ns.popleft(), self._began_ns
                self._began_ns = max(at_ns, 0)
                if began_ns and -at_ns - began_ns >= _MIN_PAUSE_NS:
                    self._put(began_ns, -at_ns)

    def remove(self) -> None:
        with contextlib.suppress(ValueError):
            gc.callbacks.remove(self._callback)

    def _put(self, began_ns: int, ended_ns: int) -> None:
        at_ns = began_ns + time.time_ns() - time.perf_counter_ns()
        seq, seconds = next(self._flusher.seq), (ended_ns - began_ns) / 1e9
        self._flusher.buffer.put(self._layout, self._pack(seq, at_ns, layouts.NO_STEP, seconds))
