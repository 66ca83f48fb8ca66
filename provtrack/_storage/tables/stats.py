"""Per-series statistics that merge, so that summing up a long run need not read its points."""

import json
import math
import zlib
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from provtrack._storage.tables.columns import (
    Ints,
    codes,
    from_numpy,
    is_constant,
    run_starts,
    to_numpy,
)


class Point(NamedTuple):
    value: float
    step: int | None
    position: int

    @property
    def step_or_position(self) -> int:
        return self.position if self.step is None else self.step

    def shifted(self, by: int) -> "Point":
        return Point(self.value, self.step, self.position + by)


class SeriesStats(NamedTuple):
    """Sums up consecutive points of one series. The extremes are NaN only if every point is."""

    name: str
    context: str | None
    size: int
    first_seq: int
    last_seq: int
    last: Point
    low: Point
    high: Point

    def merge(self, later: "SeriesStats") -> "SeriesStats":
        name, context, size, first_seq, _, _, low, high = self
        only_nan = math.isnan(low.value) and not math.isnan(later.low.value)
        if only_nan or later.low.value < low.value:
            low = later.low.shifted(size)
        if only_nan or later.high.value > high.value:
            high = later.high.shifted(size)
        last = later.last.shifted(size)
        size += later.size
        return SeriesStats(name, context, size, first_seq, later.last_seq, last, low, high)


def series_stats(table: pa.Table) -> list[SeriesStats]:
    """Sum up each series of a table whose rows are grouped by series, and in order within each."""
    if table.num_rows == 0:
        return []
    name, context = table["name"], table["context"]
    if is_constant(context) and is_constant(name):
        return [_of_one_series(table, name[0].as_py(), context[0].as_py())]
    starts = run_starts(codes(name, context))
    sizes = np.diff(starts, append=table.num_rows)
    value, rows = to_numpy(table["value"]), np.arange(table.num_rows)

    def cells(column: str, at: Ints) -> list[Any]:
        return list(table[column].take(from_numpy(at)).to_pylist())

    def points(at: Ints) -> list[Point]:
        return list(map(Point, cells("value", at), cells("step", at), (at - starts).tolist()))

    def extreme(pick: np.ufunc) -> list[Point]:
        is_extreme = value == np.repeat(pick.reduceat(value, starts), sizes)
        first = np.minimum.reduceat(np.where(is_extreme, rows, table.num_rows), starts)
        return points(np.where(first == table.num_rows, starts, first))

    lasts = starts + sizes - 1
    labels = cells("name", starts), cells("context", starts), sizes.tolist()
    seqs = cells("seq", starts), cells("seq", lasts)
    return list(map(SeriesStats, *labels, *seqs, points(lasts), extreme(np.fmin), extreme(np.fmax)))


def _of_one_series(table: pa.Table, name: str, context: str | None) -> SeriesStats:
    """A job that was often requeued has thousands of short ones, so this takes few steps."""
    value, seq, step = to_numpy(table["value"]), to_numpy(table["seq"]), table["step"]
    low, high, last = int(value.argmin()), int(value.argmax()), len(value) - 1
    if math.isnan(value[low]):  # these stop at the first NaN
        low, high = (int((value == pick.reduce(value)).argmax()) for pick in (np.fmin, np.fmax))
    points = [Point(float(value[at]), step[at].as_py(), at) for at in (last, low, high)]
    return SeriesStats(name, context, len(value), int(seq[0]), int(seq[last]), *points)


def encode_stats(stats: list[SeriesStats]) -> bytes:
    text = json.dumps(stats, separators=(",", ":")).encode()
    return b"%08x%s" % (zlib.crc32(text), text)


def decode_stats(data: bytes | None) -> list[SeriesStats] | None:
    if data is None or b"%08x" % zlib.crc32(data[8:]) != data[:8]:
        return None
    rows = json.loads(data[8:])
    return [SeriesStats._make([*row[:5], *map(Point._make, row[5:])]) for row in rows]
