"""What this process uses, not counting its children."""

import time
from collections.abc import Iterator

from provtrack._forks import no_fork
from provtrack._probes.sensors.reading import Reading

with no_fork():
    import psutil

# Over less than this, the rate mostly measures the sampling itself.
_SHORTEST_INTERVAL_S = 0.1


class ProcessProbe:
    """Resident memory, CPU time, and CPU use since the last sample: 100 is one core busy."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._clock_s, self._cpu_s = time.monotonic(), time.process_time()

    def sample(self) -> Iterator[Reading]:
        clock_s, cpu_s = time.monotonic(), time.process_time()
        if (interval_s := clock_s - self._clock_s) >= _SHORTEST_INTERVAL_S:
            percent = 100 * (cpu_s - self._cpu_s) / interval_s
            self._clock_s, self._cpu_s = clock_s, cpu_s
            yield Reading("process_cpu_percent", percent)
        yield Reading("process_cpu_time_s", cpu_s)
        yield Reading("memory_rss_bytes", self._process.memory_info().rss)
