"""Divides one process's phases into training steps."""

from typing import NamedTuple

import numpy as np

from provtrack._analysis.phases.timeline import Label, Timeline
from provtrack._format.phase_names import kind_of
from provtrack._storage.tables.columns import Floats, Ints

# With more calls than this of every phase at each step, the steps that were given are epochs.
_MAX_PASSES_A_STEP = 8


class Steps(NamedTuple):
    training: dict[Label, Ints]  # the rows of each phase of training, without checkpoints
    ends_s: Floats
    step_of: Ints  # for each row, the position of the step in which it lies


def find_steps(timeline: Timeline) -> Steps:
    training = {
        label: rows[timeline.is_training[rows]]
        for label, rows in timeline.rows_of.items()
        if timeline.is_training[rows].any() and kind_of(label.name) != "checkpoint"
    }
    ends_s = _ends_s(timeline, training) if training else np.empty(0)
    middle_s = timeline.start_s + timeline.host_s / 2
    return Steps(training, ends_s, np.minimum(np.searchsorted(ends_s, middle_s), len(ends_s) - 1))


def _ends_s(timeline: Timeline, training: dict[Label, Ints]) -> Floats:
    """Find when each step ends.

    It ends with each phase that comes once a step, else where the given step changes, else with
    each call of the busiest phase.
    """
    for kind in ("step", "optimiser"):
        of_kind = [rows for label, rows in training.items() if kind_of(label.name) == kind]
        if of_kind:
            return np.sort(timeline.end_s[max(of_kind, key=len)])
    busiest = max(training.values(), key=len)
    rows = np.sort(np.concatenate(list(training.values())))
    rows = rows[timeline.has_step[rows]]
    lasts = rows[np.append(np.diff(timeline.step[rows]) != 0, True)] if len(rows) else rows
    once_a_step = any(len(calls) == len(lasts) > 1 for calls in training.values())
    is_epochs = len(busiest) > _MAX_PASSES_A_STEP * len(lasts) and not once_a_step
    return np.sort(timeline.end_s[busiest if is_epochs else lasts])
