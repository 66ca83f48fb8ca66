"""Finds memory that keeps growing as a rank trains, and the step at which it will run out."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from provtrack._analysis.diagnosis.facts import HOST_MEMORY_STATS, Facts, Readings
from provtrack._analysis.diagnosis.findings import NotChecked, RunFinding, capitalised
from provtrack._analysis.phases.rank_time import RankTime
from provtrack._format.quantities import ranks_phrase, size

_MIN_READINGS = 5
_PARTS = 4
_MIN_GROWTH_BYTES = 32 << 20
_MIN_GROWTH_SHARE = 0.05
# The stat of a rank, what it is called, and the pairs of stats that give the use and the limit.
_MEMORIES = (
    ("memory_rss_with_workers_bytes", "memory", HOST_MEMORY_STATS),
    (
        "torch_memory_allocated_bytes",
        "GPU memory",
        (("gpu_memory_used_bytes", "gpu_memory_total_bytes"),),
    ),
)


class _Trend(NamedTuple):
    readings: Readings
    bytes_a_step: float
    last_step: int


def detect(facts: Facts) -> Iterator[RunFinding | NotChecked]:
    attempt, was_checked = facts.record.attempts[-1], False
    times = facts.times(attempt)
    # Where only one rank logs, its steps serve for all.
    longest = max(times.values(), key=lambda time: time.n_steps, default=None)
    for name, noun, limits in _MEMORIES:
        trends: list[_Trend] = []
        for readings in facts.readings(name):
            time = times.get(readings.rank, longest)
            if readings.attempt == attempt.number and time is not None and time.n_steps > 1:
                during = _during_training(readings, time)
                if len(during.value) >= _MIN_READINGS:
                    was_checked = True
                    trends += filter(None, [_trend(during, time)])
        if trends:
            yield _finding(facts, trends, noun, limits)
    if not was_checked:
        yield NotChecked(
            ["memory_growth"],
            f"Memory was sampled fewer than {_MIN_READINGS} times during the steps.",
            "Train for half a minute, or pass a lower `system_interval` to `start_run`.",
        )


def _during_training(readings: Readings, time: RankTime) -> Readings:
    at = (readings.time_s >= time.edges_s[1]) & (readings.time_s <= time.edges_s[-1])
    return readings._replace(time_s=readings.time_s[at], value=readings.value[at])


def _trend(readings: Readings, time: RankTime) -> _Trend | None:
    """A leak raises the floor in every part of the run. Caches and workers come and go."""
    steps = np.linspace(1, time.n_steps, len(time.periods_s)) if time.step is None else time.step
    parts = np.array_split(np.arange(len(readings.value)), _PARTS)
    lowest = np.array([part[readings.value[part].argmin()] for part in parts])
    at_step = np.interp(readings.time_s[lowest], time.edges_s[1:], steps)
    growth, n_steps = np.diff(readings.value[lowest]), np.diff(at_step)
    least_bytes = max(_MIN_GROWTH_BYTES, _MIN_GROWTH_SHARE * readings.value[0])
    if (n_steps <= 0).any() or growth.sum() < least_bytes:
        return None
    rates = growth / n_steps
    if rates.min() < growth.sum() / n_steps.sum() / 3:
        return None
    return _Trend(readings, float(np.median(rates)), int(steps[-1]))


def _finding(
    facts: Facts, trends: list[_Trend], noun: str, limits: tuple[tuple[str, str], ...]
) -> RunFinding:
    worst = max(trends, key=lambda trend: trend.bytes_a_step)
    place = worst.readings

    def last(name: str) -> float | None:
        here = (
            r for r in facts.readings(name) if (r.attempt, r.host) == (place.attempt, place.host)
        )
        same = (r for r in here if place.device is None or r.device == place.device)
        values = (r.value[r.time_s <= place.time_s[-1] + 1][-1:] for r in same)
        return max((float(value[0]) for value in values if len(value)), default=None)

    pairs = [(last(used), last(limit)) for used, limit in limits]
    free_bytes = min((limit - used for used, limit in pairs if used and limit), default=None)
    sharing = [t for t in trends if (t.readings.host, t.readings.device) == place[2:4]]
    ranks, full_at = sorted({trend.readings.rank for trend in trends}), None
    summary = f"the {noun} of {ranks_phrase(ranks)} grows by {size(worst.bytes_a_step)} a step."
    if free_bytes is not None:
        n_steps = max(free_bytes, 0) / sum(trend.bytes_a_step for trend in sharing)
        full_at = worst.last_step + round(n_steps)
        summary += f" At that rate it runs out at about step {full_at:,}."
    evidence = {"attempt": place.attempt, "memory": noun, "bytes_a_step": worst.bytes_a_step}
    evidence |= {"used_bytes": place.value[-1].item(), "free_bytes": free_bytes}
    remedy = "Look for tensors that a list or a sum keeps with their graphs, and `detach` them."
    evidence["runs_out_at_step"] = full_at
    summary = capitalised(summary)
    return RunFinding("memory_growth", "warning", ranks, full_at, summary, evidence, remedy)
