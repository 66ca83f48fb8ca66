"""Decides which sensors a rank reads, and samples them off the training thread."""

from __future__ import annotations

import contextlib
import functools
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from provtrack._errors import BadTypeError, short_repr
from provtrack._forks import no_fork
from provtrack._format.events import Meter
from provtrack._format.paths import stable_hex
from provtrack._probes.sensors.drivers import open_gpus
from provtrack._probes.sensors.reading import Sensor
from provtrack._recorder.disk.channel import Channel
from provtrack._recorder.sampling.readings import Recorder
from provtrack._recorder.sampling.sensor_pool import SensorPool

if TYPE_CHECKING:
    from provtrack._probes.sensors.gpus import GpuProbe
    from provtrack._probes.sensors.torch_cuda import Context

_LAST_SAMPLE_S = 1.0
_HUNG_S = 10.0


class _StoreUnwell(Exception):
    """A claim could not be written. That was warned of, and the next sample tries again."""


class Sampler:
    """Takes a first and a last sample, however short the run. Describes the host even when off.

    Sensors come in families. A family's job finds its sensors when it first runs, and asks for
    each as a job of its own, so neither a slow sensor nor a slow driver holds up another.
    """

    def __init__(self, channel: Channel, interval_s: float | None, local_rank: int | None) -> None:
        self._channel = channel
        self._is_on = interval_s is not None
        self._local_rank = local_rank
        self._host = socket.gethostname()
        self._recorder = Recorder(channel, self._host)
        self._found: dict[str, dict[str, Sensor]] = {}
        self._added: dict[str, Sensor] = {}
        self._gpus: GpuProbe | None = None
        self._has_looked_for_gpus = self._is_host_settled = False
        self._meters: set[tuple[str, bool]] = set()
        self._crew = SensorPool(self._sample, interval_s, self._failed)
        self._crew.start()

    def add(self, sensor: Sensor, label: str) -> None:
        def begin() -> None:
            if sensor not in self._added.values():
                self._added[name := f"Probe {len(self._added) + 1} ({label})"] = sensor
                self._read({name: sensor})

        if self._is_on:
            self._crew.call(begin)

    def last_sample(self) -> None:
        self._crew.finish(self._close, _LAST_SAMPLE_S)

    def stop(self) -> None:
        self._recorder.is_open = False
        self._crew.stop(_LAST_SAMPLE_S)

    def _sample(self) -> None:
        families = {
            "The process's probe": self._of_process,
            "The CPU's energy probe": self._of_cpu_energy,
            "The host's probe": self._of_host,
            "The container's probe": self._of_container,
        }
        for name, find in families.items() if self._is_on else ():
            self._crew.ask(name, functools.partial(self._sample_family, name, find))
        self._crew.ask("The GPU driver", self._sample_gpus)
        self._read(self._added.copy())
        for name in self._crew.busy_for(_HUNG_S):
            self._channel.notice(f"hung {name}", f"{name} is not answering, so it has gaps.")

    def _sample_family(self, name: str, find: Callable[[], dict[str, Sensor]]) -> None:
        if name not in self._found:
            self._found[name] = find()
        self._read(self._found[name])

    def _read(self, sensors: dict[str, Sensor]) -> None:
        for name, sensor in sensors.items():
            self._crew.ask(name, functools.partial(self._recorder.take, name, sensor))

    def _of_process(self) -> dict[str, Sensor]:
        if self._channel.id.role == "s":  # a supervisor's figures would pass for its rank's
            return {}
        with no_fork():
            from provtrack._probes.sensors.process import ProcessProbe
            from provtrack._probes.sensors.torch_cuda import allocator_memory
            from provtrack._probes.sensors.workers import WorkersProbe
        return {
            "The process sensor": ProcessProbe().sample,
            "The workers sensor": WorkersProbe().sample,
            "The torch memory sensor": functools.partial(allocator_memory, self._uuid_of),
        }

    def _of_cpu_energy(self) -> dict[str, Sensor]:
        """Every rank reads these, since any may be the first to start or the last to end."""
        with no_fork():
            from provtrack._probes.sensors.rapl import RaplProbe
        probe = RaplProbe()
        meters = [
            Meter(kind=zone.kind, device=zone.device, range_joules=zone.range_joules)
            for zone in probe.zones
        ]
        for meter in meters or [Meter(kind="cpu", device=None)]:
            self._declare(meter)
        return {"The RAPL sensor": probe.sample} if meters else {}

    def _of_host(self) -> dict[str, Sensor]:
        if not self._claim("stats"):
            return {}
        with no_fork():
            from provtrack._probes.sensors.disks import DiskProbe, store_space
            from provtrack._probes.sensors.host import HostProbe
            from provtrack._probes.sensors.network import NetworkProbe
        return {
            "The host sensor": HostProbe().sample,
            "The disk sensor": DiskProbe().sample,
            "The network sensor": NetworkProbe().sample,
            "The store's disk sensor": functools.partial(store_space, self._channel.paths.root),
        }

    def _of_container(self) -> dict[str, Sensor]:
        with no_fork():
            from provtrack._probes.sensors.cgroup import find_sensors
        found = find_sensors().items()
        return {f"The cgroup sensor {key}": sensor for key, sensor in found if self._claim(key)}

    def _sample_gpus(self) -> None:
        try:
            if not self._has_looked_for_gpus:
                self._has_looked_for_gpus = True
                self._gpus = open_gpus(self._local_rank)
        finally:
            with contextlib.suppress(_StoreUnwell):
                self._describe_host()
        if self._gpus is None or not self._is_on:
            return self._close()
        gpus, is_certain = self._gpus.share()
        for gpu in gpus:
            if ((board := (gpu.board or gpu).uuid), is_certain) not in self._meters:
                self._meters.add((board, is_certain))
                is_part = gpu.board is not None
                self._declare(Meter(kind="gpu", device=board, in_use=is_certain, split=is_part))
        return self._read(self._gpus.sensors(gpus))

    def _describe_host(self) -> None:
        if self._is_host_settled or not self._recorder.is_open:
            return
        is_mine, self._is_host_settled = self._claim("host"), True
        if is_mine:
            with no_fork():
                from provtrack._probes.program.hardware import read_host
            self._channel.emit(read_host(self._gpus.devices if self._gpus else []))

    def _uuid_of(self, context: Context) -> str | None:
        gpu = self._gpus and self._gpus.identify(context)
        return gpu.uuid if gpu else None

    def _declare(self, meter: Meter) -> None:
        if self._recorder.is_open:
            self._channel.flusher.add_event(meter)

    def _claim(self, what: str) -> bool:
        try:
            return self._channel.claim(f"{what}-{stable_hex(16, self._host)}")
        except OSError as error:
            if self._recorder.is_open:
                self._channel.failed(error)
            raise _StoreUnwell from error

    def _close(self) -> None:
        if self._gpus is not None:
            self._gpus.close()

    def _failed(self, name: str, error: BaseException) -> None:
        if self._recorder.is_open and not isinstance(error, _StoreUnwell):
            self._channel.notice(
                name, f"{name} failed, so its stats have gaps: {short_repr(error)}"
            )


def as_sensor(probe: Any) -> tuple[Sensor, str]:
    """A user's probe as a function, and a name for it in warnings."""
    sensor = getattr(probe, "sample", probe)
    if isinstance(probe, type) or not callable(sensor):
        raise BadTypeError(
            f"{short_repr(probe)} is not a probe. Pass a function, or an object with a sample() method, "
            "that yields provtrack.Reading(name, value)."
        )
    return sensor, getattr(probe, "__name__", type(probe).__name__)
