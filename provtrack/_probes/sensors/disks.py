"""The machine's disks, and the room that is left for the store."""

import functools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from provtrack._forks import no_fork
from provtrack._probes.sensors.rates import Traffic
from provtrack._probes.sensors.reading import Reading

with no_fork():
    import psutil

BLOCK_DEVICES = Path("/sys/block")


class DiskProbe:
    """I/O of the physical disks. Partitions, RAID and volumes would count the same bytes again."""

    def __init__(self) -> None:
        self._traffic = Traffic("host")
        self._is_physical = functools.cache(
            lambda name: os.path.exists(BLOCK_DEVICES / name / "device") or not psutil.LINUX
        )

    def sample(self) -> Iterator[Reading]:
        try:
            # `nowrap` keeps state that the program may be using.
            counters = psutil.disk_io_counters(perdisk=True, nowrap=False)
        except (OSError, NotImplementedError, ValueError):  # a sandbox that hides them
            return
        if disks := [each for name, each in counters.items() if self._is_physical(name)]:
            yield from self._traffic.readings(
                disk_read=sum(disk.read_bytes for disk in disks),
                disk_write=sum(disk.write_bytes for disk in disks),
            )


def store_space(store: Path) -> Iterator[Reading]:
    try:
        usage = shutil.disk_usage(store)
    except OSError:  # whatever writes to the store reports that
        return
    if usage.total:
        yield Reading("store_disk_used_bytes", usage.used, scope="host")
        yield Reading("store_disk_free_bytes", usage.free, scope="host")
