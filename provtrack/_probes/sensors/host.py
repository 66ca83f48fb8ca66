"""Measures the whole machine: its CPU, memory, disks and network."""

import functools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from provtrack._forks import no_fork
from provtrack._probes.sensors.rates import Rates, Traffic
from provtrack._probes.sensors.reading import Reading

with no_fork():
    import psutil

BLOCK_DEVICES = Path("/sys/block")
INTERFACES = Path("/sys/class/net")


class HostProbe:
    """Reads the machine's memory, and its CPU use since the last sample: 100 is every core busy."""

    def __init__(self) -> None:
        # `psutil.cpu_percent` will not do: it keeps a baseline that the program may be using.
        self._rates = Rates(_cpu_seconds())

    def sample(self) -> Iterator[Reading]:
        cores = self._rates.per_second(_cpu_seconds())
        total = sum(cores.values())
        # Counters step back when a core goes offline, and stand still in some sandboxes.
        if cores.keys() == {"busy", "idle"} and total > 0:
            yield Reading("cpu_percent", 100 * (cores["busy"] / total), scope="host")
        memory = psutil.virtual_memory()
        yield Reading("memory_used_bytes", memory.total - memory.available, scope="host")
        yield Reading("memory_total_bytes", memory.total, scope="host")


def _cpu_seconds() -> dict[str, float]:
    times = psutil.cpu_times()._asdict()
    idle_s = times.pop("idle") + times.pop("iowait", 0.0)
    # Linux counts guest time in user time as well.
    busy_s = sum(spent for mode, spent in times.items() if not mode.startswith("guest"))
    return {"busy": busy_s, "idle": idle_s}


class DiskProbe:
    """Counts the I/O of physical disks, since partitions, RAID and volumes repeat its bytes."""

    def __init__(self) -> None:
        self._traffic = Traffic("host")
        self._is_physical = functools.cache(
            lambda name: os.path.exists(BLOCK_DEVICES / name / "device") or not psutil.LINUX
        )

    def sample(self) -> Iterator[Reading]:
        try:
            # `nowrap` keeps state that the program may be using.
            counters = psutil.disk_io_counters(perdisk=True, nowrap=False)
        except (OSError, NotImplementedError, ValueError):  # a sandbox hides them
            return
        disks = [disk for name, disk in counters.items() if self._is_physical(name)]
        if disks:
            yield from self._traffic.readings(
                disk_read=sum(disk.read_bytes for disk in disks),
                disk_write=sum(disk.write_bytes for disk in disks),
            )


class NetworkProbe:
    """Counts the traffic of physical interfaces, since bonds and bridges repeat its bytes.

    A container may see no physical interface, and then all but the loopback count.
    """

    def __init__(self) -> None:
        self._traffic = Traffic("host")
        self._is_physical = functools.lru_cache(4096)(
            lambda name: os.path.exists(INTERFACES / name / "device")
        )

    def sample(self) -> Iterator[Reading]:
        try:
            counters = psutil.net_io_counters(pernic=True, nowrap=False)
        except OSError:  # a sandbox hides them
            return
        external = [name for name in counters if name not in ("lo", "lo0")]
        names = list(filter(self._is_physical, external)) or external
        if names:
            yield from self._traffic.readings(
                network_receive=sum(counters[name].bytes_recv for name in names),
                network_send=sum(counters[name].bytes_sent for name in names),
            )


def store_space(store: Path) -> Iterator[Reading]:
    """Read the used and the free space of the disk that holds the store."""
    try:
        usage = shutil.disk_usage(store)
    except OSError:  # whatever writes to the store reports that
        return
    if usage.total:
        yield Reading("store_disk_used_bytes", usage.used, scope="host")
        yield Reading("store_disk_free_bytes", usage.free, scope="host")
