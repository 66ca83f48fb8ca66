"""Splits one run's table into parts that can be read apart, and together give its current rows.

A part is cut only where no row's step or visibility depends on a row across the cut:

- between ranks, if the run has one attempt, since what one rank replays hides the others' points;
- between names, but not for samples, whose history is that of whole calls;
- between steps, if every row has one, since a missing step is a position in the whole series.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from provtrack._format.paths import SegmentId, WriterId
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import apply_history
from provtrack._storage.series.sample_history import in_attempt
from provtrack._storage.tables import columns, parquet
from provtrack._storage.tables.columns import Ints, from_numpy, to_numpy
from provtrack._storage.tables.footers import RowGroup, row_groups
from provtrack._storage.tables.schemas import stored_schema
from provtrack._storage.tables.segments import in_logging_order, read_segment, segments_by_writer

Steps = tuple[int, int]  # the lowest and the highest, both included
ALL_STEPS: Steps = -(2**63), 2**63 - 1
# Both sides of a cut between steps read the row groups that span it. These bound that waste.
_MAX_SHARE_OF_A_HALF, _MAX_SHARE_AT_LAST_RESORT = 0.6, 0.75
_THREADS = 8  # to hide a bucket's latency


@dataclass(frozen=True)
class Part:
    """The rows of some segments that have one of `names`, if any is given, and one of `steps`."""

    table: str
    segments: tuple[SegmentId, ...]
    names: tuple[str, ...]
    steps: Steps
    has_all_steps: bool  # whether every row had a step when the run was split


class _Piece(NamedTuple):
    segment: SegmentId
    group: RowGroup


@dataclass(frozen=True)
class _Cell:
    """A part that may yet be cut, with the row groups that it must read."""

    pieces: list[_Piece]
    names: frozenset[str]  # empty for all
    steps: Steps

    @property
    def rows(self) -> int:
        return sum(piece.group.rows for piece in self.pieces)

    @property
    def has_all_steps(self) -> bool:
        return all(piece.group.steps is not None for piece in self.pieces)

    def known_names(self) -> list[str]:
        """List the names in the order of their rows, or none unless all of them are known."""
        found: dict[str, None] = {}
        for _, group in self.pieces:
            if group.names is None:
                return []
            found.update(dict.fromkeys(sorted(group.names)))
        return [name for name in found if not self.names or name in self.names]

    def with_names(self, names: Sequence[str]) -> "_Cell":
        wanted = frozenset(names)
        pieces = [piece for piece in self.pieces if not wanted.isdisjoint(piece.group.names or ())]
        return _Cell(pieces, wanted, self.steps)

    def with_steps(self, low: int, high: int) -> "_Cell":
        def may_hold(piece: _Piece) -> bool:
            first, last = piece.group.steps or ALL_STEPS
            return first <= high and low <= last

        return _Cell(list(filter(may_hold, self.pieces)), self.names, (low, high))


def split_run(
    record: RunRecord, table: str, names: Sequence[str], steps: Steps, max_rows: float
) -> list[Part]:
    """Cut until each part reads at most `max_rows` rows, or cannot be cut further."""
    segments = [each for own in segments_by_writer(record, table).values() for each in own]
    # Any call's samples replace those of an earlier attempt, whatever values either has.
    in_files = () if table == "samples" else names
    with ThreadPoolExecutor(_THREADS) as pool:
        groups = pool.map(lambda segment: _describe(record, table, segment, in_files), segments)
        pieces = [
            _Piece(segment, group._replace(names=None) if table == "samples" else group)
            for segment, own in zip(segments, groups, strict=True)
            for group in own
        ]
    cuts = [_cut_steps, _cut_names]
    if len(record.attempts) == 1 or "step" not in stored_schema(table).names:
        cuts.insert(0, _cut_ranks)
    whole = _Cell(pieces, frozenset(names), steps)
    return [
        Part(
            table,
            tuple(dict.fromkeys(piece.segment for piece in cell.pieces)),
            tuple(sorted(cell.names)),
            cell.steps,
            cell.has_all_steps,
        )
        for first in _apart_from_missing_steps(whole)
        for cell in _cut(first, cuts, max_rows)
    ]


def _describe(
    record: RunRecord, table: str, segment: SegmentId, names: Sequence[str]
) -> list[RowGroup]:
    """Describe a segment by its footer. A journal or a damaged file has none, and is read."""
    if segment in record.tables[table] and segment not in record.journals:
        path = record.paths.fetch_footer(record.paths.table_file(table, segment))
        metadata = parquet.read_metadata(path)
        if metadata is not None:
            groups = row_groups(metadata, names)
            # Only the rows tell which of a group's series lack steps. One would hold up the others.
            mixed = [each for each in groups if each.is_mixed and each.names and table != "samples"]
            if not mixed:
                return groups
            mixed_names = sorted({name for each in mixed for name in each.names or ()})
            rows = read_segment(record, table, segment, mixed_names)
            return [each for each in groups if each not in mixed] + _describe_rows(rows)
    return _describe_rows(read_segment(record, table, segment, names))


def _describe_rows(rows: pa.Table) -> list[RowGroup]:
    """Describe apart the series that lack a step somewhere, and those that do not."""
    lacking, whole = rows, rows.slice(0, 0)
    if "step" in rows.column_names and rows.num_rows:
        names = rows["name"].filter(rows["step"].is_null()).unique().to_pylist()
        lacks_steps = to_numpy(columns.is_in(rows["name"], names))
        lacking, whole = (rows.filter(from_numpy(mask)) for mask in (lacks_steps, ~lacks_steps))
    groups = []
    if lacking.num_rows:
        groups.append(RowGroup(lacking.num_rows, frozenset(columns.distinct_names(lacking)), None))
    if whole.num_rows:
        step = to_numpy(whole["step"])
        steps = int(step.min()), int(step.max())
        groups.append(RowGroup(whole.num_rows, frozenset(columns.distinct_names(whole)), steps))
    return groups


def _apart_from_missing_steps(cell: _Cell) -> list[_Cell]:
    """Set aside the series that may lack steps, so that the others can be narrowed by step."""
    lacking = replace(cell, pieces=[p for p in cell.pieces if p.group.steps is None]).known_names()
    others = sorted(set(cell.known_names()).difference(lacking))
    return [cell.with_names(lacking), cell.with_names(others)] if lacking and others else [cell]


def _cut(
    cell: _Cell, cuts: Sequence[Callable[[_Cell], list[_Cell]]], max_rows: float
) -> Iterator[_Cell]:
    if cell.has_all_steps:
        cell = cell.with_steps(*cell.steps)
    if cell.rows > max_rows:
        for cut in cuts:
            halves = cut(cell)
            if halves and all(half.rows < cell.rows for half in halves):
                for half in halves:
                    yield from _cut(half, cuts, max_rows)
                return
    if cell.pieces:
        yield cell


def _cut_ranks(cell: _Cell) -> list[_Cell]:
    ranks = sorted({piece.segment.writer.rank for piece in cell.pieces})
    middle = ranks[len(ranks) // 2]
    return [
        replace(cell, pieces=[p for p in cell.pieces if p.segment.writer.rank < middle]),
        replace(cell, pieces=[p for p in cell.pieces if p.segment.writer.rank >= middle]),
    ]


def _cut_steps(cell: _Cell) -> list[_Cell]:
    if not cell.has_all_steps:
        return []
    low, high = cell.steps
    ranges = (piece.group.steps for piece in cell.pieces if piece.group.steps)
    firsts, lasts = np.array(list(ranges), np.int64).T
    rows = np.array([piece.group.rows for piece in cell.pieces])
    # The cut is at the end of a row group, where it makes the larger half smallest.
    ends = np.unique(lasts[lasts < high])
    if len(ends) == 0:
        return []
    larger = np.maximum(_rows_up_to(ends, firsts, rows), cell.rows - _rows_up_to(ends, lasts, rows))
    middle = int(ends[larger.argmin()])
    halves = [cell.with_steps(low, middle), cell.with_steps(middle + 1, high)]
    # With one name, or none that is known, there is no better cut to be had.
    share = _MAX_SHARE_OF_A_HALF if len(cell.known_names()) > 1 else _MAX_SHARE_AT_LAST_RESORT
    return halves if all(half.rows <= share * cell.rows for half in halves) else []


def _rows_up_to(limits: Ints, steps: Ints, rows: Ints) -> Ints:
    """For each limit, add up the rows of the groups whose step is at most that."""
    order = np.argsort(steps)
    totals = np.concatenate([[0], np.cumsum(rows[order])])
    return totals[np.searchsorted(steps[order], limits, side="right")]


def _cut_names(cell: _Cell) -> list[_Cell]:
    names = cell.known_names()
    middle = len(names) // 2
    return [cell.with_names(names[:middle]), cell.with_names(names[middle:])] if middle else []


def read_part(record: RunRecord, part: Part) -> pa.Table:
    """Read a part's current rows, as `read_rows` gives them."""
    is_samples = part.table == "samples"
    needs_whole_calls = is_samples and (len(record.attempts) > 1 or not part.has_all_steps)
    by_writer: dict[WriterId, list[pa.Table]] = {}
    for segment in part.segments:
        rows = read_segment(record, part.table, segment, () if needs_whole_calls else part.names)
        if part.has_all_steps:
            rows = _with_steps(rows, part.steps)
        by_writer.setdefault(segment.writer, []).append(rows)

    tables = [in_attempt(columns.empty_table(stored_schema(part.table)), 0)]
    for attempt in record.attempts:
        for writer in attempt.writers:
            if writer.id in by_writer:
                rows = in_logging_order(by_writer.pop(writer.id))
                tables.append(in_attempt(rows, attempt.number))
    if is_samples:
        rows = _current_samples(record, tables)
        rows = columns.with_label(rows, "name", part.names) if part.names else rows
    else:
        rows = pa.concat_tables(tables)
        if "step" not in rows.column_names:
            return rows
        rows = apply_history(record, rows, "current")
    return rows if part.has_all_steps else _with_steps(rows, part.steps)


