"""One device's energy, from the overlapping samples of the processes that watched it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from provtrack._storage.tables.columns import Floats, Mask

# A drop is a wrap only if the device could have used that much. Otherwise the counter was reset.
_MAX_WATTS = 2000.0
# Power is not interpolated over a silence that is longer than both of these: a suspended job.
_MAX_SILENCE_S = 60.0
_MAX_SILENCE_INTERVALS = 10


class Stretch(NamedTuple):
    """Consecutive samples of one process, with no gap between them."""

    time_s: Floats
    joules: Floats  # used since the first sample
    counter: Floats | None  # as it was read; None where power was integrated
    range_joules: float | None
    grams_per_joule: float | None


class Total(NamedTuple):
    joules: float
    co2e_g: float
    covered_s: float


def from_counter(
    time_s: Floats, counter: Floats, range_joules: float | None, grams_per_joule: float | None
) -> Iterator[Stretch]:
    """Split the readings of an energy counter into stretches, wherever it was reset."""
    steps = np.diff(counter)
    if range_joules is not None:
        is_possible = steps + range_joules <= _MAX_WATTS * np.maximum(np.diff(time_s), 1.0)
        steps = np.where((steps < 0) & is_possible, steps + range_joules, steps)
    for part, joules in _unbroken(steps, steps >= 0):
        yield Stretch(time_s[part], joules, counter[part], range_joules, grams_per_joule)


def from_power(time_s: Floats, watts: Floats, grams_per_joule: float | None) -> Iterator[Stretch]:
    """Integrate readings of power into stretches, which break wherever the readings pause."""
    if len(time_s) < 2:
        return
    seconds = np.diff(time_s)
    median_s = np.sort(seconds)[len(seconds) // 2]
    longest_s = max(_MAX_SILENCE_S, _MAX_SILENCE_INTERVALS * median_s)
    steps = seconds * (watts[1:] + watts[:-1]) / 2
    for part, joules in _unbroken(steps, (seconds <= longest_s) & (steps >= 0)):
        yield Stretch(time_s[part], joules, None, None, grams_per_joule)


def _unbroken(steps: Floats, is_good: Mask) -> Iterator[tuple[slice, Floats]]:
    edges = np.flatnonzero(np.diff(is_good, prepend=False, append=False))
    for start, end in edges.reshape(-1, 2).tolist():
        yield slice(start, end + 1), np.concatenate([[0.0], np.cumsum(steps[start:end])])


def count_once(stretches: Iterable[Stretch]) -> Total:
    """Add up stretches, each with only what it saw after the earlier ones had ended."""
    joules = co2e_g = covered_s = 0.0
    last: Stretch | None = None
    for stretch in sorted(stretches, key=lambda stretch: stretch.time_s[0]):
        start_s, end_s, counted_joules = stretch.time_s[0], stretch.time_s[-1], 0.0
        if last is not None and start_s < last.time_s[-1]:
            if end_s <= last.time_s[-1]:
                continue
            start_s, counted_joules = last.time_s[-1], _overlap_joules(last, stretch)
        added = float(stretch.joules[-1] - counted_joules)
        joules += added
        co2e_g += added * (stretch.grams_per_joule or 0.0)
        covered_s += float(end_s - start_s)
        last = stretch
    return Total(joules, co2e_g, covered_s)


def _overlap_joules(earlier: Stretch, later: Stretch) -> float:
    """Work out how much of the later stretch's energy was used before the earlier one ended."""
    moment_s = earlier.time_s[-1]
    if earlier.counter is None or later.counter is None:
        return float(np.interp(moment_s, later.time_s, later.joules))
    # Both read one counter, so this is exact however the power varied.
    before = int(np.searchsorted(later.time_s, moment_s, side="right")) - 1
    since = earlier.counter[-1] - later.counter[before]
    if later.range_joules is not None and since < -later.range_joules / 2:
        since += later.range_joules
    return float(np.clip(later.joules[before] + since, 0, later.joules[-1]))


def seconds_spanned(spans: Iterable[tuple[float, float]]) -> float:
    """Return the length of the spans' union."""
    total_s, until_s = 0.0, -np.inf
    for start_s, end_s in sorted(spans):
        total_s += max(end_s - max(start_s, until_s), 0.0)
        until_s = max(until_s, end_s)
    return total_s
