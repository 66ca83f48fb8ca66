"""A metric's points as arrays, a track for each rank of each attempt, and their mean."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from provtrack._viewer.chunked_array import Array, as_array
from provtrack._viewer.groups import Groups
from provtrack._viewer.source import Snapshot
from provtrack._viewer.thinning import Line

# A run with fewer points is read in one pass, rather than once for each of its charts.
_MAX_POINTS_AT_ONCE = 2_000_000


class Track(NamedTuple):
    attempt: int
    rank: int
    step: Array
    value: Array
    time: pa.ChunkedArray  # these two are left as they were read, since few charts need them
    seq: pa.ChunkedArray


def tracks_of(run: Snapshot, name: str, context: str | None) -> list[Track]:
    counts = run.keep("counts", lambda: _counts(run))
    if run.keep("points", lambda: sum(counts.values())) <= _MAX_POINTS_AT_ONCE:
        rows = run.keep("metrics", lambda: Groups(run.view.metrics(), "name", "context"))
        found = rows.get((name, context))
        return [] if found is None else run.keep((name, context), lambda: _tracks(found))

    def read() -> list[Track]:
        is_shared = sum(each == name for each, _ in counts) > 1
        rows = run.view.metrics(name, context=context if is_shared else None)
        if context is None and rows["context"].null_count < len(rows):
            rows = rows.filter(rows["context"].is_null())
        return _tracks(rows) if len(rows) else []

    return run.keep((name, context), read) if (name, context) in counts else []


def _counts(run: Snapshot) -> dict[tuple[str, str | None], int]:
    """The most points that each series may have, over all ranks."""
    series, ranks = run.outline["series"], run.outline["ranks"]
    return {(each["name"], each["context"]): ranks * each["count"] for each in series}


def _tracks(rows: pa.Table) -> list[Track]:
    first, last = (
        rows.select(["attempt", "rank"]).slice(at, 1).to_pylist() for at in (0, len(rows) - 1)
    )
    bounds = [0, len(rows)]
    if first != last:
        attempt, rank = rows["attempt"].to_numpy(), rows["rank"].to_numpy()
        bounds[1:1] = np.flatnonzero((attempt[1:] != attempt[:-1]) | (rank[1:] != rank[:-1])) + 1
    # Several tracks are joined or averaged anyway, but a lone one is thinned where it lies.
    numbers = as_array if len(bounds) == 2 else pa.ChunkedArray.to_numpy
    return [
        Track(
            own["attempt"][0].as_py(),
            own["rank"][0].as_py(),
            numbers(own["step"]),
            numbers(own["value"]),
            own["time"],
            own["seq"],
        )
        for own in (rows.slice(start, end - start) for start, end in pairwise(bounds))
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
            calls, wanted = other.seq.to_numpy(), track.seq.to_numpy()
            at = np.minimum(np.searchsorted(calls, wanted), len(calls) - 1)
            x = np.where(calls[at] == wanted, other.value[at], x)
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
