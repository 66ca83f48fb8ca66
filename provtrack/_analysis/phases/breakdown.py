"""Where the time of a training step goes, and how fast the steps come."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from provtrack._analysis.excerpts import Excerpt, SampleCount, excerpt, whole_table
from provtrack._analysis.phases.steps import find_steps
from provtrack._analysis.phases.timeline import Label, Timeline, read_timeline
from provtrack._format.paths import SegmentId, WriterId
from provtrack._format.phase_names import PARTS_OF_A_STEP, kind_of
from provtrack._storage.run import RunRecord
from provtrack._storage.tables.columns import Floats, Ints

# The "other" section has checkpoints, and the phases that most steps lack.
Section = Literal["training", "evaluation", "other"]
SECTIONS: tuple[Section, ...] = ("training", "evaluation", "other")


@dataclass(frozen=True)
class Durations:
    """The mean and the percentiles of a set of durations."""

    mean_s: float
    p50_s: float
    p95_s: float
    p99_s: float


@dataclass(frozen=True)
class Timing:
    """How long a phase took: for each step in the training section, and else for each call."""

    count: int  # of the steps or calls, over all ranks
    calls: int
    host: Durations
    device: Durations | None
    own_s: float  # the total, less that of the phases inside it
    device_own_s: float | None  # None unless every call has a device time


@dataclass(frozen=True)
class PhaseTiming:
    """One row of a breakdown."""

    section: Section
    label: Label
    part: str | None  # one of PARTS_OF_A_STEP, if the name says so
    share: float | None  # of the whole step; None outside the training section
    timing: Timing


@dataclass(frozen=True)
class Breakdown:
    """The phases of a run, or of one of its ranks, over all attempts."""

    steps: int  # that one rank took
    steps_per_s: float | None
    samples_per_s: float | None  # over all ranks
    step: Timing | None  # all the timed work of a step
    phases: list[PhaseTiming]  # by section, and then in the order of a step
    estimated: bool  # from part of a long run
    by_rank: dict[int, "Breakdown"]  # empty unless it was asked for


class _Measured(NamedTuple):
    """The durations of one phase in one timeline."""

    host_s: Floats
    device_s: Floats
    calls: int
    own_s: float
    device_own_s: float  # NaN if a call has no device time


@dataclass
class _Stretch:
    """What was measured in one unbroken stretch of a rank's phases."""

    rank: int
    n_ranks: int  # that share the attempt's work
    phases: dict[tuple[Section, Label], _Measured] = field(default_factory=dict)
    step: _Measured | None = None
    n_steps: int = 0
    wall_s: float = 0.0  # from the start of the first step to the end of the last


def break_down(
    record: RunRecord, samples: Sequence[SampleCount] = (), *, by_rank: bool = False
) -> Breakdown | None:
    """Sum up the run's phases over all ranks and attempts, or return None if it timed none.

    The totals of a long run are estimated from an excerpt. An excerpt may skip whole ranks, so the
    figures by rank come from every row.
    """
    part = excerpt(record, "phases")
    stretches = list(_stretches(record, part))
    if not stretches:
        return None
    of_rank: dict[int, list[_Stretch]] = defaultdict(list)
    if by_rank:
        complete = stretches if part.is_whole else _stretches(record, whole_table(record, "phases"))
        for stretch in complete:
            of_rank[stretch.rank].append(stretch)
    ranks = {rank: _summarise(of_rank[rank], of_one_rank=True) for rank in sorted(of_rank)}
    n_samples = sum(row.count for row in samples if kind_of(row.context) != "evaluation")
    return _summarise(stretches, scale=part.scale, n_samples=n_samples, by_rank=ranks)


def _stretches(record: RunRecord, part: Excerpt) -> Iterator[_Stretch]:
    segments_of: dict[WriterId, list[SegmentId]] = defaultdict(list)
    for segment in part.segments:
        segments_of[segment.writer].append(segment)
    with_phases = {segment.writer for segment in record.tables["phases"]}.union(segments_of)
    for attempt in record.attempts:
        writers = [rank.id for rank in attempt.ranks if rank.id in with_phases]
        for writer in writers:
            segments = segments_of[writer]
            for unbroken in [segments] if part.is_whole else [[segment] for segment in segments]:
                timeline = read_timeline(record, unbroken)
                if timeline is not None:
                    yield _measure(timeline, _Stretch(writer.rank, len(writers)))


