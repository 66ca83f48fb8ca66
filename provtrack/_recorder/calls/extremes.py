"""What `is_best` and `goal_reached` need to remember of a series."""

import math
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass
class Extremes:
    """Holds a series' last value, and the extremes of those before it. NaN never becomes one."""

    last: float | None = None
    low: float | None = None
    high: float | None = None
    last_seq: int = 0

    def add(self, value: float, seq: int = 0) -> None:
        earlier: float | None = value  # one from a device may arrive after a later one
        if seq >= self.last_seq:
            earlier, self.last, self.last_seq = self.last, value, seq
        if earlier is not None and not math.isnan(earlier):
            self.low = earlier if self.low is None else min(self.low, earlier)
            self.high = earlier if self.high is None else max(self.high, earlier)

    def values(self) -> list[float]:
        return [value for value in (self.low, self.high, self.last) if value is not None]


ByContext = dict[str | None, Extremes]


def extremes_of(points: Iterable[tuple[str | None, float]]) -> ByContext:
    """Sum up contexts and values that are in the order in which they were logged."""
    by_context: ByContext = {}
    for context, value in points:
        if context not in by_context:
            by_context[context] = Extremes()
        by_context[context].add(value)
    return by_context


def merged(periods: Iterable[ByContext]) -> ByContext:
    """Join periods of one name, oldest first."""
    return extremes_of(
        (context, value)
        for period in periods
        for context, extremes in period.items()
        for value in extremes.values()
    )
