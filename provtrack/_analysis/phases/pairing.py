"""Lines up the ranks' phases call by call, and finds the moments at which they synchronise."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from provtrack._analysis.phases.timeline import Label, Timeline
from provtrack._format.phase_names import PARTS_OF_A_STEP, kind_of
from provtrack._storage.tables.columns import Floats, Ints, positions, run_starts

MIN_CALLS = 10
_MAX_WARM_UP_CALLS = 5
_CALLS_IN_A_BLOCK = 64
_CLIPPING = re.compile(r"(?<![a-z])clip(ping)?(?![a-z]).*grad|grad.*clip")
_HOUSEKEEPING = re.compile(
    r"(?<![a-z])(log(s|ging|ger)?|print|plot|report|progress|metrics?|upload|wandb|tensorboard)"
    r"(?![a-z])"
)


class _Calls(NamedTuple):
    """One rank's calls of one phase. Each time is a row for the host and a row for the device."""

    total: int  # before any were left out
    key: Ints
    step: Ints
    own_s: Floats
    start_s: Floats
    end_s: Floats


@dataclass(frozen=True)
class PairedPhase:
    """One phase. Each matrix has a row for each rank, and a column for each call that all made."""

    label: Label
    ranks: Ints
    total_calls: int
    step: Ints
    own_s: Floats
    start_s: Floats
    end_s: Floats
    on_device: bool

    @property
    def kind(self) -> str | None:
        return kind_of(self.label.name)


def is_housekeeping(label: Label) -> bool:
    """Tell whether the phase is saving or logging, which is often given to one rank on purpose."""
    for name in (label.name, label.parent or ""):
        kind = kind_of(name)
        if kind == "checkpoint":
            return True
        if kind not in PARTS_OF_A_STEP and _HOUSEKEEPING.search(name.lower()):
            return True
    return False


def may_only_wait(label: Label) -> bool:
    """Tell whether the phase is communication, or clipping, which sums over the ranks' shards."""
    return (
        kind_of(label.name) == "communication" or _CLIPPING.search(label.name.lower()) is not None
    )


def pair(timelines: Iterable[tuple[int, Timeline]], *, keep_one_in: int = 1) -> list[PairedPhase]:
    """Line up the training phases that two ranks or more called often enough, less the warm-up."""
    calls_of: dict[Label, dict[int, _Calls]] = {}
    for rank, timeline in timelines:
        for label, calls in _calls(timeline, keep_one_in):
            calls_of.setdefault(label, {})[rank] = calls
    # One clock for all, or a rank's lateness in one phase could not be carried to the next.
    shares_with_device_time = [
        np.isfinite(calls.own_s[1]).mean()
        for ranks in calls_of.values()
        for calls in ranks.values()
    ]
    on_device = min(shares_with_device_time, default=0) > 0.5
    paired = (_line_up(label, calls_of.pop(label), on_device) for label in list(calls_of))
    return [phase for phase in paired if phase is not None]


