"""Measures processes: this one, its workers, and the command that it supervises."""

import contextlib
import sys
import time
from collections.abc import Iterator

from provtrack._forks import no_fork
from provtrack._probes.sensors.rates import Rates, Traffic
from provtrack._probes.sensors.reading import Reading

with no_fork():
    import psutil


class ProcessProbe:
    """Reads this process's memory, CPU time, and CPU use since the last sample: 100 is one core."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._rates = Rates({"cpu": time.process_time()})

    def sample(self) -> Iterator[Reading]:
        cpu_s = time.process_time()
        yield from _cpu_percent("process_cpu_percent", self._rates, cpu_s)
        yield Reading("process_cpu_time_s", cpu_s)
        yield Reading("memory_rss_bytes", self._process.memory_info().rss)


class WorkersProbe:
    """Reads the memory and storage I/O of this process with its workers, and their CPU use."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._workers: dict[int, psutil.Process] = {}
        self._cpu_s: dict[int, float] = {}  # by pid, at the last sample
        self._total_cpu_s = 0.0
        self._rates, self._traffic = Rates(), Traffic("process")

    def sample(self) -> Iterator[Reading]:
        # This process is read first: the kernel adds a reaped worker's I/O to it, which must not
        # count twice.
        rss_bytes, io = self._process.memory_info().rss, [_io_bytes(self._process)]
        workers, cpu_s = {}, {}
        for pid in _worker_pids():
            with contextlib.suppress(psutil.Error):  # it has just ended
                worker = self._workers.get(pid) or psutil.Process(pid)
                times, resident_bytes = worker.cpu_times(), worker.memory_info().rss
                if resident_bytes:  # a zombie has none
                    workers[pid], cpu_s[pid] = worker, times.user + times.system
                    self._total_cpu_s += max(cpu_s[pid] - self._cpu_s.get(pid, 0), 0)
                rss_bytes += resident_bytes
                io.append(_io_bytes(worker))
        self._workers, self._cpu_s = workers, cpu_s

        yield Reading("memory_rss_with_workers_bytes", rss_bytes)
        yield Reading("workers_count", len(workers))
        yield from _cpu_percent("workers_cpu_percent", self._rates, self._total_cpu_s)
        if io[0] is not None:
            reads, writes = zip(*filter(None, io), strict=True)
            yield from self._traffic.readings(io_read=sum(reads), io_write=sum(writes))


class CommandProbe:
    """Reads the memory and CPU use of a command with all its descendants, until it has ended."""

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
            yield from _cpu_percent("command_cpu_percent", self._rates, cpu_s)


def _cpu_percent(name: str, rates: Rates, cpu_s: float) -> list[Reading]:
    return [Reading(name, 100 * cores) for cores in rates.per_second({"cpu": cpu_s}).values()]


def _worker_pids() -> list[int]:
    """List the processes that `multiprocessing` started, such as a DataLoader's workers.

    psutil would read every process of the machine to find them, and `active_children` reaps.
    """
    pids = []
    for child in tuple(getattr(sys.modules.get("multiprocessing.process"), "_children", ())):
        with contextlib.suppress(ValueError):  # it was closed
            pids.append(child.pid)
    return list(filter(None, pids))


def _io_bytes(process: psutil.Process) -> tuple[int, int] | None:
    """Return the bytes read and written, or None on a system that does not count them."""
    try:
        counters = process.io_counters()
    except (AttributeError, OSError, ValueError, RuntimeError, psutil.Error):
        return None
    return counters.read_bytes, counters.write_bytes
