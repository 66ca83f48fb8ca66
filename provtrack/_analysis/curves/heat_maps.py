"""Grids over steps: of many layers' metrics, and of a series of histograms."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass

import numpy as np

from provtrack._analysis.curves.lines import Array, Line, Span
from provtrack._analysis.curves.means import bucket_edges, bucket_extents, rows_by_bucket

_COLUMNS = 120
_BINS = 64


@dataclass(frozen=True)
class LayerMap:
    """A cell is the greatest value of its steps, or one that is not finite, or None with none."""

    names: list[str]  # of the rows
    matching: int  # how many metrics the rows were chosen from
    start: Array  # the first step of each column
    end: Array  # the last
    cells: list[list[float | None]]


@dataclass(frozen=True)
class HistogramMap:
    """A cell is the share of a column's values that lie in a bin. Each row is a bin."""

    edges: Array
    start: Array
    end: Array
    cells: Array


def layer_map(lines: Mapping[str, Line], matching: Sized, span: Span | None) -> LayerMap:
    inside = [_inside(line, span) for line in lines.values()]
    columns = _Columns([line for line in inside if len(line.x)])
    cells = []
    for line in inside:
        buckets, starts = columns.of(line)
        row = np.full(len(columns.start), None, object)
        if len(buckets):
            # The maximum passes a NaN on. It would hide minus infinity, which the minimum finds.
            high, low = np.maximum.reduceat(line.y, starts), np.minimum.reduceat(line.y, starts)
            row[buckets] = np.where(low == -np.inf, low, high).tolist()
        cells.append(row.tolist())
    return LayerMap(list(lines), len(matching), columns.start, columns.end, cells)


def histogram_map(steps: Array, histograms: Sequence[Array]) -> HistogramMap:
    """Each histogram has rows of left edge, right edge and count, and `steps` are in order.

    Histograms have bins of their own, so a bin's count is spread evenly over its width.
    """
    filled = [each[each[:, 2] > 0] for each in histograms]
    ranges = [(each[:, 0].min(), each[:, 1].max()) for each in filled if len(each)] or [(0, 1)]
    low, high = float(np.min(ranges)), float(np.max(ranges))
    # Halved, so that the span of the largest floats does not overflow.
    edges = 2 * np.linspace(low / 2, high / 2 if high > low else low / 2 + 0.5, _BINS + 1)
    line = Line(steps.astype(float), steps)
    columns = _Columns([line] if len(steps) else [])
    buckets, starts = columns.of(line)
    counts = np.zeros((_BINS, len(columns.start)))
    column_of_each = buckets.repeat(np.diff(starts, append=len(steps)))
    for column, each in zip(column_of_each, filled, strict=True):
        if len(each):
            above = np.cumsum(each[:, 2])
            below = np.column_stack([above - each[:, 2], above]).ravel()
            cumulative = np.interp(edges, each[:, :2].ravel(), below)
            cumulative[[0, -1]] = 0, above[-1]  # A bin of no width may lie on an outer edge.
            counts[:, column] += np.diff(cumulative)
    return HistogramMap(edges, columns.start, columns.end, counts / np.maximum(counts.sum(0), 1))


def _inside(line: Line, span: Span | None) -> Line:
    line = Line(np.asarray(line.x, float), np.asarray(line.y))
    return line if span is None else line.take((span[0] <= line.x) & (line.x <= span[1]))


class _Columns:
    """The buckets of steps in which any of some lines has a point."""

    def __init__(self, lines: Sequence[Line]) -> None:
        edges = bucket_edges(lines, None, max_exact=_COLUMNS, buckets=_COLUMNS)
        start, end = bucket_extents(lines, edges[:_COLUMNS])  # The last x joins the bucket before.
        self.start, self.end = start[np.isfinite(start)], end[np.isfinite(start)]

    def of(self, line: Line) -> tuple[Array, Array]:
        """Return the columns in which the line has points, and its first row in each."""
        return rows_by_bucket(line, self.start)[:2]
