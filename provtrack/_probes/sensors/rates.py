"""Turns the kernel's rising counters into what happened between two samples."""

import time
from collections.abc import Iterator, Mapping

from provtrack._probes.sensors.reading import Reading, Scope

# The kernel counts CPU time in ticks of 10 ms, so a rate over a few of them is noise.
MIN_INTERVAL_S = 0.1


class Rates:
    """Computes how fast counters have risen since the last sample, or since `baseline`."""

    def __init__(self, baseline: Mapping[str, float] | None = None) -> None:
        self._clock_s = time.monotonic() if baseline else 0.0
        self._counters = baseline or {}

    def per_second(self, counters: Mapping[str, float]) -> dict[str, float]:
        """Leave out a counter that is new or has stepped back, and all after too short a time."""
        now_s, before = time.monotonic(), self._counters
        if before and now_s - self._clock_s < MIN_INTERVAL_S:
            return {}
        interval_s, self._clock_s, self._counters = now_s - self._clock_s, now_s, counters
        return {
            name: (count - before[name]) / interval_s
            for name, count in counters.items()
            if name in before and count >= before[name]
        }


class Traffic:
    """Reports bytes moved: in all since the first sample, and each second since the last."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._rates = Rates()
        self._counters: dict[str, int] = {}
        self._totals: dict[str, int] = {}

    def readings(self, **counters: int) -> Iterator[Reading]:
        for name, count in counters.items():
            moved = max(count - self._counters.get(name, count), 0)
            self._counters[name], self._totals[name] = count, self._totals.get(name, 0) + moved
            yield Reading(f"{name}_cumulative_bytes", self._totals[name], scope=self._scope)
        for name, rate in self._rates.per_second(counters).items():
            yield Reading(f"{name}_bytes_per_s", rate, scope=self._scope)
