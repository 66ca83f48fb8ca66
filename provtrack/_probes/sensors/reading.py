"""The interface of a source of system stats."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, Protocol

Scope = Literal["process", "container", "host", "device"]


class Reading(NamedTuple):
    """One measurement. Its name ends in its unit, as in `gpu_power_watts`."""

    name: str
    value: float
    device: str | None = None
    scope: Scope = "process"


class Probe(Protocol):
    def sample(self) -> Iterable[Reading]:
        """Measure now. What cannot be measured is left out, never reported as zero."""


Sensor = Callable[[], Iterable[Reading]]
