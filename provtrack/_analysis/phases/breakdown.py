"""Where the time of a training step goes, and how fast the steps come."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from provtrack._analysis.excerpts import Excerpt, excerpt
from provtrack._analysis.phases.timeline import Label, Timeline, read_timeline
from provtrack._storage.run import RunRecord
from provtrack._storage.series.phases import PARTS_OF_A_STEP, kind_of
from provtrack._storage.tables.columns import Floats, Ints

Row = dict[str, Any]
# With more calls than this of every phase at each step, the steps that were given are epochs.
_MAX_PASSES_A_STEP = 8


@dataclass(frozen=True)
class Breakdown:
    steps: int  # that a rank took, over all attempts
    steps_per_s: float | None
    samples_per_s: float | None  # over all ranks
    step: Row | None  # all the timed work of a step
    training: list[Row]  # for each step
    evaluation: list[Row]  # for each call
    other: list[Row]  # for each call: checkpoints, and whatever most steps lack
    estimated: bool  # from part of a long run


@dataclass
class _Times:
    host_s: list[Floats] = field(default_factory=list)
    device_s: list[Floats] = field(default_factory=list)

    def add(self, host_s: Floats, device_s: Floats) -> None:
        self.host_s.append(host_s)
        self.device_s.append(device_s)

    @property
    def total_s(self) -> float:
        return float(sum(part.sum() for part in self.host_s))

    def describe(self, scale: float) -> Row:
        host_s, device_s = np.concatenate(self.host_s), np.concatenate(self.device_s)
        device_s = device_s[np.isfinite(device_s)]
        return {
            "count": round(len(host_s) * scale),
            **_spread(host_s),
            "device": _spread(device_s) if len(device_s) else None,
        }


def break_down(record: RunRecord, samples: Sequence[Row] = ()) -> Breakdown | None:
    """Over all ranks and attempts; None without phases. `samples` is from `count_samples`."""
    part = excerpt(record, "phases")
    sections: dict[str, dict[Label, _Times]] = {"training": {}, "evaluation": {}, "other": {}}
    whole, steps, wall_s = _Times(), 0.0, 0.0
    for line, n_ranks in _timelines(record, part):
        if span := _add(line, sections, whole):
            steps, wall_s = steps + span[0] / n_ranks, wall_s + span[1] / n_ranks
    if not any(sections.values()):
        return None

    def rows(section: str) -> list[Row]:
        return [
            label._asdict()
            | {"part": _part(label)}
            | ({"share": times.total_s / (whole.total_s or 1)} if section == "training" else {})
            | times.describe(part.scale)
            for label, times in sorted(sections[section].items(), key=lambda x: _place(x[0]))
        ]

    seen = sum(row["count"] for row in samples if kind_of(row["context"]) != "evaluation")
    return Breakdown(
        steps=round(steps * part.scale),
        steps_per_s=steps / wall_s if wall_s else None,
        samples_per_s=seen / (wall_s * part.scale) if wall_s and seen else None,
        step=whole.describe(part.scale) if whole.host_s else None,
        training=rows("training"),
        evaluation=rows("evaluation"),
        other=rows("other"),
        estimated=not part.is_whole,
    )


def _timelines(record: RunRecord, part: Excerpt) -> Iterator[tuple[Timeline, int]]:
    """Unbroken stretches of each rank's phases, with how many ranks share the attempt's work."""
    by_writer = {w: list(own) for w, own in itertools.groupby(part.segments, lambda s: s.writer)}
    compacted = {segment.writer for segment in record.tables["phases"]}
    for attempt in record.attempts:
        timed = [rank.id for rank in attempt.ranks if rank.id in by_writer or rank.id in compacted]
        for writer in timed:
            own = by_writer.get(writer, [])
            for stretch in [own] if part.is_whole else [[segment] for segment in own]:
                if line := read_timeline(record, stretch):
                    yield line, len(timed)


def _add(
    line: Timeline, sections: dict[str, dict[Label, _Times]], whole: _Times
) -> tuple[int, float] | None:
    """Returns how many steps there were, and the time from the first to the last."""
    training = {
        label: rows[line.is_training[rows]]
        for label, rows in line.rows_of.items()
        if line.is_training[rows].any() and kind_of(label.name) != "checkpoint"
    }
    ends_s = _step_ends_s(line, training) if training else np.empty(0)
    step = np.minimum(np.searchsorted(ends_s, line.start_s + line.host_s / 2), len(ends_s) - 1)

    def by_step(rows: Ints, *clocks: Floats) -> Iterator[Floats]:
        present = np.bincount(step[rows]) > 0
        return (np.bincount(step[rows], clock[rows])[present].astype(float) for clock in clocks)

    in_steps = []
    for label, rows in line.rows_of.items():
        apart = {"evaluation": rows[~line.is_training[rows]], "other": rows[line.is_training[rows]]}
        if label in training and len(training[label]) >= len(ends_s) / 2:
            in_steps.append(at := apart.pop("other"))
            times = sections["training"].setdefault(label, _Times())
            times.add(*by_step(at, line.host_s, line.device_s))
        for section, at in apart.items():
            if len(at):
                times = sections[section].setdefault(label, _Times())
                times.add(line.host_s[at], line.device_s[at])
    if not in_steps:
        return None
    at = np.concatenate(in_steps)
    # What is nested in a step's phase is in its time already.
    top = at[~np.isin(line.outer[at], at)]
    whole.add(*by_step(top, line.host_s, line.device_s))
    return len(ends_s), float((line.start_s + line.host_s)[at].max() - line.start_s[at].min())


def _step_ends_s(line: Timeline, training: dict[Label, Ints]) -> Floats:
    """By a phase that comes once a step, else by the steps given, else by the busiest phase."""
    end_s = line.start_s + line.host_s
    for kind in ("step", "optimiser"):
        if found := [rows for label, rows in training.items() if kind_of(label.name) == kind]:
            return np.sort(end_s[max(found, key=len)])
    busiest = max(training.values(), key=len)
    rows = np.sort(np.concatenate(list(training.values())))
    rows = rows[line.has_step[rows]]
    lasts = rows[np.append(np.diff(line.step[rows]) != 0, True)] if len(rows) else rows
    once_a_step = any(len(each) == len(lasts) > 1 for each in training.values())
    is_epochs = len(busiest) > _MAX_PASSES_A_STEP * len(lasts) and not once_a_step
    return np.sort(end_s[busiest if is_epochs else lasts])


def _part(label: Label) -> str | None:
    return kind if (kind := kind_of(label.name)) in PARTS_OF_A_STEP else None


def _place(label: Label) -> int:
    """The known parts in the order of a step, then the others as they first came."""
    return (*PARTS_OF_A_STEP, None).index(_part(label))


def _spread(seconds: Floats) -> Row:
    p50, p95, p99 = np.percentile(seconds, [50, 95, 99]).tolist()
    return {"mean_s": float(seconds.mean()), "p50_s": p50, "p95_s": p95, "p99_s": p99}
