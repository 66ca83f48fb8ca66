"""This process together with its workers, such as a DataLoader's."""

import contextlib
import sys
from collections.abc import Iterator

from provtrack._forks import no_fork
from provtrack._probes.sensors.rates import Rates, Traffic
from provtrack._probes.sensors.reading import Reading

with no_fork():
    import psutil


class WorkersProbe:
    """Memory and storage I/O of the process and its workers, and the workers' CPU use."""

    def __init__(self) -> None:
        self._own = psutil.Process()
        self._workers: dict[int, psutil.Process] = {}
        self._cpu_s: dict[int, float] = {}
        self._total_cpu_s = 0.0
        self._rates, self._traffic = Rates(), Traffic("process")

    def sample(self) -> Iterator[Reading]:
        # Its own first: the kernel adds a reaped worker's I/O to it, which must not count twice.
        rss_bytes, io = self._own.memory_info().rss, [_io(self._own)]
        workers, cpu_s = {}, {}
        for pid in _worker_pids():
            with contextlib.suppress(psutil.Error):  # it has just ended
                worker = self._workers.get(pid) or psutil.Process(pid)
                times, resident_bytes = worker.cpu_times(), worker.memory_info().rss
                if resident_bytes:  # a zombie has none
                    workers[pid], cpu_s[pid] = worker, times.user + times.system
                rss_bytes += resident_bytes
                io.append(_io(worker))
        self._total_cpu_s += sum(max(s - self._cpu_s.get(pid, 0), 0) for pid, s in cpu_s.items())
        self._workers, self._cpu_s = workers, cpu_s

        yield Reading("memory_rss_with_workers_bytes", rss_bytes)
        yield Reading("workers_count", len(workers))
        for cores in self._rates.per_second({"cpu": self._total_cpu_s}).values():
            yield Reading("workers_cpu_percent", 100 * cores)
        if io[0] is not None:
            read, written = map(sum, zip(*filter(None, io), strict=True))
            yield from self._traffic.readings(io_read=read, io_write=written)


def _worker_pids() -> list[int]:
    """Those that `multiprocessing` started, by any method.

    psutil would read every process of the machine to find them, and `active_children` reaps.
    """
    pids = []
    for child in tuple(getattr(sys.modules.get("multiprocessing.process"), "_children", ())):
        with contextlib.suppress(ValueError):  # it was closed
            pids.append(child.pid)
    return list(filter(None, pids))


def _io(process: psutil.Process) -> tuple[int, int] | None:
    try:
        counters = process.io_counters()
    except (AttributeError, OSError, ValueError, RuntimeError, psutil.Error):  # not accounted here
        return None
    return counters.read_bytes, counters.write_bytes
