"""Reduces one rank's phases to a row for each training step: what its time went on."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from provtrack._analysis.phases.steps import find_steps
from provtrack._analysis.phases.timeline import Label, Timeline
from provtrack._format.phase_names import kind_of
from provtrack._storage.tables.columns import Floats, Ints

_SETTING_UP = re.compile(r"setup|init|start ?up", re.IGNORECASE)
_COLLECTING = re.compile(r"(?<![a-z])(gc|garbage)(?![a-z])", re.IGNORECASE)


class Points(NamedTuple):
    """When a rank logged its main series, which stands in for steps that were not timed."""

    time_s: Floats
    step: Ints


class Covered(NamedTuple):
    """Seconds before the first step, in each step, and after the last. No moment is in two."""

    checkpoint_s: Floats
    evaluation_s: Floats
    data_s: Floats
    timed_s: Floats  # in the other phases of a step


@dataclass(frozen=True)
class RankTime:
    """A step lasts from the end of the one before it, so it has whatever came between them."""

    edges_s: Floats  # the start of the first step, and the end of each; empty with no steps
    step: Ints | None  # each step's number, if the script gave them
    n_steps: int  # more than there are rows, if only some steps were logged
    covered: Covered
    span_s: tuple[float, float]  # of all that is known
    has_whole_steps: bool = False
    own_s: dict[Label, Floats] = field(default_factory=dict)  # by the device's clock, if it has one
    device_s: Floats | None = None  # the device's time in each step, without waiting for data
    collecting_s: Floats | None = None  # in phases that are named as garbage collection

    @property
    def periods_s(self) -> Floats:
        return np.diff(self.edges_s)

    @property
    def untimed_s(self) -> Floats:
        covered_s: Floats = np.sum(self.covered, axis=0)
        return np.maximum(self.periods_s - covered_s[1:-1], 0)


def rank_time(
    timeline: Timeline | None, read_points: Callable[[], Points | None]
) -> RankTime | None:
    """Take the steps from the phases, and from the points if no phase comes in each step."""
    if timeline is None:
        return _from_points(read_points(), np.empty((2, 0)), np.empty((2, 0)))
    checkpoints, evaluations = _pauses(timeline)
    training, ends_s, step_of = find_steps(timeline)
    usual = {
        label: rows
        for label, rows in training.items()
        if len(rows) >= len(ends_s) / 2 and not _SETTING_UP.fullmatch(label.name)
    }
    if all(kind_of(label.name) in (None, "data") for label in usual):
        points = read_points()
        if not usual or (points is not None and len(ends_s) < len(points.step) / 2):
            return _from_points(points, checkpoints, evaluations)

    rows = np.concatenate(list(usual.values()))
    data_rows = [calls for label, calls in usual.items() if kind_of(label.name) == "data"]
    edges_s = np.append(timeline.start_s[rows].min(), ends_s)
    spans = checkpoints, evaluations, _spans(timeline, data_rows), _spans(timeline, [rows])

    def by_step(calls: Ints, seconds: Floats) -> Floats:
        return np.bincount(step_of[calls], seconds[calls], len(ends_s)).astype(float)

    on_device = [label for label in usual if np.isfinite(timeline.device_s[usual[label]]).all()]
    host_own_s, device_own_s = timeline.own(timeline.host_s), timeline.own(timeline.device_s)
    own_s = {
        label: by_step(calls, device_own_s if label in on_device else host_own_s)
        for label, calls in usual.items()
    }
    computing = [own_s[label] for label in on_device if kind_of(label.name) != "data"]
    collecting = [
        by_step(calls, timeline.host_s)
        for label, calls in training.items()
        if _COLLECTING.search(label.name)
    ]
    step = np.full(len(ends_s), np.iinfo(np.int64).max)
    numbered = rows[timeline.has_step[rows]]
    np.minimum.at(step, step_of[numbered], timeline.step[numbered])
    return RankTime(
        edges_s=edges_s,
        step=step if step.max() < np.iinfo(np.int64).max else None,
        n_steps=len(ends_s),
        covered=_covered(edges_s, *spans),
        span_s=(float(timeline.start_s.min()), float(timeline.end_s.max())),
        has_whole_steps=any(kind_of(label.name) == "step" for label in usual),
        own_s=own_s,
        device_s=np.sum(computing, axis=0) if computing else None,
        collecting_s=np.sum(collecting, axis=0) if collecting else None,
    )


def _from_points(
    points: Points | None, checkpoints: Floats, evaluations: Floats
) -> RankTime | None:
    edges_s, step, n_steps, none = np.empty(0), None, 0, np.empty((2, 0))
    if points is not None and len(points.step) > 1:
        time_s, step = np.maximum.accumulate(points.time_s), points.step
        edges_s = np.append(time_s[0] - np.median(np.diff(time_s)), time_s)
        n_steps = round(max(np.median(np.diff(step)), 1) * len(step))
    times_s = np.concatenate([edges_s, checkpoints.ravel(), evaluations.ravel()])
    if not len(times_s):
        return None
    covered = _covered(edges_s, checkpoints, evaluations, none, none)
    return RankTime(edges_s, step, n_steps, covered, (float(times_s.min()), float(times_s.max())))


def _pauses(timeline: Timeline) -> tuple[Floats, Floats]:
    """Return the spans of checkpoints, and those of evaluation."""
    checkpoints, evaluations = [], []
    for label, rows in timeline.rows_of.items():
        if kind_of(label.name) == "checkpoint":
            checkpoints.append(rows)
        elif not _SETTING_UP.fullmatch(label.name):
            evaluations.append(rows[~timeline.is_training[rows]])
    return _spans(timeline, checkpoints), _spans(timeline, evaluations)


def _spans(timeline: Timeline, parts: list[Ints]) -> Floats:
    rows = np.concatenate([np.empty(0, np.int64), *parts])
    return np.stack([timeline.start_s[rows], timeline.end_s[rows]])


def _covered(edges_s: Floats, *spans: Floats) -> Covered:
    """Give each moment to the first kind of span that covers it."""
    edges_s = np.concatenate([[-np.inf], edges_s, [np.inf]])
    unions = [np.concatenate(spans[: count + 1], axis=1) for count in range(len(spans))]
    totals_s = [np.diff(_covered_until(union, edges_s)) for union in unions]
    return Covered(*np.maximum(np.diff(totals_s, axis=0, prepend=0), 0))


def _covered_until(spans: Floats, times_s: Floats) -> Floats:
    """Return how much of the time before each moment lies in any of the spans."""
    if not spans.size:
        return np.zeros(len(times_s))
    starts_s, ends_s = spans[:, np.argsort(spans[0], kind="stable")]
    ends_s = np.maximum.accumulate(ends_s)
    starts_s = np.maximum(starts_s, np.append(-np.inf, ends_s[:-1]))
    totals_s = np.append(0, np.cumsum(ends_s - starts_s))
    last = np.maximum(np.searchsorted(starts_s, times_s, "right") - 1, 0)
    inside_s = np.clip(times_s - starts_s[last], 0, (ends_s - starts_s)[last])
    return np.asarray(totals_s[last] + inside_s)
