"""Decides which calls that logged sample ids are visible, and looks at as few as it can.

A call with a step can be hidden only by a rewind, or by a later attempt's call at that step. So
most segments need no comparison. A call with no step gets its position, which depends on all calls.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from provtrack._format.events import Rewind
from provtrack._format.paths import SegmentId, WriterId
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import History, apply_history
from provtrack._storage.series.read_ahead import read_ahead
from provtrack._storage.tables import columns
from provtrack._storage.tables.columns import Ints, from_numpy, to_numpy
from provtrack._storage.tables.schemas import with_attempt
from provtrack._storage.tables.segments import read_segment

Calls = tuple[Ints, Ints]  # the seq and the step of each visible call, by seq
_CALL_COLUMNS = ["context", "step", "rank", "time", "seq"]


class Segment(NamedTuple):
    """A segment and the number of its attempt. Lists of them are in the order of `read_rows`."""

    id: SegmentId
    attempt: int


class StepRange(NamedTuple):
    """The lowest and the highest of some steps. By default there are none."""

    low: float = np.inf
    high: float = -np.inf

    @classmethod
    def of(cls, step: pa.ChunkedArray) -> "StepRange":
        steps = to_numpy(step.drop_null() if step.null_count else step)
        return cls(int(steps.min()), int(steps.max())) if len(steps) else cls()

    def joined(self, other: "StepRange") -> "StepRange":
        return StepRange(min(self.low, other.low), max(self.high, other.high))

    def overlaps(self, other: "StepRange") -> bool:
        return max(self.low, other.low) <= min(self.high, other.high)


def segments_to_compare(
    record: RunRecord, steps: Mapping[Segment, StepRange], wanted: Mapping[Segment, StepRange]
) -> list[Segment]:
    """List the segments in which a wanted step may be hidden, and those that may hide it.

    `steps` has each segment's steps, in order, and `wanted` has those of the rows to be read.
    """
    by_attempt: dict[int, list[Segment]] = {attempt.number: [] for attempt in record.attempts}
    for segment in steps:
        by_attempt[segment.attempt].append(segment)

    at_risk: set[Segment] = set()
    later = StepRange()
    for attempt in reversed(record.attempts):
        own = by_attempt[attempt.number]
        at_risk.update(each for each in own if each in wanted and wanted[each].overlaps(later))
        for segment in own:
            later = later.joined(steps[segment])
        for rewind in attempt.of(Rewind):
            # A rewind that autolog inferred hides calls by their time, whatever their step.
            lowest = rewind.step if rewind.resumed_at is None else -np.inf
            later = later.joined(StepRange(lowest, np.inf))

    result = []
    earlier = StepRange()
    for own in by_attempt.values():
        result += [each for each in own if each in at_risk or steps[each].overlaps(earlier)]
        for segment in at_risk.intersection(own):
            earlier = earlier.joined(wanted[segment])
    return result


def visible_calls(
    record: RunRecord,
    table: str,
    names: Sequence[str],
    segments: Sequence[Segment],
    history: History,
) -> dict[Segment, Calls]:
    """Apply the history to one row for each call. The calls of a context count as one series."""

    def read(number: int) -> pa.Table:
        segment = segments[number]
        rows = read_segment(record, table, segment.id, names, columns=_CALL_COLUMNS)
        calls = in_attempt(_first_of_each_seq(rows.select(_CALL_COLUMNS)), segment.attempt)
        return calls.append_column("segment", from_numpy(np.full(calls.num_rows, number)))

    by_writer: dict[WriterId, list[pa.Table]] = {}
    for segment, calls in zip(segments, read_ahead(read, range(len(segments))), strict=True):
        by_writer.setdefault(segment.id.writer, []).append(calls)
    calls = pa.concat_tables(
        _first_of_each_seq(pa.concat_tables(parts)) for parts in by_writer.values()
    )
    calls = apply_history(record, calls.append_column("name", calls["context"]), history)
    number, seq, step = (to_numpy(calls[name]) for name in ("segment", "seq", "step"))
    order, starts, _ = columns.group(number)
    return {
        segments[number[at[0]]]: (seq[at], step[at])
        for at in np.split(order, starts[1:])
        if len(at)
    }


def keep_calls(rows: pa.Table, calls: Calls | None) -> pa.Table:
    """Keep the rows of these calls, and give them the calls' steps."""
    if calls is None:
        return rows.slice(0, 0)
    seq = to_numpy(rows["seq"])
    starts = columns.run_starts(seq)
    sizes = np.diff(starts, append=len(seq))
    at = np.minimum(np.searchsorted(calls[0], seq[starts]), len(calls[0]) - 1)
    rows = columns.with_column(rows, "step", from_numpy(np.repeat(calls[1][at], sizes)))
    is_kept = calls[0][at] == seq[starts]
    return rows if is_kept.all() else rows.filter(from_numpy(np.repeat(is_kept, sizes)))


def in_attempt(rows: pa.Table, number: int) -> pa.Table:
    return with_attempt(rows, from_numpy(np.full(rows.num_rows, number, np.int32)))


def _first_of_each_seq(rows: pa.Table) -> pa.Table:
    seq = to_numpy(rows["seq"])
    if (seq[1:] > seq[:-1]).all():
        return rows
    starts = columns.run_starts(seq)
    return rows.take(from_numpy(starts[np.unique(seq[starts], return_index=True)[1]]))
