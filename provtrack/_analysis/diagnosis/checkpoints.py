"""Finds a job that spends much of its time saving between steps."""

from collections.abc import Iterator

import numpy as np

from provtrack._analysis.diagnosis.facts import Facts
from provtrack._analysis.diagnosis.findings import MIN_SAVED_S, NotChecked, RunFinding, slowness
from provtrack._format.events import Artifact
from provtrack._format.quantities import count, interval, ranks_phrase

_MIN_SHARE = 0.1


def detect(facts: Facts) -> Iterator[RunFinding | NotChecked]:
    saved_s, n_saves, ranks, is_timed = 0.0, 0, set[int](), False
    for attempt in facts.record.attempts:
        times = facts.times(attempt)
        is_timed |= any(time.covered.checkpoint_s.any() for time in times.values())
        saves_s = {rank: time.covered.checkpoint_s[1:-1] for rank, time in times.items()}
        longest_s = max(saves_s.values(), key=np.sum, default=np.empty(0))
        if longest_s.any():
            saved_s += float(longest_s.sum())
            n_saves += int(np.count_nonzero(longest_s > longest_s.max() / 100))
            ranks.update(rank for rank, each in saves_s.items() if each.sum() > longest_s.sum() / 2)
    outputs = [event for event in facts.record.of(Artifact) if event.role == "output"]
    if saved_s >= max(_MIN_SHARE * facts.training_s, MIN_SAVED_S):
        yield slowness(
            "checkpoint_stall",
            sorted(ranks),
            f"training stops for {count(n_saves, 'save')} on {ranks_phrase(ranks)}, of "
            f"{interval(saved_s / n_saves)} each.",
            "Save less often, or in the background with `torch.distributed.checkpoint.async_save`.",
            saved_s=saved_s,
            training_s=facts.training_s,
            saves=n_saves,
        )
    elif not is_timed and any(event.kind == "checkpoint" for event in outputs):
        remedy = 'Save inside `with phase("checkpoint"):`.'
        yield NotChecked(["checkpoint_stall"], "The run's saves are not timed.", remedy)
