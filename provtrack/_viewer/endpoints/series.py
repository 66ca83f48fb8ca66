"""One metric of one run, ready to draw."""

import itertools
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from provtrack._viewer.chunked_array import Array
from provtrack._viewer.source import Snapshot, StoreSource
from provtrack._viewer.thinning import BUCKETS, Line, by_x, evenly, thin
from provtrack._viewer.tracks import Track, along, joined, mean_line, tracks_of

Metric = tuple[str, str | None]  # a name and its context
Axis = Literal["step", "time"] | Metric
_MAX_RANKS_APART = 16
_MAX_CHECKPOINTS = 200


def series(
    source: StoreSource,
    run: str,
    metric: Metric,
    x: Axis = "step",
    apart: bool = False,
    span: tuple[float, float] | None = None,
) -> dict[str, Any]:
    """A line for each rank if `apart`, else their mean with a band. Time is in seconds."""
    found = source.run(run)
    tracks = tracks_of(found, *metric)
    lines, marks = found.keep((metric, x, apart), lambda: _drawn(found, tracks, x, apart))
    buckets = BUCKETS if len(lines) <= 4 else BUCKETS // 3
    return marks | {
        "ranks": len({track.rank for track in tracks}),
        "lines": [{"rank": rank, **thin(line, span, buckets)} for rank, line in lines.items()],
    }


def _drawn(
    run: Snapshot, tracks: Sequence[Track], axis: Axis, apart: bool
) -> tuple[dict[int | None, Line], dict[str, Any]]:
    placed = list(zip(tracks, _places(run, tracks, axis), strict=True))
    attempts = [list(own) for _, own in itertools.groupby(placed, lambda pair: pair[0].attempt)]
    ranks = {track.rank for track in tracks}
    lines: dict[int | None, Line] = {}
    if len(ranks) == 1 or apart:
        for rank in _most_unusual(tracks) if len(ranks) > _MAX_RANKS_APART else sorted(ranks):
            own = [(x, track.value) for track, x in placed if track.rank == rank]
            lines[rank] = by_x(Line(*map(joined, zip(*own, strict=True))))
    elif tracks:
        means = [mean_line(*zip(*own, strict=True)) for own in attempts]
        lines[None] = by_x(Line(*map(joined, zip(*means, strict=True))))
    firsts = [own[0] for own in attempts]
    return lines, {
        "attempts": [{"number": t.attempt, "x": x[0]} for t, x in firsts if t.attempt > 1],
        "checkpoints": _checkpoints(run, firsts, axis),
    }


def _places(run: Snapshot, tracks: Sequence[Track], axis: Axis) -> list[Array]:
    if axis == "step":
        return [track.step for track in tracks]
    if axis == "time":
        return [seconds_since_start(run, track.time) for track in tracks]
    others = tracks_of(run, *axis)
    return [along(track, others) for track in tracks]


def seconds_since_start(run: Snapshot, time: pa.ChunkedArray) -> Array:
    time_us = time.cast(pa.int64()).to_numpy()
    started = run.outline["started"]
    start_us = datetime.fromisoformat(started).timestamp() * 1e6 if started else time_us.min()
    seconds: Array = (time_us - start_us) / 1e6
    return seconds


def _most_unusual(tracks: Sequence[Track]) -> list[int]:
    """The ranks whose means lie furthest from the median; those with a NaN before all."""
    with np.errstate(all="ignore"):
        means = np.array([track.value.mean() for track in tracks])
        finite = means[np.isfinite(means)]
        distance = np.nan_to_num(abs(means - (np.median(finite) if len(finite) else 0)), nan=np.inf)
    ranks = dict.fromkeys(tracks[at].rank for at in np.argsort(-distance, kind="stable"))
    return sorted(list(ranks)[:_MAX_RANKS_APART])


def _checkpoints(
    run: Snapshot, placed: Sequence[tuple[Track, Array]], axis: Axis
) -> list[dict[str, Any]]:
    saves = (each for each in run.artifacts if each["role"] == "output")
    steps = sorted({each["step"] for each in saves if each["kind"] == "checkpoint"} - {None})
    steps = [steps[at] for at in evenly(len(steps), _MAX_CHECKPOINTS)]
    if not steps or not placed or axis == "step":
        return [{"step": step, "x": step} for step in steps]
    known = by_x(Line(joined([t.step for t, _ in placed]), joined([x for _, x in placed])))
    places = np.interp(steps, known.x, known.y, left=np.nan, right=np.nan)
    return [{"step": s, "x": x} for s, x in zip(steps, places, strict=True) if np.isfinite(x)]
