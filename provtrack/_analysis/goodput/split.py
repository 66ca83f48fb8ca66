"""Gives each moment of a run to one part.

When one rank saves, evaluates or waits for data, the others wait for it inside their steps. So each
attempt is split by the timeline of the rank that spent the most time on those three.
"""

from typing import NamedTuple

import numpy as np

from provtrack._analysis.diagnosis.facts import Facts
from provtrack._analysis.phases.rank_time import RankTime
from provtrack._format.events import Rewind
from provtrack._storage.run import Attempt
from provtrack._storage.tables.columns import Floats, Mask

PARTS = ("useful", "startup", "data_wait", "evaluation", "checkpoint", "lost", "down", "other")
_TIMES_A_USUAL_STEP = 10
_MIN_UNUSUAL_S = 1.0


class Split(NamedTuple):
    parts_s: dict[str, float]
    kept_steps: int
    all_steps: int


def split_run(facts: Facts) -> Split:
    attempts = facts.record.attempts
    times = [max(facts.times(a).values(), key=_paused_s, default=None) for a in attempts]
    parts_s, kept_steps, all_steps = dict.fromkeys(PARTS, 0.0), 0.0, 0
    previous_end_s = None
    for index, (attempt, time) in enumerate(zip(attempts, times, strict=True)):
        began_s, ended_s = _span_s(attempt, time, previous_end_s)
        parts_s["down"] += max(began_s - (previous_end_s or began_s), 0.0)
        previous_end_s, named_s = ended_s, {}
        if time is not None:
            is_lost = _lost_steps(time, attempts[index + 1 :], times[index + 1 :])
            named_s = _named_parts_s(time, is_lost, began_s)
            kept_steps += time.n_steps * (1 - is_lost.mean()) if len(is_lost) else 0
            all_steps += time.n_steps
        for name, seconds in named_s.items():
            parts_s[name] += seconds
        parts_s["other"] += max(ended_s - began_s - sum(named_s.values()), 0.0)
    return Split(parts_s, round(kept_steps), all_steps)


def _paused_s(time: RankTime) -> tuple[bool, float]:
    return time.n_steps > 0, float(sum(part.sum() for part in time.covered[:3]))


def _span_s(attempt: Attempt, time: RankTime | None, after_s: float | None) -> tuple[float, float]:
    summaries = [writer.summary for writer in attempt.processes]
    starts_s = [each.started.timestamp() for each in summaries if each.started]
    ends_s = [each.last_seen.timestamp() for each in summaries if each.last_seen]
    # A launcher that restarts its ranks is a process of the last attempt, and began before it.
    began_s = min([at for at in starts_s if after_s is None or at >= after_s] or starts_s or [0.0])
    ended_s = max([began_s, *ends_s])
    if time is None:
        return began_s, ended_s
    first_s, last_s = time.span_s
    if not starts_s or last_s < began_s or first_s > ended_s + _MIN_UNUSUAL_S * 10:
        return first_s, last_s  # the phases were timed elsewhere, and only logged by this process
    return min(began_s, first_s), max(ended_s, last_s)


def _lost_steps(time: RankTime, later: list[Attempt], later_times: list[RankTime | None]) -> Mask:
    """Mark the steps from the first that a later attempt rewound to or took again."""
    rewinds = (event for attempt in later for event in attempt.of(Rewind))
    firsts = [event.step if event.resumed_at is None else event.resumed_at for event in rewinds]
    firsts += [int(each.step[0]) for each in later_times if each and each.step is not None]
    if time.step is None or not firsts:
        return np.zeros(len(time.periods_s), bool)
    return time.step >= min(firsts)


def _named_parts_s(time: RankTime, is_lost: Mask, began_s: float) -> dict[str, float]:
    checkpoint_s, evaluation_s, data_s, timed_s = time.covered
    if not len(time.periods_s):
        return {"checkpoint": float(checkpoint_s.sum()), "evaluation": float(evaluation_s.sum())}
    untimed_s = time.untimed_s
    work_s, data_s = timed_s[1:-1].copy(), data_s[1:-1].copy()
    if not time.has_whole_steps:
        # What most steps spend between their phases, such as a wait for the GPU, is part of them.
        work_s += np.minimum(untimed_s, 2 * np.quantile(untimed_s, 0.9, method="lower"))
    # The first step compiles and starts the workers, and a later one that is as long has stalled.
    first_s = work_s[0] + data_s[0]
    work_s, data_s[0] = _usual(work_s, work_s), _usual(data_s, work_s + data_s)[0]
    warm_up_s = first_s - work_s[0] - data_s[0]
    return {
        "useful": float(work_s[~is_lost].sum()),
        "startup": max(float(time.edges_s[0] - began_s - evaluation_s[0] + warm_up_s), 0.0),
        "data_wait": float(data_s[~is_lost].sum()),
        "evaluation": float(evaluation_s.sum()),
        "checkpoint": float(checkpoint_s[1:].sum()),
        "lost": float((work_s + data_s)[is_lost].sum()),
    }


def _usual(seconds: Floats, steps_s: Floats) -> Floats:
    """Put the median in place of each time that is far longer than a usual step."""
    limit_s = max(_TIMES_A_USUAL_STEP * float(np.median(steps_s)), _MIN_UNUSUAL_S)
    return np.where(seconds > limit_s, np.median(seconds), seconds)
