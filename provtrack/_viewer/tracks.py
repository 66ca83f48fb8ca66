"""A metric's points as arrays, a track for each rank of each attempt, and their mean."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from provtrack._viewer.source import Snapshot
from provtrack._viewer.thinning import Array, Line

# A run with fewer points is read in one pass, rather than once for each of its charts.
_MOST_POINTS_AT_ONCE = 2_000_000


class Track(NamedTuple):
    attempt: int
    rank: int
    step: Array
    value: Array
    time_us: Array
    seq: Array


def tracks_of(run: Snapshot, name: str, context: str | None) -> list[Track]:
    described = run.description
    ranks = max((len(attempt["ranks"]) for attempt in described["attempts"]), default=1)
    if ranks * sum(series["count"] for series in described["series"]) <= _MOST_POINTS_AT_ONCE:
        rows = run.keep("metrics", lambda: split(run.view.metrics(), "name", "context"))
        found = rows.get((name, context))
        return [] if found is None else run.keep((name, context), lambda: _tracks(found))

    def read() -> list[Track]:
        rows = run.view.metrics(name)
        if len(rows["context"].unique()) > 1:
            column = rows["context"]
            rows = rows.filter(column.is_null() if context is None else pc.equal(column, context))
        return _tracks(rows) if rows["context"][:1].to_pylist() == [context] else []

    return run.keep((name, context), read)


def split(rows: pa.Table, *keys: str) -> dict[tuple[Any, ...], pa.Table]:
    """The rows of each combination of values, in the order that they had."""
    numbered = rows.select(keys).append_column("row", pa.array(np.arange(rows.num_rows)))
    groups = numbered.group_by(keys, use_threads=False).aggregate([("row", "list")])
    ordered = rows.take(pc.list_flatten(groups["row_list"])).combine_chunks()
    sizes = pc.list_value_length(groups["row_list"]).to_numpy()
    labels = zip(*(groups[key].to_pylist() for key in keys), strict=True)
    return {
        label: ordered.slice(end - size, size)
        for label, size, end in zip(labels, sizes, sizes.cumsum(), strict=True)
    }


def _tracks(rows: pa.Table) -> list[Track]:
    attempt, rank = rows["attempt"].to_numpy(), rows["rank"].to_numpy()
    changes = np.flatnonzero((attempt[1:] != attempt[:-1]) | (rank[1:] != rank[:-1])) + 1
    bounds = [0, *changes.tolist(), len(rank)]
    columns = [rows[name].to_numpy() for name in ("step", "value", "time", "seq")]
    columns[2] = columns[2].view(np.int64)
    return [
        Track(int(attempt[start]), int(rank[start]), *(each[start:end] for each in columns))
        for start, end in pairwise(bounds)
    ]


def along(track: Track, others: Sequence[Track]) -> Array:
    """Another metric at each point: its value in the same call, else as it stood at that step."""
    if not others:
        return np.full(len(track.step), np.nan)
    lowest = min(other.rank for other in others)
    rank = track.rank if any(other.rank == track.rank for other in others) else lowest
    own = [other for other in others if other.rank == rank]
    steps, values = (joined([getattr(o, name) for o in own]) for name in ("step", "value"))
    order = np.argsort(steps, kind="stable")
    before = np.searchsorted(steps[order], track.step, "right") - 1
    x = np.where(before >= 0, values[order[before]], np.nan)
    for other in own:
        if (other.attempt, other.rank) == (track.attempt, track.rank):
            at = np.minimum(np.searchsorted(other.seq, track.seq), len(other.seq) - 1)
            x = np.where(other.seq[at] == track.seq, other.value[at], x)
    return x


def mean_line(tracks: Sequence[Track], xs: Sequence[Array]) -> Line:
    """Over one attempt's ranks, of each one's k-th point at a step. One NaN makes the mean NaN."""
    if len(tracks) == 1:
        return Line(xs[0], tracks[0].value, tracks[0].value, tracks[0].value)
    size, slots = _slots([track.step for track in tracks])
    x, total, count = np.zeros(size, xs[0].dtype), np.zeros(size), np.zeros(size)
    low, high = np.full(size, np.nan), np.full(size, np.nan)
    with np.errstate(all="ignore"):
        for track, own_x, at in reversed(list(zip(tracks, xs, slots, strict=True))):
            x[at] = own_x  # so the lowest rank's stands
            total[at] += track.value
            count[at] += 1
            low[at], high[at] = np.fmin(low[at], track.value), np.fmax(high[at], track.value)
        return Line(x, total / count, low, high)


def _slots(steps: Sequence[Array]) -> tuple[int, Sequence[Array | slice]]:
    """How many means there are, and the one that each point goes into."""
    longest = max(steps, key=len)
    if all(np.array_equal(each, longest[: len(each)]) for each in steps):
        return len(longest), [slice(len(each)) for each in steps]
    repeat = np.concatenate(list(_repeats(steps)))
    dense = np.unique(np.concatenate(steps), return_inverse=True)[1]
    found, slot = np.unique(dense * (repeat.max() + 1) + repeat, return_inverse=True)
    return len(found), np.split(slot, np.cumsum([len(each) for each in steps])[:-1])


def _repeats(steps: Sequence[Array]) -> Iterator[Array]:
    """How often each point's step came before it in its track."""
    for each in steps:
        order = np.argsort(each, kind="stable")
        repeat = np.empty(len(each), np.int64)
        repeat[order] = np.arange(len(each)) - np.searchsorted(each[order], each[order])
        yield repeat


def joined(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
