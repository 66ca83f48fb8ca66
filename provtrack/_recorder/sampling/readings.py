"""Checks what a sensor gave, and puts it in the journal."""

import functools
import itertools
import math
import time
from typing import Any, get_args

from provtrack._errors import short_repr
from provtrack._format import layouts
from provtrack._probes.sensors.reading import Reading, Scope, Sensor
from provtrack._recorder.calls.checks import MAX_NAME_CHARACTERS
from provtrack._recorder.disk.channel import Channel

MAX_READINGS = 10_000
_SCOPES = get_args(Scope)
_Groups = dict[tuple[str, str | None], dict[str, float]]  # by scope and device, and then by name


class ReadingWriter:
    """Writes sensors' readings to the `system` table, until `is_open` is cleared."""

    def __init__(self, channel: Channel, host: str) -> None:
        self._channel, self._host = channel, host
        self._layout = functools.lru_cache(1024)(self._encode_layout)
        self.is_open = True

    def sample(self, source: str, sensor: Sensor) -> None:
        """Sample the sensor. A bad reading, or an error halfway, costs none of the others."""
        if not self.is_open:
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
            if self.is_open:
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