def _measure(timeline: Timeline, stretch: _Stretch) -> _Stretch:
    """Sort the timeline's phases into sections, and add up those of training for each step."""
    training, step_ends_s, step_of = find_steps(timeline)
    own_s, device_own_s = timeline.own(timeline.host_s), timeline.own(timeline.device_s)

    def for_each_call(rows: Ints) -> _Measured:
        totals_s = float(own_s[rows].sum()), float(device_own_s[rows].sum())
        return _Measured(timeline.host_s[rows], timeline.device_s[rows], len(rows), *totals_s)

    def for_each_step(rows: Ints) -> _Measured:
        calls, steps = for_each_call(rows), step_of[rows]
        has_calls = np.bincount(steps) > 0
        return calls._replace(
            host_s=np.bincount(steps, calls.host_s)[has_calls].astype(float),
            device_s=np.bincount(steps, calls.device_s)[has_calls].astype(float),
        )

    in_steps = []
    for label, rows in timeline.rows_of.items():
        is_training = timeline.is_training[rows]
        if not is_training.all():
            stretch.phases["evaluation", label] = for_each_call(rows[~is_training])
        if label in training and len(training[label]) >= len(step_ends_s) / 2:
            stretch.phases["training", label] = for_each_step(training[label])
            in_steps.append(training[label])
        elif is_training.any():
            stretch.phases["other", label] = for_each_call(rows[is_training])
    if in_steps:
        rows = np.concatenate(in_steps)
        # What is nested in a step's phase is in its time already.
        outermost = rows[~np.isin(timeline.outer[rows], rows)]
        stretch.step = for_each_step(outermost)
        stretch.n_steps = len(step_ends_s)
        stretch.wall_s = float(timeline.end_s[rows].max() - timeline.start_s[rows].min())
    return stretch


def _summarise(
    stretches: Sequence[_Stretch],
    *,
    of_one_rank: bool = False,
    scale: float = 1,
    n_samples: int = 0,
    by_rank: dict[int, Breakdown] | None = None,
) -> Breakdown:
    """Pool the stretches. The run has `scale` rows for each row that they cover."""
    measured: dict[tuple[Section, Label], list[_Measured]] = defaultdict(list)
    n_steps = wall_s = 0.0
    for stretch in stretches:
        for key, durations in stretch.phases.items():
            measured[key].append(durations)
        n_ranks = 1 if of_one_rank else stretch.n_ranks
        n_steps += stretch.n_steps / n_ranks
        wall_s += stretch.wall_s / n_ranks
    steps = [stretch.step for stretch in stretches if stretch.step is not None]
    in_steps_s = _total_s(steps) or 1

    phases = []
    for (section, label), parts in measured.items():
        kind = kind_of(label.name)
        part = kind if kind in PARTS_OF_A_STEP else None
        share = _total_s(parts) / in_steps_s if section == "training" else None
        phases.append(PhaseTiming(section, label, part, share, _timing(parts, scale)))
    # The known parts come in the order of a step, and then the others as they first came.
    order = (*PARTS_OF_A_STEP, None)
    phases.sort(key=lambda phase: (SECTIONS.index(phase.section), order.index(phase.part)))
    return Breakdown(
        steps=round(n_steps * scale),
        steps_per_s=n_steps / wall_s if wall_s else None,
        samples_per_s=n_samples / (wall_s * scale) if wall_s and n_samples else None,
        step=_timing(steps, scale) if steps else None,
        phases=phases,
        estimated=scale != 1,
        by_rank=by_rank or {},
    )


def _total_s(parts: Iterable[_Measured]) -> float:
    return float(sum(part.host_s.sum() for part in parts))


def _timing(parts: Sequence[_Measured], scale: float) -> Timing:
    host_s = np.concatenate([part.host_s for part in parts])
    device_s = np.concatenate([part.device_s for part in parts])
    device_s = device_s[np.isfinite(device_s)]
    device_own_s = sum(part.device_own_s for part in parts) * scale
    return Timing(
        count=round(len(host_s) * scale),
        calls=round(sum(part.calls for part in parts) * scale),
        host=_durations(host_s),
        device=_durations(device_s) if len(device_s) else None,
        own_s=sum(part.own_s for part in parts) * scale,
        device_own_s=device_own_s if np.isfinite(device_own_s) else None,
    )


def _durations(seconds: Floats) -> Durations:
    return Durations(float(seconds.mean()), *np.percentile(seconds, [50, 95, 99]).tolist())
