"""Per-series figures that merge, so that summing up a long run need not read its points."""

import json
import math
import zlib
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from provtrack._records.tables.columns import codes, from_numpy, run_starts, to_numpy


class Point(NamedTuple):
    value: float
    step: int | None
    position: int

    @property
    def at(self) -> int:
        return self.position if self.step is None else self.step

    def shifted(self, by: int) -> Self:
        return self._replace(position=self.position + by)


class Stats(NamedTuple):
    """Of consecutive points of one series. The extremes are NaN only if every point is."""

    name: str
    context: str | None
    size: int
    first_seq: int
    last_seq: int
    last: Point
    low: Point
    high: Point

    def then(self, later: "Stats") -> Self:
        low, high = later.low.shifted(self.size), later.high.shifted(self.size)
        only_nan = math.isnan(self.low.value) and not math.isnan(low.value)
        return self._replace(
            size=self.size + later.size,
            last_seq=later.last_seq,
            last=later.last.shifted(self.size),
            low=low if only_nan or low.value < self.low.value else self.low,
            high=high if only_nan or high.value > self.high.value else self.high,
        )


def series_stats(table: pa.Table) -> list[Stats]:
    """For a table whose rows are grouped by series and in order within each."""
    if table.num_rows == 0:
        return []
    starts = run_starts(codes(table["name"], table["context"]))
    sizes = np.diff(starts, append=table.num_rows)
    value, rows = to_numpy(table["value"]), np.arange(table.num_rows)

    def cells(column: str, at: np.ndarray) -> list:  # type: ignore[type-arg]
        return list(table[column].take(from_numpy(at)).to_pylist())

    def points(at: np.ndarray) -> list[Point]:
        return list(map(Point, cells("value", at), cells("step", at), (at - starts).tolist()))

    def extreme(pick: np.ufunc) -> list[Point]:
        is_extreme = value == np.repeat(pick.reduceat(value, starts), sizes)
        first = np.minimum.reduceat(np.where(is_extreme, rows, table.num_rows), starts)
        return points(np.where(first == table.num_rows, starts, first))

    lasts = starts + sizes - 1
    labels = cells("name", starts), cells("context", starts), sizes.tolist()
    seqs = cells("seq", starts), cells("seq", lasts)
    return list(map(Stats, *labels, *seqs, points(lasts), extreme(np.fmin), extreme(np.fmax)))


def encode_stats(stats: list[Stats]) -> bytes:
    text = json.dumps(stats, separators=(",", ":")).encode()
    return b"%08x%s" % (zlib.crc32(text), text)


def decode_stats(data: bytes | None) -> list[Stats] | None:
    if data is None or b"%08x" % zlib.crc32(data[8:]) != data[:8]:
        return None
    return [Stats._make([*row[:5], *map(Point._make, row[5:])]) for row in json.loads(data[8:])]
