"""Counts and sums up a run's tables. Of a long one, it reads only some random segments."""

import random
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from provtrack._format.paths import SegmentId
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import read_rows
from provtrack._storage.tables.columns import codes, from_numpy, group, to_numpy
from provtrack._storage.tables.segments import (
    count_rows,
    read_segment,
    segments_by_writer,
    size_or_zero,
)

_MAX_ROWS = 1_000_000
_MAX_BYTES = 32 << 20
_MAX_SEGMENTS = 1024
_JOURNAL_BYTES_A_ROW = 40


class Excerpt(NamedTuple):
    """Some segments of a table. The table has `scale` rows for each row that they hold."""

    segments: list[SegmentId]
    scale: float

    @property
    def is_whole(self) -> bool:
        return self.scale == 1


@dataclass(frozen=True)
class SeriesCount:
    """How many arrays, texts or images a series has, over all ranks."""

    name: str
    context: str | None
    count: int


@dataclass(frozen=True)
class ExcerptCount(SeriesCount):
    """A count that may come from an excerpt."""

    estimated: bool


@dataclass(frozen=True)
class SampleCount:
    """How often any sample was seen in a context, over all ranks and attempts."""

    context: str | None
    count: int
    estimated: bool


def whole_table(record: RunRecord, table: str) -> Excerpt:
    by_writer = segments_by_writer(record, table).values()
    return Excerpt([segment for segments in by_writer for segment in segments], 1)


def excerpt(record: RunRecord, table: str) -> Excerpt:
    """Choose segments up to a budget of rows, bytes and files. Each call chooses the same ones."""
    segments = _shuffled(record, table)
    chosen = []
    total_rows = chosen_rows = chosen_bytes = 0
    for segment in segments[:_MAX_SEGMENTS]:
        n_rows, size_bytes = _rows_and_bytes(record, table, segment)
        total_rows += n_rows
        if chosen_rows < _MAX_ROWS and chosen_bytes < _MAX_BYTES:
            chosen.append(segment)
            chosen_rows += n_rows
            chosen_bytes += size_bytes
    # The segments that were not even counted are taken to be like the others.
    for_uncounted = max(len(segments) / _MAX_SEGMENTS, 1)
    return Excerpt(sorted(chosen), for_uncounted * (total_rows / chosen_rows if chosen_rows else 1))


def fits_in_excerpt(record: RunRecord, table: str) -> bool:
    """Tell whether `excerpt` is the whole table, and stop counting as soon as it is not."""
    segments = _shuffled(record, table)
    if len(segments) > _MAX_SEGMENTS:
        return False
    total_rows = total_bytes = 0
    for segment in segments:
        n_rows, size_bytes = _rows_and_bytes(record, table, segment)
        if n_rows and (total_rows >= _MAX_ROWS or total_bytes >= _MAX_BYTES):
            return False
        total_rows, total_bytes = total_rows + n_rows, total_bytes + size_bytes
    return True


def _shuffled(record: RunRecord, table: str) -> list[SegmentId]:
    segments = whole_table(record, table).segments
    random.Random(0).shuffle(segments)
    return segments


def _rows_and_bytes(record: RunRecord, table: str, segment: SegmentId) -> tuple[int, int]:
    """Until a segment is compacted, its number of rows is a guess."""
    if segment in record.tables[table]:
        path = record.paths.table_file(table, segment)
        return count_rows(record, table, segment), size_or_zero(path)
    size_bytes = size_or_zero(record.paths.segment(segment))
    return size_bytes // _JOURNAL_BYTES_A_ROW, size_bytes


def count_series(rows: pa.Table) -> list[SeriesCount]:
    counts = Counter(zip(rows["name"].to_pylist(), rows["context"].to_pylist(), strict=True))
    return [SeriesCount(name, context, count) for (name, context), count in counts.items()]


def count_images(record: RunRecord) -> list[ExcerptCount]:
    """Count the images of each name and context, over all ranks and attempts."""
    return _count_in_excerpt(record, "images")


def count_current(record: RunRecord, table: str) -> list[SeriesCount]:
    """Count the current arrays or texts. In very many files, they are estimated as images are."""
    if len(record.tables[table]) > _MAX_SEGMENTS:
        return list(_count_in_excerpt(record, table))
    return count_series(read_rows(record, table))


def _count_in_excerpt(record: RunRecord, table: str) -> list[ExcerptCount]:
    part = excerpt(record, table)
    counts: Counter[tuple[str, str | None]] = Counter()
    for segment in part.segments:
        for series in count_series(read_segment(record, table, segment)):
            counts[series.name, series.context] += series.count
    return [
        ExcerptCount(name, context, round(count * part.scale), estimated=not part.is_whole)
        for (name, context), count in counts.items()
    ]


def count_samples(record: RunRecord) -> list[SampleCount]:
    part = excerpt(record, "samples")
    counts: Counter[str | None] = Counter()
    for segment in part.segments:
        rows = read_segment(record, "samples", segment)
        if rows.num_rows == 0:
            continue
        # A call has a row for each sample under each of its names, so one name is counted.
        seq = to_numpy(rows["seq"])
        order, starts, sizes = group(seq, codes(rows["name"]))
        calls = np.unique(seq[order[starts]], return_index=True)[1]
        contexts = rows["context"].take(from_numpy(order[starts[calls]])).to_pylist()
        for context, size in zip(contexts, sizes[calls].tolist(), strict=True):
            counts[context] += size
    return [
        SampleCount(context, round(count * part.scale), estimated=not part.is_whole)
        for context, count in counts.items()
    ]


@dataclass(frozen=True)
class StatSummary:
    """One system stat, over all its readings on all ranks and devices."""

    name: str
    scope: str | None
    count: int
    mean: float
    max: float


@dataclass(frozen=True)
class EstimatedStat(StatSummary):
    """A stat from an excerpt. Its true `max` may be higher."""

    estimated: bool = True


def summarise_system(record: RunRecord) -> list[StatSummary]:
    """Sum up the system stats: from an excerpt, if they lie in very many files."""
    if len(whole_table(record, "system").segments) <= _MAX_SEGMENTS:
        return summarise_stats(read_rows(record, "system", history="all"))
    part = excerpt(record, "system")
    rows = pa.concat_tables([read_segment(record, "system", each) for each in part.segments])
    return [
        EstimatedStat(stat.name, stat.scope, round(stat.count * part.scale), stat.mean, stat.max)
        for stat in summarise_stats(rows)
    ]


def summarise_stats(rows: pa.Table) -> list[StatSummary]:
    if rows.num_rows == 0:
        return []
    order, starts, _ = group(codes(rows["name"], rows["scope"]))
    labels = rows.select(["name", "scope"]).take(from_numpy(order[starts])).to_pylist()
    readings = np.split(to_numpy(rows["value"])[order], starts[1:])
    return [
        StatSummary(**label, count=len(values), mean=float(values.mean()), max=float(values.max()))
        for label, values in zip(labels, readings, strict=True)
    ]
