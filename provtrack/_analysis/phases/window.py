"""A few steps of several ranks on one clock, to see who waits for whom."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from provtrack._analysis.phases.rank_time import RankTime, rank_time
from provtrack._analysis.phases.timeline import Timeline, read_timeline
from provtrack._storage.run import RunRecord
from provtrack._storage.tables.segments import segments_by_writer
from provtrack._storage.writers import WriterLog

_MAX_RANKS = 16
_MAX_BARS_A_RANK = 300
_STEPS_BEFORE, _STEPS_AFTER = 1, 2
_WARM_UP_STEPS = 5


class Bar(NamedTuple):
    """One call of a phase. Times are by its host's clock, from the start of the window."""

    name: str
    depth: int  # how many phases enclose it
    start_s: float
    duration_s: float


@dataclass(frozen=True)
class Lane:
    rank: int
    host: str | None
    bars: list[Bar]
    left_out: int  # the shortest calls, if there are very many


@dataclass(frozen=True)
class Window:
    why_not: str | None = None  # if there is nothing to show
    attempt: int | None = None
    step: int | None = None  # that it was chosen for
    is_numbered: bool = False  # whether the script numbered its steps; if not, they are counted
    steps: list[tuple[int, float]] = field(default_factory=list)  # each with its start
    length_s: float = 0.0
    lanes: list[Lane] = field(default_factory=list)
    ranks: int = 0  # that timed phases


def window_around(
    record: RunRecord, number: int | None, step: int | None, ranks: Sequence[int], *, pauses: bool
) -> Window:
    """Cut out the steps around `step`, or else around the longest one after the first few.

    Args:
        record: The run.
        number: Its attempt. By default it is the last one that timed phases.
        step: The step. The nearest one stands in for it.
        ranks: The ranks that must be shown. The steps are those of the first.
        pauses: Whether the time between the phases of training counts towards a step's length.
    """
    segments = segments_by_writer(record, "phases")
    writers: dict[int, WriterLog] = {}
    attempts = [attempt for attempt in record.attempts if number in (None, attempt.number)]
    while attempts and not writers:
        number = attempts[-1].number
        writers = {each.id.rank: each for each in attempts.pop().ranks if segments.get(each.id)}
    wanted = dict.fromkeys([*ranks[: _MAX_RANKS // 2], *writers])

    lanes: list[Lane] = []
    steps: _Steps | None = None
    for rank in [rank for rank in wanted if rank in writers][:_MAX_RANKS]:
        timeline = read_timeline(record, segments[writers[rank].id])
        if timeline is None:
            continue
        if steps is None:
            time = rank_time(timeline, lambda: None)
            if time is None or not len(time.periods_s):
                return Window("No phase comes in every step, so the steps cannot be told apart.")
            steps = _steps_around(time, step, pauses)
        bars = sorted(_bars(timeline, steps.start_s, steps.end_s), key=lambda bar: -bar.duration_s)
        kept = sorted(bars[:_MAX_BARS_A_RANK], key=lambda bar: (bar.depth, bar.start_s))
        lanes.append(Lane(rank, writers[rank].summary.host, kept, len(bars) - len(kept)))
    if steps is None:
        return Window("No phase was timed.")
    return Window(
        attempt=number,
        step=steps.chosen,
        is_numbered=steps.is_numbered,
        steps=steps.starts,
        length_s=steps.end_s - steps.start_s,
        lanes=sorted(lanes, key=lambda lane: lane.rank),
        ranks=len(writers),
    )


class _Steps(NamedTuple):
    chosen: int
    starts: list[tuple[int, float]]
    start_s: float
    end_s: float
    is_numbered: bool


def _steps_around(time: RankTime, step: int | None, pauses: bool) -> _Steps:
    numbers = np.arange(len(time.periods_s)) if time.step is None else time.step
    if step is None:
        in_phases_s = (time.covered.data_s + time.covered.timed_s)[1:-1]
        lengths_s = time.periods_s if pauses else in_phases_s
        skipped = min(_WARM_UP_STEPS, len(numbers) // 2)
        index = skipped + int(lengths_s[skipped:].argmax())
    else:
        index = int(np.abs(numbers - float(step)).argmin())
    first, end = max(index - _STEPS_BEFORE, 0), min(index + _STEPS_AFTER + 1, len(numbers))
    start_s, end_s = float(time.edges_s[first]), float(time.edges_s[end])
    steps = [(int(numbers[at]), float(time.edges_s[at]) - start_s) for at in range(first, end)]
    return _Steps(int(numbers[index]), steps, start_s, end_s, time.step is not None)


def _bars(timeline: Timeline, start_s: float, end_s: float) -> list[Bar]:
    is_inside = (timeline.start_s < end_s) & (timeline.end_s > start_s)
    bars = []
    for label, rows in timeline.rows_of.items():
        for row in rows[is_inside[rows]].tolist():
            depth, outer = 0, timeline.outer[row]
            while outer >= 0:
                depth, outer = depth + 1, timeline.outer[outer]
            began_s = float(timeline.start_s[row]) - start_s
            bars.append(Bar(label.name, depth, began_s, float(timeline.host_s[row])))
    return bars
