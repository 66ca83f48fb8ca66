"""Reads enough of a long table to describe it: all of a short one, else segments from all over."""

import random
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from provtrack._format.paths import SegmentId
from provtrack._storage.run import RunRecord
from provtrack._storage.tables import parquet
from provtrack._storage.tables.columns import codes, from_numpy, group, to_numpy
from provtrack._storage.tables.segments import read_segment, segments_by_writer

_MAX_ROWS = 1_000_000
_MAX_BYTES = 32 << 20
_JOURNAL_BYTES_A_ROW = 40


class Excerpt(NamedTuple):
    segments: list[SegmentId]
    scale: float  # the table's rows for each that these hold

    @property
    def is_whole(self) -> bool:
        return self.scale == 1


def excerpt(record: RunRecord, table: str) -> Excerpt:
    """The same segments each time."""
    every = [segment for own in segments_by_writer(record, table).values() for segment in own]
    sizes = {segment: _size(record, table, segment) for segment in every}
    random.Random(0).shuffle(every)
    chosen, rows, size_bytes = [], 0, 0
    for segment in every:
        if rows < _MAX_ROWS and size_bytes < _MAX_BYTES:
            chosen.append(segment)
            rows, size_bytes = rows + sizes[segment][0], size_bytes + sizes[segment][1]
    total = sum(n_rows for n_rows, _ in sizes.values())
    return Excerpt(sorted(chosen), total / rows if rows else 1)


def _size(record: RunRecord, table: str, segment: SegmentId) -> tuple[int, int]:
    """Rows and bytes. Until a segment is compacted, its rows are a guess."""
    if segment in record.tables[table]:
        path = record.paths.table_file(table, segment)
        return parquet.read_footer(path)[0], _size_bytes(path)
    size_bytes = _size_bytes(record.paths.segment(segment))
    return size_bytes // _JOURNAL_BYTES_A_ROW, size_bytes


def _size_bytes(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def count_images(record: RunRecord) -> list[dict[str, Any]]:
    """For each name and context, over all ranks and attempts."""
    part = excerpt(record, "images")
    counts: Counter[tuple[str, str | None]] = Counter()
    for segment in part.segments:
        rows = read_segment(record, "images", segment)
        counts.update(zip(rows["name"].to_pylist(), rows["context"].to_pylist(), strict=True))
    return [{"name": name, "context": c} | _scaled(n, part) for (name, c), n in counts.items()]


def count_samples(record: RunRecord) -> list[dict[str, Any]]:
    """How often any sample was seen in each context, over all ranks and attempts."""
    part = excerpt(record, "samples")
    counts: Counter[str | None] = Counter()
    for segment in part.segments:
        if (rows := read_segment(record, "samples", segment)).num_rows == 0:
            continue
        # A call has a row for each sample under each of its names, so one name is counted.
        seq = to_numpy(rows["seq"])
        order, starts, sizes = group(seq, codes(rows["name"]))
        calls = np.unique(seq[order[starts]], return_index=True)[1]
        contexts = rows["context"].take(from_numpy(order[starts[calls]])).to_pylist()
        for context, size in zip(contexts, sizes[calls].tolist(), strict=True):
            counts[context] += size
    return [{"context": context} | _scaled(n, part) for context, n in counts.items()]


def _scaled(count: int, part: Excerpt) -> dict[str, Any]:
    return {"count": round(count * part.scale), "estimated": not part.is_whole}
