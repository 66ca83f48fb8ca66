"""What a job loses because its ranks have unequal work in a step.

A step takes as long as its busiest rank, where the mean would do if the work were even. A rank's
work is its time in the phases of a step, less its waiting. That is all its time in communication
and, in a phase that holds a collective, whatever it spends beyond the quickest rank of its stage.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from provtrack._analysis.phases.pairing import is_housekeeping, may_only_wait
from provtrack._analysis.phases.rank_time import RankTime
from provtrack._analysis.phases.timeline import Label
from provtrack._format.phase_names import kind_of
from provtrack._storage.replicas import Stage
from provtrack._storage.tables.columns import Floats, Ints

MIN_STEPS = 10
_MAX_WARM_UP_STEPS = 5


@dataclass(frozen=True)
class Workload:
    """One attempt. Each matrix has a row for each rank, and a column for each plain step.

    A step is plain if it is past the warm-up, and no rank evaluated or saved just before it.
    """

    ranks: Ints
    stages: dict[Stage, Ints]  # the rows of each
    period_s: Floats  # of each step
    compute_s: Floats
    data_s: Floats
    waiting_s: Floats  # beyond the rank of its stage that waited least
    untimed_s: Floats  # in no phase, or in one of logging
    n_steps: int  # of the whole attempt

    @property
    def work_s(self) -> Floats:
        return self.compute_s + self.data_s

    @property
    def training_s(self) -> float:
        return self.total_s(self.period_s)

    @property
    def lost_s(self) -> float:
        """The time that even work would save, including that of a rank whose work is not timed."""
        untimed_s = max((self.total_s(s) for _, s in self.untimed_lags()), default=0.0)
        return max(self.total_s(self.work_s.max(axis=0) - self.work_s.mean(axis=0)), untimed_s)

    def total_s(self, each_step_s: Floats) -> float:
        """Scale a time in each plain step to the whole attempt."""
        return float(each_step_s.mean()) * self.n_steps

    def untimed_lags(self) -> list[tuple[int, Floats]]:
        """List the ranks that their stage waits for, at most steps, beyond what phases explain."""
        lags = []
        for rows in self.stages.values():
            row = rows[np.median(self.waiting_s[rows], axis=1).argmin()]
            peers = rows[rows != row]
            if len(peers):
                lag_s = self.untimed_s[row] - np.median(self.untimed_s[peers], axis=0)
                # Until the busiest rank is done, that time may be a wait, and holds up nobody.
                lag_s -= self.work_s.max(axis=0) - self.work_s[row]
                waited_s = np.median(self.waiting_s[peers], axis=0) - self.waiting_s[row]
                lag_s = np.minimum(lag_s, waited_s)
                if np.quantile(lag_s, 0.2) > 0:
                    lags.append((int(self.ranks[row]), lag_s))
        return lags


def workload_of(
    times: Mapping[int, RankTime],
    stages: Mapping[Stage, Collection[int]],
    collectives: Mapping[int, Collection[Label]],
) -> Workload | None:
    """Line up the ranks' steps. Return None unless two ranks have timed enough of them."""
    times = {rank: time for rank, time in times.items() if time.own_s}
    usual_steps = np.median([time.n_steps for time in times.values()]) if times else 0
    times = {rank: time for rank, time in times.items() if time.n_steps >= usual_steps / 2}
    n_steps = min((time.n_steps for time in times.values()), default=0)
    if len(times) < 2 or n_steps < MIN_STEPS:
        return None
    periods_s = np.array([time.periods_s[:n_steps] for time in times.values()])
    paused_s = [(t.covered.checkpoint_s + t.covered.evaluation_s)[1:] for t in times.values()]
    has_paused = np.array([each[:n_steps] for each in paused_s]) > periods_s / 100
    is_plain = has_paused.sum(axis=0) == 0
    is_plain[: max(min(n_steps // 10, _MAX_WARM_UP_STEPS), 1)] = False
    if is_plain.sum() < MIN_STEPS / 2:
        return None

    ranks = np.array(list(times))
    compute_s, data_s, waiting_s = np.zeros((3, len(ranks), is_plain.sum()))
    untimed_s = np.array([time.untimed_s[:n_steps] for time in times.values()])[:, is_plain]
    rows_of = {stage: np.flatnonzero(np.isin(ranks, list(of))) for stage, of in stages.items()}
    rows_of = {stage: rows for stage, rows in rows_of.items() if len(rows)}
    for rows in rows_of.values():
        members = [times[rank].own_s for rank in ranks[rows].tolist()]
        for label in dict.fromkeys(label for own_s in members for label in own_s):
            matrix = np.array([own_s.get(label, np.zeros(n_steps))[:n_steps] for own_s in members])
            seconds = matrix[:, is_plain]
            least_s = seconds.min(axis=0)
            if may_only_wait(label):
                waiting_s[rows] += seconds - least_s
            elif label in collectives.get(int(ranks[rows[0]]), ()):
                waiting_s[rows] += seconds - least_s
                compute_s[rows] += least_s
            elif is_housekeeping(label):
                untimed_s[rows] += seconds
            else:
                (data_s if kind_of(label.name) == "data" else compute_s)[rows] += seconds
    period_s = periods_s[:, is_plain].mean(axis=0)
    return Workload(ranks, rows_of, period_s, compute_s, data_s, waiting_s, untimed_s, n_steps)
