"""A command with all its descendants, seen from the process that started it."""

import contextlib
from collections.abc import Iterator

from provtrack._forks import no_fork
from provtrack._probes.sensors.rates import Rates
from provtrack._probes.sensors.reading import Reading

with no_fork():
    import psutil


class CommandProbe:
    """Memory, and CPU use since the last sample. Nothing once the command has ended."""

    def __init__(self, pid: int) -> None:
        self._pid, self._rates = pid, Rates()

    def sample(self) -> Iterator[Reading]:
        rss_bytes, cpu_s = 0, 0.0
        with contextlib.suppress(psutil.Error):
            command = psutil.Process(self._pid)
            for process in (command, *command.children(recursive=True)):
                with contextlib.suppress(psutil.Error):  # it has just ended
                    rss_bytes += process.memory_info().rss
                    cpu_s += sum(process.cpu_times()[:4])  # with the children that it has reaped
        if rss_bytes:
            yield Reading("command_memory_rss_bytes", rss_bytes)
            for cores in self._rates.per_second({"cpu": cpu_s}).values():
                yield Reading("command_cpu_percent", 100 * cores)
