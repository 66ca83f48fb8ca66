"""The interface of a source of system stats."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, Protocol

Scope = Literal["process", "container", "host", "device"]


class Reading(NamedTuple):
    """One measurement by a probe. `add_probe` takes a function that yields these.

    Attributes:
        name: What was measured. By convention it ends in the unit, as `gpu_power_watts` does.
        value: A finite number. A probe leaves out what it cannot measure.
        device: Which of several devices was measured, such as a GPU's UUID.
        scope: What the value covers: this `"process"`, its `"container"`, the whole `"host"`, or
            one `"device"`.

    Example:
        >>> import provtrack
        >>> def read_fan():
        ...     yield provtrack.Reading("fan_speed_rpm", 1200, device="fan0", scope="device")
        >>> with provtrack.start_run() as run:
        ...     run.add_probe(read_fan)
        >>> provtrack.open_store().run(run.id).system("fan_speed_rpm")["value"][0].as_py()
        1200.0
    """

    name: str
    value: float
    device: str | None = None
    scope: Scope = "process"


class Probe(Protocol):
    def sample(self) -> Iterable[Reading]:
        """Measure now. What cannot be measured is left out, never reported as zero."""


Sensor = Callable[[], Iterable[Reading]]
