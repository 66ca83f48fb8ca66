"""The machine's network traffic."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

from provtrack._forks import no_fork
from provtrack._probes.sensors.rates import Traffic
from provtrack._probes.sensors.reading import Reading

with no_fork():
    import psutil

INTERFACES = Path("/sys/class/net")


class NetworkProbe:
    """Counts the physical interfaces, since bonds and bridges carry the same bytes again.

    A container may see none, and then all but the loopback count.
    """

    def __init__(self) -> None:
        self._traffic = Traffic("host")
        self._is_physical = functools.lru_cache(4096)(
            lambda name: os.path.exists(INTERFACES / name / "device")
        )

    def sample(self) -> Iterator[Reading]:
        try:
            counters = psutil.net_io_counters(pernic=True, nowrap=False)
        except OSError:  # a sandbox that hides them
            return
        names = [name for name in counters if name not in ("lo", "lo0")]
        if names := list(filter(self._is_physical, names)) or names:
            yield from self._traffic.readings(
                network_receive=sum(counters[name].bytes_recv for name in names),
                network_send=sum(counters[name].bytes_sent for name in names),
            )
