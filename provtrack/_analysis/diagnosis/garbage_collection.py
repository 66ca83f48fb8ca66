"""Finds a job that Python's garbage collector holds up. One rank's pause holds up all."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from provtrack._analysis.diagnosis.facts import Facts
from provtrack._analysis.diagnosis.findings import MIN_SAVED_S, NotChecked, RunFinding, slowness
from provtrack._format.quantities import count, interval, ranks_phrase

_MIN_SHARE = 0.05
_MIN_PAUSED_STEPS = 3


class Collections(NamedTuple):
    lost_s: float  # the longest pause of any rank in each step, added up
    n_steps: int  # that had a pause
    by_rank_s: dict[int, float]


def find_collections(facts: Facts) -> Collections:
    lost_s, n_steps, by_rank_s = 0.0, 0, dict[int, float]()
    pauses = {(each.attempt, each.rank): each for each in facts.readings("gc_pause_s")}
    for attempt in facts.record.attempts:
        times = facts.times(attempt)
        longest_s = np.zeros(max((len(time.periods_s) for time in times.values()), default=0))
        for rank, time in times.items():
            seconds = np.zeros(len(time.periods_s))
            if len(seconds) and (each := pauses.get((attempt.number, rank))) is not None:
                seconds = np.histogram(each.time_s, time.edges_s, weights=each.value)[0]
            if time.collecting_s is not None:
                seconds = np.maximum(seconds, time.collecting_s)
            seconds[:1] = 0  # the first step imports and compiles
            longest_s[: len(seconds)] = np.maximum(longest_s[: len(seconds)], seconds)
            by_rank_s[rank] = by_rank_s.get(rank, 0.0) + float(seconds.sum())
        lost_s += float(longest_s.sum())
        n_steps += int(np.count_nonzero(longest_s))
    return Collections(lost_s, n_steps, by_rank_s)


def detect(facts: Facts) -> Iterator[RunFinding | NotChecked]:
    found = find_collections(facts)
    least_s = max(_MIN_SHARE * facts.training_s, MIN_SAVED_S)
    if found.lost_s >= least_s and found.n_steps >= _MIN_PAUSED_STEPS:
        most_s = max(found.by_rank_s.values())
        ranks = [rank for rank, seconds in found.by_rank_s.items() if seconds >= most_s / 4]
        yield slowness(
            "garbage_collection",
            ranks,
            f"Python's garbage collector paused {ranks_phrase(ranks)} in "
            f"{count(found.n_steps, 'step')}, for {interval(found.lost_s / found.n_steps)} each.",
            "Call `gc.freeze()` once the data is loaded. Or call `gc.disable()`, and then "
            "`gc.collect()` at the same steps on every rank.",
            saved_s=found.lost_s,
            training_s=facts.training_s,
            paused_steps=found.n_steps,
        )
    elif not facts.readings("memory_rss_bytes") and not found.lost_s:
        reason, remedy = "The run has no system stats.", "Leave `system_interval` on."
        yield NotChecked(["garbage_collection", "throttled"], reason, remedy)
