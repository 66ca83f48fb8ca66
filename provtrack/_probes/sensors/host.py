"""The machine's load from all processes."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from provtrack._forks import no_fork
from provtrack._probes.sensors.rates import SHORTEST_INTERVAL_S
from provtrack._probes.sensors.reading import Reading

with no_fork():
    import psutil


class HostProbe:
    """The machine's memory, and its CPU use since the last sample: 100 is every core busy."""

    def __init__(self) -> None:
        # A baseline of its own: `psutil.cpu_percent` keeps one that the program may be using.
        self._baseline = _CpuTimes.now()

    def sample(self) -> Iterator[Reading]:
        before, now = self._baseline, _CpuTimes.now()
        busy_s, idle_s = now.busy_s - before.busy_s, now.idle_s - before.idle_s
        if now.clock_s - before.clock_s >= SHORTEST_INTERVAL_S:
            self._baseline = now
            # Counters step back when a core goes offline, and stand still in some sandboxes.
            if busy_s >= 0 and idle_s >= 0 and busy_s + idle_s > 0:
                yield Reading("cpu_percent", 100 * busy_s / (busy_s + idle_s), scope="host")
        memory = psutil.virtual_memory()
        yield Reading("memory_used_bytes", memory.total - memory.available, scope="host")
        yield Reading("memory_total_bytes", memory.total, scope="host")


class _CpuTimes(NamedTuple):
    clock_s: float
    busy_s: float
    idle_s: float

    @classmethod
    def now(cls) -> "_CpuTimes":
        times = psutil.cpu_times()._asdict()
        idle_s = times.pop("idle") + times.pop("iowait", 0.0)
        # Linux counts guest time in user time as well.
        busy_s = sum(spent for mode, spent in times.items() if not mode.startswith("guest"))
        return cls(time.monotonic(), busy_s, idle_s)
