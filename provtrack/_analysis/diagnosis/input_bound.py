"""Finds a job in which most ranks wait for their data."""

from collections.abc import Iterator

import numpy as np

from provtrack._analysis.diagnosis.facts import Facts
from provtrack._analysis.diagnosis.findings import MIN_SAVED_S, NotChecked, RunFinding, slowness
from provtrack._analysis.phases.rank_time import RankTime
from provtrack._format.quantities import interval

_MIN_SHARE = 0.2


def detect(facts: Facts) -> Iterator[RunFinding | NotChecked]:
    saved_s, n_steps, ranks = 0.0, 0, set[int]()
    for attempt in facts.record.attempts:
        times = facts.times(attempt).items()
        waits_s = {rank: _waited_s(time) for rank, time in times if time.covered.data_s.any()}
        if waits_s:
            # The lower median, since one rank that waits alone is a slow rank.
            saved_s += sorted(waits_s.values())[(len(waits_s) - 1) // 2]
            n_steps += max(time.n_steps for _, time in times)
            ranks.update(waits_s)
    if not ranks:
        remedy = (
            'Call `mark("data")` as each batch arrives, or use a DataLoader and `provtrack run`.'
        )
        yield NotChecked(["input_bound"], "The wait for data is not timed.", remedy)
    elif saved_s >= max(_MIN_SHARE * facts.training_s, MIN_SAVED_S):
        yield slowness(
            "input_bound",
            sorted(ranks),
            f"a step waits {interval(saved_s / n_steps)} for its data.",
            "Give the loader more workers, prepare the samples beforehand, or use a faster disk.",
            saved_s=saved_s,
            training_s=facts.training_s,
            wait_a_step_s=saved_s / n_steps,
        )


def _waited_s(time: RankTime) -> float:
    """Add up the waits after the first, which starts the workers. A busy GPU hides a wait."""
    waits_s = time.covered.data_s[1:-1]
    if time.device_s is not None:
        waits_s = np.clip(time.periods_s - time.device_s, 0, waits_s)
    return float(waits_s[1:].sum())
