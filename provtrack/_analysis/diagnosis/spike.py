"""Finds a training loss that jumps far above its recent level, and one that never comes back."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from provtrack._analysis.diagnosis import bad_step
from provtrack._analysis.diagnosis.facts import Curve, Facts
from provtrack._analysis.diagnosis.findings import NotChecked, RunFinding
from provtrack._format.derived import Summary
from provtrack._format.quantities import ranks_phrase
from provtrack._format.text import series_key
from provtrack._storage.series.losses import BLOW_UP, may_have_diverged

_WINDOW = 50
_MIN_POINTS_BEFORE = 10
_TIMES_THE_SPREAD = 6  # of the ninth decile of the changes from one point to the next
_SHARE_OF_ALL_LEARNT = 0.25
_TIMES_THE_START = 5
_MIN_HIGH_POINTS = 5
_POINTS_AT_ONCE = 1 << 16
_MAX_LISTED = 20


class _Spike(NamedTuple):
    curve: Curve
    at: int
    level: float
    height: float

    @property
    def step(self) -> int:
        return int(self.curve.step[self.at])


def detect(facts: Facts) -> Iterator[RunFinding | NotChecked]:
    for series in facts.losses[:1]:
        if series.count <= _MIN_POINTS_BEFORE:
            reason = f"{series_key(series.context, series.name)} has too few points."
            yield NotChecked(["spike"], reason, f"Log it at over {_MIN_POINTS_BEFORE} steps.")
        elif facts.is_thorough or may_have_diverged(series):
            spikes, has_blown_up = _find(_long_enough(facts.curves(series)))
            if spikes:
                yield _finding(facts, series, spikes, has_blown_up=has_blown_up)


def spike_steps(curves: list[Curve]) -> list[int] | None:
    """List the first step that is not finite, and then those of the spikes, highest first.

    Return None if there is no such step, and the curves are too short to tell a spike.
    """
    first_bad = [curve.step[~np.isfinite(curve.value)][:1].tolist() for curve in curves]
    steps: list[int] = min(filter(None, first_bad), default=[])
    judged = _long_enough(curves)
    steps += [spike.step for spike in sorted(_find(judged)[0], key=lambda spike: -spike.height)]
    return list(dict.fromkeys(steps)) if steps or judged else None


def _long_enough(curves: list[Curve]) -> list[Curve]:
    return [curve for curve in map(_finite_part, curves) if len(curve.value) > _MIN_POINTS_BEFORE]


def _find(curves: list[Curve]) -> tuple[list[_Spike], bool]:
    """Return the spikes, and whether the loss has blown up."""
    blow_ups = list(filter(None, map(_blow_up, curves)))
    spikes = blow_ups or [spike for curve in curves for spike in _spikes(curve)]
    climbs = list(filter(None, map(_climb, curves)))
    if not blow_ups and all(climb.step < s.step for climb in climbs for s in spikes):
        spikes = climbs or spikes
    return spikes, bool(blow_ups)


def _finite_part(curve: Curve) -> Curve:
    at = np.isfinite(curve.value)
    return Curve(curve.rank, curve.attempt[at], curve.step[at], curve.time_s[at], curve.value[at])


def _blow_up(curve: Curve) -> _Spike | None:
    """Return where a loss that ends far above its start began its climb."""
    value = curve.value
    level = float(np.median(value[:3]))
    if level <= 0 or value[-3:].min() <= BLOW_UP * level:
        return None
    at = int(np.flatnonzero(value <= 2 * level)[-1]) + 1
    return _Spike(curve, at, level, float(value[-1]) - level)


def _climb(curve: Curve) -> _Spike | None:
    """Return where a loss began a rise, however gentle, that kept it far above its start."""
    value = curve.value
    # The first point alone is the start only if it is no lucky batch among higher ones.
    is_lowest = value[0] <= np.quantile(value, 0.02)
    level = float(value[0] if is_lowest else np.median(value[:3]))
    is_high = np.convolve(value > _TIMES_THE_START * level, np.ones(_MIN_HIGH_POINTS), "valid")
    highs = np.flatnonzero(is_high == _MIN_HIGH_POINTS)
    lows = np.flatnonzero(value[: highs[0]] <= 2 * level) if len(highs) else highs
    if level <= 0 or not len(lows):
        return None
    return _Spike(curve, int(lows[-1]) + 1, level, float(value.max()) - level)


def _spikes(curve: Curve) -> Iterator[_Spike]:
    value = curve.value
    learnt = float(np.median(value[:3]) - np.quantile(value, 0.1))
    padded = np.concatenate([np.resize(value[:_MIN_POINTS_BEFORE], _WINDOW), value[:-1]])
    windows, previous = sliding_window_view(padded, _WINDOW), -_WINDOW
    for first in range(_MIN_POINTS_BEFORE, len(value), _POINTS_AT_ONCE):
        at = np.arange(first, min(first + _POINTS_AT_ONCE, len(value)))
        # Only a new high of its window can be a spike, and few points are.
        at = at[value[at] > windows[at[0] : at[-1] + 1].max(axis=1)]
        if not len(at):
            continue
        recent = np.median(windows[at][:, -_MIN_POINTS_BEFORE:], axis=1)
        jumps = np.quantile(np.abs(np.diff(windows[at], axis=1)), 0.9, axis=1)
        least = np.maximum(_TIMES_THE_SPREAD * jumps, _SHARE_OF_ALL_LEARNT * learnt)
        is_spike = value[at] - recent > np.maximum(least, np.abs(recent) / 10)
        for index, level in zip(at[is_spike].tolist(), recent[is_spike].tolist(), strict=True):
            if index - previous > _MIN_POINTS_BEFORE:  # else it is the same one, still rising
                yield _Spike(curve, index, level, float(value[index]) - level)
            previous = index


def _finding(
    facts: Facts, series: Summary, spikes: list[_Spike], *, has_blown_up: bool
) -> RunFinding:
    highest = max(spikes, key=lambda spike: spike.height)
    # One rank's bad batch reaches the others through the next update.
    same = [s for s in spikes if has_blown_up or abs(s.step - highest.step) <= _MIN_POINTS_BEFORE]
    first = min(same, key=lambda spike: (spike.step, -spike.height))
    step, key = first.step, series_key(series.context, series.name)
    ranks = sorted({spike.curve.rank for spike in same if spike.step == step})
    checkpoint = bad_step.checkpoint_before(facts, first.curve, first.at, series.context)
    value, last = float(first.curve.value[first.at]), float(first.curve.value[-1])
    peak = float(first.curve.value[first.at :].max())
    evidence = {
        "attempt": int(first.curve.attempt[first.at]),
        "metric": key,
        "value": value,
        "level_before": first.level,
        "other_steps": sorted({spike.step for spike in spikes} - {s.step for s in same})[
            :_MAX_LISTED
        ],
        "samples": bad_step.samples_of(facts, step, ranks),
        "checkpoint": checkpoint,
    }
    summary = (
        f"The metric {key} rose from about {first.level:.3g} to {value:.3g} at step {step}, on "
        f"{ranks_phrase(ranks)}. Its highest since is {peak:.3g}, and its last is {last:.3g}."
    )
    remedy = bad_step.remedy(facts, checkpoint)
    # A loss that went on to NaN is that finding's error.
    is_error = has_blown_up and np.isfinite(series.last)
    return RunFinding(
        "spike", "error" if is_error else "warning", ranks, step, summary, evidence, remedy
    )