def _calls(timeline: Timeline, keep_one_in: int) -> Iterator[tuple[Label, _Calls]]:
    device_s = np.nan_to_num(timeline.device_s)
    own_s = np.stack([timeline.own(timeline.host_s), timeline.own(timeline.device_s)])
    # Events give only lengths, so the device's clock is the sum of the phases that have ended.
    order = np.argsort(timeline.end_s, kind="stable")
    device_end_s = np.empty(len(order))
    device_end_s[order] = np.cumsum(np.nan_to_num(own_s[1])[order])
    end_s = np.stack([timeline.end_s, device_end_s])
    start_s = np.stack([timeline.start_s, device_end_s - device_s])
    for label, all_rows in timeline.rows_of.items():
        rows = all_rows[timeline.is_training[all_rows]]
        total = len(rows)
        if total < MIN_CALLS:
            continue
        # The k-th call at a step, which also serves where steps are epochs or are missing.
        key = (timeline.step[rows] << 32) + positions(timeline.step[rows])
        kept = np.arange(total) // _CALLS_IN_A_BLOCK % keep_one_in == 0
        kept[: min(total // 10, _MAX_WARM_UP_CALLS)] = False
        rows = rows[kept]
        times = own_s[:, rows], start_s[:, rows], end_s[:, rows]
        yield label, _Calls(total, key[kept], timeline.step[rows], *times)


def _line_up(label: Label, by_rank: dict[int, _Calls], on_device: bool) -> PairedPhase | None:
    usual_total = np.median([calls.total for calls in by_rank.values()])
    ranks = [rank for rank, calls in by_rank.items() if calls.total >= usual_total / 2]
    if len(ranks) < 2:
        return None
    calls_by_row = [by_rank[rank] for rank in ranks]
    shortest = min(len(calls.key) for calls in calls_by_row)
    common = functools.reduce(np.intersect1d, (calls.key for calls in calls_by_row))
    picks = [np.intersect1d(common, calls.key, return_indices=True)[2] for calls in calls_by_row]
    if len(common) < shortest / 2:  # each rank numbers its steps in its own way
        picks = [np.arange(shortest)] * len(calls_by_row)
    order = np.argsort(picks[0])

    def matrix(field: str) -> Floats:
        clock = 1 if on_device else 0
        rows = zip(calls_by_row, picks, strict=True)
        return np.stack([getattr(calls, field)[clock, pick[order]] for calls, pick in rows])

    own_s = matrix("own_s")
    is_timed = np.isfinite(own_s).all(axis=0)
    if not is_timed.any():
        return None
    step = calls_by_row[0].step[picks[0][order]][is_timed]
    times = own_s[:, is_timed], matrix("start_s")[:, is_timed], matrix("end_s")[:, is_timed]
    return PairedPhase(label, np.array(ranks), int(usual_total), step, *times, on_device)


class SyncPoints(NamedTuple):
    """Moments that are the same for all ranks, each by that rank's own clock."""

    ranks: Ints
    time_s: Floats

    def covers(self, phase: PairedPhase) -> bool:
        return bool(np.isin(phase.ranks, self.ranks).all())

    def entered_s(self, phase: PairedPhase) -> Floats:
        """Return the start of each call, by one clock for all ranks."""
        if phase.on_device:  # these clocks drift apart with whatever is not timed
            return self.elapsed_s(phase) - (phase.end_s - phase.start_s)
        time_s = self.time_s[np.searchsorted(self.ranks, phase.ranks)]
        return np.asarray(phase.start_s - np.median(time_s - time_s[0], axis=1, keepdims=True))

    def holds_a_collective(self, phase: PairedPhase) -> bool:
        """Tell whether a rank that comes late to the phase spends that much less time in it."""
        if phase.kind == "data" or not self.covers(phase):
            return False
        late_s, extra_s = (
            each - each.mean(axis=0) for each in (self.entered_s(phase), phase.own_s)
        )
        return bool(((late_s + extra_s) ** 2).sum() < (extra_s**2).sum() / 2)

    def elapsed_s(self, phase: PairedPhase) -> Floats:
        """Return the time from the last sync point to each call's end. Clock offsets cancel."""
        time_s = self.time_s[np.searchsorted(self.ranks, phase.ranks)]
        middle_s = (phase.start_s[0] + phase.end_s[0]) / 2
        last = np.maximum(np.searchsorted(time_s[0], middle_s) - 1, 0)
        return phase.end_s - time_s[:, last]


def find_sync_points(phases: Sequence[PairedPhase], hosts: dict[int, str | None]) -> SyncPoints:
    """Find the edge of a phase that ranks pass most nearly together, as after a collective."""
    max_ranks = max(len(phase.ranks) for phase in phases)
    candidates = []
    for phase in phases:
        if len(phase.ranks) < max_ranks:
            continue
        names = [str(hosts[rank]) for rank in phase.ranks]
        clocks = None if phase.on_device else np.unique(names, return_inverse=True)[1]
        favour = 2 if phase.kind in ("backward", "communication") else 1
        edges = [(phase.start_s, 1), (phase.end_s, favour)]
        # Under accumulation, only the last pass of a step is followed by a collective.
        firsts = run_starts(phase.step)
        if MIN_CALLS <= len(firsts) < len(phase.step):
            edges += [(phase.start_s[:, firsts], 1), (phase.end_s[:, firsts[1:] - 1], favour)]
        for time_s, weight in edges:
            candidates.append(
                (_scatter_s(time_s, clocks) / weight, SyncPoints(phase.ranks, time_s))
            )
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _scatter_s(time_s: Floats, clocks: Ints | None) -> float:
    """Measure how far apart the ranks are. Between two clocks, only its changes can be seen."""
    if time_s.shape[1] < 2:
        return np.inf
    skew_s = time_s - time_s.mean(axis=0)
    scatter_s = np.abs(np.diff(skew_s, axis=1)).mean(axis=0)
    if clocks is not None:
        sums = np.zeros((clocks.max() + 1, skew_s.shape[1]))
        np.add.at(sums, clocks, skew_s)
        scatter_s += np.abs(skew_s - (sums / np.bincount(clocks)[:, None])[clocks]).mean(axis=0)[1:]
    return float(np.minimum(scatter_s, np.quantile(scatter_s, 0.95)).mean())