def _with_steps(rows: pa.Table, steps: Steps) -> pa.Table:
    """Keep the rows in a range. One with no step was logged after the split, and is left out."""
    step = to_numpy(rows["step"])
    keep = columns.validity(rows["step"]) & (steps[0] <= step) & (step <= steps[1])
    return rows if keep.all() else rows.filter(from_numpy(keep))


def _current_samples(record: RunRecord, by_writer: list[pa.Table]) -> pa.Table:
    """Apply the history to one row for each call. The calls of a context count as one series."""
    rows = pa.concat_tables(by_writer)
    if rows.num_rows == 0:
        return rows
    writer = np.repeat(np.arange(len(by_writer)), [each.num_rows for each in by_writer])
    starts = columns.run_starts(writer, to_numpy(rows["seq"]))
    sizes = np.diff(starts, append=rows.num_rows)
    calls = rows.select(["context", "step", "rank", "attempt", "time", "seq"])
    calls = calls.take(from_numpy(starts))
    calls = calls.append_column("name", calls["context"])
    calls = calls.append_column("call", from_numpy(np.arange(len(starts))))
    calls = apply_history(record, calls, "current")
    visible = to_numpy(calls["call"])
    is_visible = np.zeros(len(starts), bool)
    is_visible[visible] = True
    rows = rows.filter(from_numpy(np.repeat(is_visible, sizes)))
    steps = np.repeat(to_numpy(calls["step"]), sizes[visible])
    return columns.with_column(rows, "step", from_numpy(steps))
