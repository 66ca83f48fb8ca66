"""Lines of points, and how they are thinned to what a chart can show."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple, cast

import numpy as np
import numpy.typing as npt
import pyarrow as pa

Array = npt.NDArray[Any]
MAX_JOINED = 1 << 16
BUCKETS = 600
Span = tuple[float, float]  # a range of x


def as_array(column: pa.ChunkedArray) -> Array:
    """Convert the column. A long one becomes a view that can be indexed and searched like one."""
    if column.num_chunks < 2 or len(column) <= MAX_JOINED:
        return cast(Array, column.to_numpy())
    return cast(Array, _ChunkedView(column))


class _ChunkedView:
    """Leaves a column in its chunks, since joining them takes nearly as long as reading them."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self._column = column
        self.dtype, self.nbytes = column.slice(0, 1).to_numpy().dtype, column.nbytes

    def __len__(self) -> int:
        return len(self._column)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._column.to_numpy(), dtype)

    def __getitem__(self, index: int | slice | Array) -> Any:
        if isinstance(index, slice):
            return as_array(self._column[index])
        if not isinstance(index, np.ndarray):
            return self._column[index].as_py()
        if len(index) > MAX_JOINED:
            return np.asarray(self)[index]
        return np.array([self[row] for row in index.tolist()], self.dtype)

    def searchsorted(self, values: Any, side: Literal["left", "right"], sorter: None) -> Any:
        """`np.searchsorted` calls this."""
        chunks = (chunk.to_numpy(zero_copy_only=False) for chunk in self._column.chunks)
        return sum(chunk.searchsorted(values, side) for chunk in chunks)


class Line(NamedTuple):
    """Points by rising `x`. Where `y` is a mean, `low` and `high` are what it spans."""

    x: Array
    y: Array
    low: Array | None = None
    high: Array | None = None
    # If the line has only the extremes of a longer one, a row for each point about those that it
    # stands for: how many they are, how many of them are finite, and the sum of the finite ones.
    sums: Array | None = None

    def take(self, index: Array | slice) -> "Line":
        optional = (None if field is None else field[index] for field in self[2:])
        return Line(self.x[index], self.y[index], *optional)

    @property
    def n_points(self) -> int:
        return len(self.x) if self.sums is None else int(self.sums[:, 0].sum())

    def within(self, span: Span | None) -> "Line":
        """Keep the points in `span`, and one to either side so that the line runs off its edges."""
        if span is None:
            return self
        start, end = np.searchsorted(self.x, span[0]), np.searchsorted(self.x, span[1], "right")
        return self.take(slice(max(start - 1, 0), end + 1))


@dataclass(frozen=True)
class ThinnedLine:
    """A line that is short enough to draw. It stands for `count` points."""

    count: int
    x: Array
    y: Array
    low: Array | None = None
    high: Array | None = None
    # If points were left out, the `x` and `y` of the buckets' means: extremes cannot be smoothed.
    trend: dict[str, Array] | None = None


def sorted_by_x(line: Line) -> Line:
    """Sort the points, and drop those that have no place on the axis."""
    if line.x.dtype.kind == "f":
        is_placed = np.isfinite(line.x)
        line = line if is_placed.all() else line.take(is_placed)
    blocks = (line.x[start : start + MAX_JOINED] for start in range(0, len(line.x), MAX_JOINED - 1))
    if any((block[1:] < block[:-1]).any() for block in blocks):
        line = line.take(np.argsort(line.x, kind="stable"))
    return line


def thin(line: Line, span: Span | None = None, buckets: int = BUCKETS) -> ThinnedLine:
    """Cut the part of the line in `span` into equal buckets, if it has over two points for each.

    Each bucket keeps its least value, its greatest, and one of each value that is not finite.
    """
    line = line.within(span)
    count = len(line.x)
    if count <= 2 * buckets:
        return ThinnedLine(line.n_points, line.x, line.y, line.low, line.high)

    # The two outer points are buckets of their own: they may lie far off, or hide an extreme.
    edges = np.linspace(float(line.x[1]), float(line.x[-2]), buckets + 1)[1:-1]
    inner = np.clip(np.searchsorted(line.x, edges.astype(line.x.dtype)), 1, count - 1)
    bounds = np.unique([0, 1, *inner, count - 1, count])
    # Buckets are taken some at a time, so that a very long line is never copied whole.
    firsts = np.unique(bounds[:-1] // MAX_JOINED, return_index=True)[1].tolist()
    batches = (bounds[first : end + 1] for first, end in pairwise([*firsts, len(bounds) - 1]))
    kept, means = zip(*(_extremes_and_means(line, batch) for batch in batches), strict=True)
    rows = np.unique(np.concatenate([[1, count - 2], *kept]))
    return ThinnedLine(
        line.n_points,
        line.x[rows],
        line.y[rows],
        low=None if line.low is None else np.fmin.reduceat(line.low, rows),
        high=None if line.high is None else np.fmax.reduceat(line.high, rows),
        trend={"x": line.x[(bounds[:-1] + bounds[1:]) // 2], "y": np.concatenate(means)},
    )


def _extremes_and_means(line: Line, bounds: Array) -> tuple[Array, Array]:
    """Return the rows to keep of the buckets between these bounds, and the mean of each."""
    span, starts, sizes = slice(bounds[0], bounds[-1]), bounds[:-1] - bounds[0], np.diff(bounds)
    values = finite = np.asarray(line.y[span])
    marks = []
    if not np.isfinite(values).all():
        marks = [np.isnan(values), values == np.inf, values == -np.inf]
        finite = np.where(np.isfinite(values), values, np.nan)
    for pick in (np.fmin, np.fmax):
        marks.append(finite == np.repeat(pick.reduceat(finite, starts), sizes))
    kept = []
    for marked in map(np.flatnonzero, marks):
        firsts = np.searchsorted(marked, starts)
        kept.append(marked[firsts[firsts < len(marked)]])
    sums = None if line.sums is None else line.sums[span]
    return bounds[0] + np.concatenate(kept), bucket_means(values, sums, starts)


def bucket_means(values: Array, sums: Array | None, starts: Array) -> Array:
    """Average each bucket's finite values, or all if it has none. `sums` are those of a `Line`."""
    with np.errstate(all="ignore"):
        means = np.add.reduceat(values, starts) / np.diff(starts, append=len(values))
        if sums is not None:
            _, n_finite, total = np.add.reduceat(sums, starts).T
        elif np.isfinite(means).all():
            return np.asarray(means)
        else:
            is_finite = np.isfinite(values)
            n_finite = np.add.reduceat(is_finite, starts, dtype=np.int64)
            total = np.add.reduceat(np.where(is_finite, values, 0), starts)
        return np.where(n_finite > 0, total / n_finite, means)


def evenly_spaced(count: int, max_count: int) -> list[int]:
    """Choose at most `max_count` of `count` indices, the first and last among them."""
    indices = np.linspace(0, count - 1, min(count, max_count)).round().astype(int)
    return list(dict.fromkeys(indices.tolist()))
