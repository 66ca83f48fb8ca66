"""Reads the energy counters of CPU packages and their memory, from Linux's powercap tree."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from provtrack._probes.sensors.kernel_files import read_number, read_text
from provtrack._probes.sensors.reading import Reading

POWERCAP = Path("/sys/class/powercap")


class Zone(NamedTuple):
    kind: Literal["cpu", "dram"]
    device: str
    counter: Path
    range_joules: float | None


class RaplProbe:
    """Reads the raw counters. `zones` is empty unless one is readable, which often takes root."""

    def __init__(self) -> None:
        zones = list(_zones())
        self.zones = zones if any(read_number(z.counter) is not None for z in zones) else []

    def sample(self) -> Iterator[Reading]:
        for zone in self.zones:
            microjoules = read_number(zone.counter)
            if microjoules is not None:
                yield Reading(
                    f"{zone.kind}_energy_joules", microjoules / 1e6, zone.device, "device"
                )


def _zones() -> Iterator[Zone]:
    """Find the zones that do not overlap.

    A package includes its core and uncore zones but not its DRAM; psys includes the packages; and
    `intel-rapl-mmio` is a second view of the same counters. AMD's are under `intel-rapl` too.
    """
    for folder in sorted(POWERCAP.glob("intel-rapl:*")):
        top = re.match(r"intel-rapl:[0-9a-f]+", folder.name)
        name = read_text(folder / "name")
        microjoules = read_number(folder / "max_energy_range_uj")
        counter, range_joules = folder / "energy_uj", microjoules / 1e6 if microjoules else None
        if top and name.startswith("package"):
            yield Zone("cpu", name, counter, range_joules)
        elif top and name == "dram":
            package = read_text(POWERCAP / top[0] / "name")
            yield Zone("dram", f"{package}/dram", counter, range_joules)
