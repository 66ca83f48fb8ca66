"""Decides which sensors a rank reads, and samples them off the training thread."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import socket
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, get_args

from provtrack._errors import BadTypeError, short_repr
from provtrack._forks import no_fork
from provtrack._format import layouts
from provtrack._format.events import Meter
from provtrack._format.paths import stable_hex
from provtrack._probes.sensors.gpus import GpuProbe, open_gpus
from provtrack._probes.sensors.reading import Reading, Scope, Sensor
from provtrack._recorder.calls.checks import MAX_NAME_CHARACTERS
from provtrack._recorder.disk.channel import Channel
from provtrack._recorder.sampling.sensor_pool import SensorPool

if TYPE_CHECKING:
    from provtrack._probes.sensors.torch_cuda import CudaContext

_LAST_SAMPLE_S = 1.0
_HUNG_S = 10.0
MAX_READINGS = 10_000
_SCOPES = get_args(Scope)
_Groups = dict[tuple[str, str | None], dict[str, float]]  # by scope and device, and then by name


class _ClaimError(Exception):
    """A claim could not be written. That was warned of, and the next sample tries again."""


class Sampler:
    """Samples the sensors at the start, at each interval and at the end, however short the run.

    With no interval it only describes the host.

    Sensors come in families. A family's job finds its sensors when it first runs, and submits
    each as a job of its own, so neither a slow sensor nor a slow driver holds up another.
    """

    def __init__(self, channel: Channel, interval_s: float | None, local_rank: int | None) -> None:
        self._channel = channel
        self._is_on = interval_s is not None
        self._local_rank = local_rank
        self._host = socket.gethostname()
        self._is_open = True
        self._layout = functools.lru_cache(1024)(self._encode_layout)
        self._families: dict[str, dict[str, Sensor]] = {}
        self._user_probes: dict[str, Sensor] = {}
        self._gpus: GpuProbe | None = None
        self._has_looked_for_gpus = self._is_host_described = False
        self._meters: set[tuple[str, bool]] = set()
        self._pool = SensorPool(self._sample, interval_s, self._failed)
        self._pool.start()

    def add(self, sensor: Sensor, label: str) -> None:
        def begin() -> None:
            if sensor not in self._user_probes.values():
                name = f"Probe {len(self._user_probes) + 1} ({label})"
                self._user_probes[name] = sensor
                self._read({name: sensor})

        if self._is_on:
            self._pool.call(begin)

    def last_sample(self) -> None:
        self._pool.finish(self._close_gpus, _LAST_SAMPLE_S)

    def stop(self) -> None:
        self._is_open = False
        self._pool.stop(_LAST_SAMPLE_S)

    def _sample(self) -> None:
        families = {
            "The process's probe": self._process_sensors,
            "The CPU's energy probe": self._cpu_energy_sensors,
            "The host's probe": self._host_sensors,
            "The container's probe": self._container_sensors,
        }
        if self._is_on:
            for name, find in families.items():
                self._pool.submit(name, functools.partial(self._sample_family, name, find))
        self._pool.submit("The GPU driver", self._sample_gpus)
        self._read(self._user_probes.copy())
        for name in self._pool.running_for(_HUNG_S):
            self._channel.notice(f"hung {name}", f"{name} is not answering, so it has gaps.")

    def _sample_family(self, name: str, find: Callable[[], dict[str, Sensor]]) -> None:
        if name not in self._families:
            self._families[name] = find()
        self._read(self._families[name])

    def _read(self, sensors: dict[str, Sensor]) -> None:
        for name, sensor in sensors.items():
            self._pool.submit(name, functools.partial(self._sample_sensor, name, sensor))

    def _sample_sensor(self, source: str, sensor: Sensor) -> None:
        """Sample the sensor. A bad reading, or an error halfway, costs none of the others."""
        if not self._is_open:
            return
        groups: _Groups = {}
        try:
            result = sensor()
            readings = iter([result] if isinstance(result, Reading) else result)
            for reading in itertools.islice(readings, MAX_READINGS):
                problem = _problem(reading)
                if problem is not None:
                    self._warn(source, f"gave {short_repr(reading)}, which is left out: {problem}")
                    continue
                value = float(reading.value)
                if math.isfinite(value):
                    groups.setdefault((reading.scope, reading.device), {})[reading.name] = value
                else:
                    self._warn(source, f"gave {short_repr(reading)}. Leave out what is not known")
            if next(readings, None) is not None:
                self._warn(source, f"gave over {MAX_READINGS:,} readings; the rest are left out")
        finally:
            if self._is_open:
                self._put(groups)

    def _put(self, groups: _Groups) -> None:
        time_ns, flusher = time.time_ns(), self._channel.flusher
        for (scope, device), values in groups.items():
            pack = layouts.scalar_record("d" * len(values)).pack
            record = pack(next(flusher.seq), time_ns, layouts.NO_STEP, *values.values())
            flusher.buffer.put(self._layout(tuple(values), device, scope), record)

    def _encode_layout(self, names: tuple[str, ...], device: str | None, scope: str) -> bytes:
        return layouts.encode_layout(
            "system", names, "d" * len(names), host=self._host, device=device, scope=scope
        )

    def _warn(self, source: str, what: str) -> None:
        self._channel.notice(f"reading {source}", f"{source} {what}.")

    def _process_sensors(self) -> dict[str, Sensor]:
        if self._channel.id.role == "s":  # a supervisor's figures would pass for its rank's
            return {}
        with no_fork():
            from provtrack._probes.sensors.process import ProcessProbe, WorkersProbe
            from provtrack._probes.sensors.torch_cuda import allocator_memory
        return {
            "The process sensor": ProcessProbe().sample,
            "The workers sensor": WorkersProbe().sample,
            "The torch memory sensor": functools.partial(allocator_memory, self._uuid_of),
        }

    def _cpu_energy_sensors(self) -> dict[str, Sensor]:
        """Find the RAPL sensor. Every rank reads it, since any may start first or end last."""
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

    def _host_sensors(self) -> dict[str, Sensor]:
        if not self._claim("stats"):
            return {}
        with no_fork():
            from provtrack._probes.sensors.host import (
                DiskProbe,
                HostProbe,
                NetworkProbe,
                store_space,
            )
        return {
            "The host sensor": HostProbe().sample,
            "The disk sensor": DiskProbe().sample,
            "The network sensor": NetworkProbe().sample,
            "The store's disk sensor": functools.partial(store_space, self._channel.paths.root),
        }

    def _container_sensors(self) -> dict[str, Sensor]:
        with no_fork():
            from provtrack._probes.sensors.cgroup import find_sensors
        sensors = find_sensors().items()
        return {f"The cgroup sensor {key}": sensor for key, sensor in sensors if self._claim(key)}

    def _sample_gpus(self) -> None:
        try:
            if not self._has_looked_for_gpus:
                self._has_looked_for_gpus = True
                self._gpus = open_gpus(self._local_rank)
        finally:
            with contextlib.suppress(_ClaimError):
                self._describe_host()
        if self._gpus is None or not self._is_on:
            return self._close_gpus()
        gpus, is_certain = self._gpus.select()
        for gpu in gpus:
            board = (gpu.board or gpu).uuid
            if (board, is_certain) not in self._meters:
                self._meters.add((board, is_certain))
                is_part = gpu.board is not None
                self._declare(Meter(kind="gpu", device=board, in_use=is_certain, split=is_part))
        return self._read(self._gpus.sensors(gpus))

    def _describe_host(self) -> None:
        if self._is_host_described or not self._is_open:
            return
        has_claim = self._claim("host")
        self._is_host_described = True
        if has_claim:
            with no_fork():
                from provtrack._probes.program.hardware import read_host
            self._channel.emit(read_host(self._gpus.devices if self._gpus else []))

    def _uuid_of(self, context: CudaContext) -> str | None:
        gpu = self._gpus.identify(context) if self._gpus else None
        return gpu.uuid if gpu else None

    def _declare(self, meter: Meter) -> None:
        if self._is_open:
            self._channel.flusher.add_event(meter)

    def _claim(self, what: str) -> bool:
        try:
            return self._channel.claim(f"{what}-{stable_hex(16, self._host)}")
        except OSError as error:
            if self._is_open:
                self._channel.failed(error)
            raise _ClaimError from error

    def _close_gpus(self) -> None:
        if self._gpus is not None:
            self._gpus.close()

    def _failed(self, name: str, error: BaseException) -> None:
        if self._is_open and not isinstance(error, _ClaimError):
            self._channel.notice(
                name, f"{name} failed, so its stats have gaps: {short_repr(error)}"
            )


def as_sensor(probe: Any) -> tuple[Sensor, str]:
    """Return a user's probe as a function, and a name for it in warnings."""
    sensor = getattr(probe, "sample", probe)
    if isinstance(probe, type) or not callable(sensor):
        raise BadTypeError(
            f"{short_repr(probe)} is not a probe. Pass a function, or an object with a sample() "
            "method, that yields provtrack.Reading(name, value)."
        )
    return sensor, getattr(probe, "__name__", type(probe).__name__)


def _problem(reading: Any) -> str | None:
    if not isinstance(reading, Reading):
        return "yield provtrack.Reading(name, value)"
    if not _is_label(reading.name) or not (reading.device is None or _is_label(reading.device)):
        return f"its name and device must be strings of 1 to {MAX_NAME_CHARACTERS:,} characters"
    if reading.scope not in _SCOPES:
        return f"its scope must be one of {list(_SCOPES)}"
    value: Any = reading.value
    if getattr(value, "is_cpu", True) is not True:
        return "reading a tensor would wait for its device"
    try:
        if isinstance(value, str | bytes):
            raise TypeError
        float(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return "its value must be one number"
    return None


def _is_label(text: object) -> bool:
    return isinstance(text, str) and 0 < len(text) <= MAX_NAME_CHARACTERS
