"""One process's phases as arrays, with each tied to the phase that encloses it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from provtrack._format.paths import SegmentId
from provtrack._storage.run import RunRecord
from provtrack._storage.series.phases import is_training
from provtrack._storage.tables import columns
from provtrack._storage.tables.columns import Floats, Ints, Mask, from_numpy, to_numpy
from provtrack._storage.tables.segments import in_logging_order, read_segment

_CLOCK_ERROR_S = 1e-4


class Label(NamedTuple):
    """What tells one phase from another."""

    name: str
    context: str | None
    parent: str | None


@dataclass(frozen=True)
class Timeline:
    """Each array has an entry for each timed phase, in logging order."""

    rows_of: dict[Label, Ints]
    step: Ints  # 0 where none was given
    has_step: Mask
    start_s: Floats  # by the host's clock, since 1970
    host_s: Floats
    device_s: Floats  # NaN where there is none
    outer: Ints  # the row that encloses it, or -1
    is_training: Mask

    @property
    def end_s(self) -> Floats:
        return self.start_s + self.host_s

    def own(self, seconds: Floats) -> Floats:
        """Return each phase's time, less that of the phases inside it."""
        inner = np.flatnonzero(self.outer >= 0)
        inside = np.bincount(self.outer[inner], np.nan_to_num(seconds[inner]), len(seconds))
        return np.maximum(seconds - inside, 0)


def read_timeline(record: RunRecord, segments: Sequence[SegmentId]) -> Timeline | None:
    """Read segments of one writer. Replayed steps are kept, since they took time too."""
    if not segments:
        return None
    rows = in_logging_order([read_segment(record, "phases", segment) for segment in segments])
    return as_timeline(rows) if rows.num_rows else None


def as_timeline(rows: pa.Table) -> Timeline:
    order, starts, _ = columns.group(columns.codes(*(rows[field] for field in Label._fields)))
    firsts = rows.select(Label._fields).take(from_numpy(order[starts]))
    labels = [Label(**row) for row in firsts.to_pylist()]
    rows_of = dict(zip(labels, np.split(order, starts[1:]), strict=True))
    start_s, host_s = to_numpy(rows["time"]) / 1e6, to_numpy(rows["duration_s"])
    outer = _parents(rows_of, rows.num_rows)
    _nest_in_marks(outer, start_s, host_s)

    training = np.empty(rows.num_rows, bool)
    for calls, flag in zip(rows_of.values(), is_training(firsts), strict=True):
        training[calls] = flag
    while True:  # Whatever is inside an evaluation is evaluation too, at any depth.
        inside_evaluation = training & (outer >= 0) & ~training[outer]
        if not inside_evaluation.any():
            break
        training &= ~inside_evaluation

    has_step, device = columns.validity(rows["step"]), rows["device_duration_s"]
    return Timeline(
        rows_of=rows_of,
        step=np.where(has_step, to_numpy(rows["step"]), 0),
        has_step=has_step,
        start_s=start_s,
        host_s=host_s,
        device_s=np.where(columns.validity(device), to_numpy(device), np.nan),
        outer=outer,
        is_training=training,
    )


def _parents(rows_of: dict[Label, Ints], n_rows: int) -> Ints:
    """A phase is numbered as it begins, so its parent is the last of that name before it."""
    named: dict[str, list[Label]] = {}
    for label in rows_of:
        named.setdefault(label.name, []).append(label)
    outer = np.full(n_rows, -1)
    for label, calls in rows_of.items():
        candidates = [
            rows_of[other] for other in named.get(label.parent or "", []) if other != label
        ]
        if candidates:
            parents = np.sort(np.concatenate([[-1], *candidates]))
            outer[calls] = parents[np.searchsorted(parents, calls) - 1]
    return outer


def _nest_in_marks(outer: Ints, start_s: Floats, host_s: Floats) -> None:
    """A mark is numbered as it ends, and encloses whatever was timed since the mark before."""
    marks = np.flatnonzero(start_s[1:] < start_s[:-1]) + 1
    if len(marks):
        rows = np.arange(marks[-1])
        mark = marks[np.searchsorted(marks, rows, "right")]
        inside = (start_s[mark] < start_s[rows]) & (host_s[mark] > host_s[rows])
        # Phases from `log_phase` may come in any order, and overlap without enclosing each other.
        inside &= start_s[rows] + host_s[rows] <= start_s[mark] + host_s[mark] + _CLOCK_ERROR_S
        inside &= outer[mark] == outer[rows]
        outer[rows[inside]] = mark[inside]
