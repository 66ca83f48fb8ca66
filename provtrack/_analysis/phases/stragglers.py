"""Which rank holds the others up, and in which phase.

A collective makes every rank's step equally long, so a long phase proves nothing: it may be spent
waiting. A rank lags in a phase if it takes longer there than its peers *and* leaves it after them.

1. Each call is compared with the median of the same call on the other ranks of its stage, less any
   phases inside it. Each attempt is taken alone, without its first five calls (or first tenth).
2. Lateness is counted from the edge of a phase that the ranks pass most nearly together, so clocks
   need not agree. A rank whose time rises and falls with another's lateness is waiting for it.
3. A steady lag must pass a sign test. Stalls must come at least three times as often as on other
   ranks, and pass a binomial test. Either must cost `MIN_SHARE` of the training time.

Saving and logging are never blamed, nor is an occasional phase in which only rank 0 does any work.
Of a run too long to hold, evenly spaced blocks of calls are compared.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from provtrack._analysis.phases.pairing import (
    MIN_CALLS,
    PairedPhase,
    find_sync_points,
    is_housekeeping,
    may_only_wait,
    pair,
)
from provtrack._analysis.phases.timeline import Label, Timeline, read_timeline
from provtrack._errors import NotFoundError
from provtrack._storage.replicas import stages_of
from provtrack._storage.run import RunRecord
from provtrack._storage.series.goals import phase_rows
from provtrack._storage.tables.columns import Floats, Ints
from provtrack._storage.tables.segments import segments_by_writer
from provtrack._storage.writers import WriterLog

MIN_SHARE = 0.05  # of the training time
_STEADY_CHANCE = 0.001  # of passing the test by luck, for all ranks together
_STALLS_CHANCE = 0.01
_STALL_SIZES = (0.15, 0.5, 2.0)  # in steps
_MIN_STALLS = 4
_FOLLOWING_CORRELATION = 0.45
_MAX_ROWS_HELD = 4_000_000

SCHEMA = pa.schema(
    {
        "rank": pa.int32(),
        "phase": pa.string(),
        "host": pa.string(),
        "cost_s": pa.float64(),
        "share": pa.float64(),
        "pattern": pa.string(),
        "excess_s": pa.float64(),
        "peer_s": pa.float64(),
        "slow_calls": pa.int64(),
        "calls": pa.int64(),
        "clock": pa.string(),
        "attempts": pa.list_(pa.int32()),
    }
)


@dataclass(frozen=True)
class StragglerReport:
    """The ranks that lag, or the reason why none could be compared."""

    rows: list[dict[str, Any]]  # as in SCHEMA, worst first
    ranks: int  # the most that were compared
    why_not: str | None = None  # if nothing could be compared
    # The phases in which a rank waits for others, by attempt and rank.
    collectives: dict[tuple[int, int], set[Label]] = field(default_factory=dict)

    def as_table(self) -> pa.Table:
        return pa.Table.from_pylist(self.rows, SCHEMA)


@dataclass(frozen=True)
class _Lag:
    pattern: str
    cost_s: float
    excess_s: float
    slow_calls: int


class _Comparison(NamedTuple):
    """One phase against the peers. A matrix has a row for each rank and a column for each call."""

    excess_s: Floats  # over its peers, in the phase
    late_s: Floats  # behind its peers, on leaving the phase
    total_calls: int
    step_s: float  # the training time that goes with one call


def find_stragglers(record: RunRecord) -> StragglerReport:
    """Compare the ranks within each attempt, since another attempt may be on other hosts."""
    segments = segments_by_writer(record, "phases")
    keep_one_in = phase_rows(record) // _MAX_ROWS_HELD + 1
    timed: set[int] = set()

    def timelines(writers: dict[int, WriterLog]) -> Iterator[tuple[int, Timeline]]:
        for rank, writer in writers.items():
            timeline = read_timeline(record, segments.get(writer.id, []))
            if timeline is not None:
                timed.add(rank)
                yield rank, timeline

    rows, compared = [], 0
    collectives: dict[tuple[int, int], set[Label]] = {}
    stages = [(a.number, stage) for a in record.attempts for stage in stages_of(a.ranks).values()]
    for number, stage in stages:
        writers = {writer.id.rank: writer for writer in stage}
        hosts = {rank: writer.summary.host for rank, writer in writers.items()}
        phases = pair(timelines(writers), keep_one_in=keep_one_in)
        if phases:
            compared = max(compared, *(len(phase.ranks) for phase in phases))
            rows += [row | {"attempts": [number]} for row in lagging_ranks(phases, hosts)]
            holding = filter(find_sync_points(phases, hosts).holds_a_collective, phases)
            labels = {phase.label for phase in holding}
            collectives |= {(number, rank): labels for rank in writers}

    run = f"Run {record.paths.id}"
    if not timed:
        raise NotFoundError(
            f"{run} has no timed phases. On every rank, put the parts of a step inside "
            '`with run.phase("data", step=step):`, or follow each with `run.mark("data")`.'
        )
    if len(timed) == 1:
        return StragglerReport(
            [], 1, f"{run} timed phases on one rank, so there is nothing to compare."
        )
    if not compared:
        return StragglerReport(
            [],
            0,
            f"{run} has no training phase that two ranks of one stage each timed {MIN_CALLS} "
            "times, so there is nothing to compare.",
        )
    rows = sorted(_merged(rows), key=lambda row: -row["cost_s"])
    return StragglerReport(rows, compared, collectives=collectives)


def lagging_ranks(
    phases: Sequence[PairedPhase], hosts: dict[int, str | None]
) -> Iterator[dict[str, Any]]:
    """Yield a row for each rank and phase that lags in one attempt."""
    sync_points, training_s = find_sync_points(phases, hosts), _training_s(phases)
    usual_calls = max(phase.total_calls for phase in phases)
    for phase in phases:
        if may_only_wait(phase.label) or is_housekeeping(phase.label) or training_s <= 0:
            continue
        peer_s = _peer_median(phase.own_s)
        late_s = excess_s = phase.own_s - peer_s
        entered_s = None
        if phase.kind != "data" and sync_points.covers(phase):  # a loader waits for no peer
            elapsed_s, entered_s = sync_points.elapsed_s(phase), sync_points.entered_s(phase)
            late_s = elapsed_s - _peer_median(elapsed_s)
        comparison = _Comparison(
            excess_s, late_s, phase.total_calls, training_s / phase.total_calls
        )
        lags = dict(_steady_lags(comparison))
        for size in _STALL_SIZES:
            for row, lag in _intermittent_lags(comparison, size):
                # Stalls are reported only if they cost clearly more than what was found already.
                if row not in lags or lag.cost_s > 1.5 * lags[row].cost_s:
                    lags[row] = lag
        for row, lag in lags.items():
            rank, usual_s = int(phase.ranks[row]), float(np.median(peer_s[row]))
            is_rare = phase.kind is None and phase.total_calls < usual_calls / 4
            if rank == 0 and is_rare and usual_s < lag.excess_s / 20:
                continue  # It is housekeeping by another name: it is rare, and the others skip it.
            if entered_s is not None and _is_waiting(entered_s, phase.own_s, row, lag):
                continue
            yield asdict(lag) | {
                "rank": rank,
                "phase": phase.label.name,
                "host": hosts[rank],
                # Ranks that never wait for each other take as long as the slowest, not the mean.
                "share": lag.cost_s / max(training_s, _timed_s(phases, rank), lag.cost_s),
                "peer_s": usual_s,
                "calls": phase.total_calls,
                "clock": "device" if phase.on_device else "host",
            }


def _training_s(phases: Sequence[PairedPhase]) -> float:
    """Return the time in phases or, if much of a step is not timed, the usual gap between calls."""
    timed_s = sum(float(phase.own_s.mean()) * phase.total_calls for phase in phases)
    busiest = max(phases, key=lambda phase: phase.total_calls)
    gaps_s = np.diff(busiest.start_s[0])
    return max(timed_s, float(np.median(gaps_s)) * busiest.total_calls if len(gaps_s) else 0.0)


def _timed_s(phases: Sequence[PairedPhase], rank: int) -> float:
    called = [phase for phase in phases if rank in phase.ranks]
    return sum(
        float(phase.own_s[phase.ranks == rank].mean()) * phase.total_calls for phase in called
    )


def _peer_median(values: Floats) -> Floats:
    """Return the median over the other ranks, for each rank and call."""
    ordered, others = np.sort(values, axis=0), len(values) - 1
    low, high = (
        np.where(values <= ordered[middle], ordered[middle + 1], ordered[middle])
        for middle in ((others - 1) // 2, others // 2)
    )
    return np.asarray((low + high) / 2)


def _steady_lags(comparison: _Comparison) -> Iterator[tuple[int, _Lag]]:
    """Find the ranks that are slow at most calls, by a sign test and a median that matters."""
    ranks, calls = comparison.excess_s.shape
    median_s = np.median(comparison.excess_s, axis=1)
    for row in np.flatnonzero(median_s >= MIN_SHARE * comparison.step_s).tolist():
        slow, excess_s = int((comparison.excess_s[row] > 0).sum()), float(median_s[row])
        is_late = np.median(comparison.late_s[row]) >= excess_s / 2
        if is_late and _binomial_tail(slow, calls, 0.5) <= _STEADY_CHANCE / ranks:
            slow_calls = round(slow / calls * comparison.total_calls)
            yield row, _Lag("steady", excess_s * comparison.total_calls, excess_s, slow_calls)


def _intermittent_lags(comparison: _Comparison, size: float) -> Iterator[tuple[int, _Lag]]:
    """Find the ranks that stall. Any rank may, so it must have far more than its share."""
    ranks, calls = comparison.excess_s.shape
    is_long = comparison.excess_s > size * comparison.step_s
    is_stall = is_long & (comparison.late_s >= comparison.excess_s / 2)
    counts: Ints = is_stall.sum(axis=1)
    # Capped, so that one stalling rank does not excuse another.
    capped = np.minimum(counts, 2 * np.sort(counts)[(ranks - 1) // 2] + 2)
    for row in np.flatnonzero(counts >= _MIN_STALLS).tolist():
        count, others = int(counts[row]), int(capped.sum() - capped[row])
        usual = others / (ranks - 1)
        if count < 3 * usual or count < 2 / 3 * is_long[row].sum():
            continue
        excess_s = float(np.median(comparison.excess_s[row, is_stall[row]]))
        matters = (count - usual) * excess_s >= MIN_SHARE * comparison.step_s * calls
        if matters and _binomial_tail(count, count + others, 1 / ranks) <= _STALLS_CHANCE / ranks:
            scale = comparison.total_calls / calls
            cost_s = (
                float(comparison.excess_s[row, is_stall[row]].sum()) * (1 - usual / count) * scale
            )
            yield row, _Lag("intermittent", cost_s, excess_s, round(count * scale))


def _is_waiting(entered_s: Floats, own_s: Floats, row: int, lag: _Lag) -> bool:
    """Tell whether this rank's time in the phase rises and falls with another's lateness to it.

    In a broadcast, only the ranks that a late one feeds have to wait, and they leave late with it.
    """
    slow = own_s[row] - np.median(own_s, axis=0) >= lag.excess_s / 4
    latest = np.bincount(entered_s.argmax(axis=0)[slow], minlength=1).argmax()
    lead_s = entered_s[latest] - entered_s[row]
    if not slow.any() or np.median(lead_s[slow]) < lag.excess_s / 2:
        return False
    if lag.pattern == "intermittent":  # stalls at the parts calls as another's are no coincidence
        return True
    by_size = [np.argsort(np.argsort(values)) for values in (lead_s, own_s[row])]
    correlation = np.asarray(np.corrcoef(by_size))[0, 1]
    return bool(correlation > _FOLLOWING_CORRELATION)


def _binomial_tail(hits: int, trials: int, p: float) -> float:
    """Return the chance of so many hits or more."""
    first = math.lgamma(trials + 1) - math.lgamma(hits + 1) - math.lgamma(trials - hits + 1)
    first += hits * math.log(p) + (trials - hits) * math.log1p(-p)
    k = np.arange(hits, trials)
    rest = first + np.cumsum(np.log((trials - k) / (k + 1) * p / (1 - p)))
    return math.exp(first) + float(np.exp(rest).sum())


def _merged(rows: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Merge the rows of each rank, host and phase. The costliest of them describes the result."""
    parts_of: dict[object, list[dict[str, Any]]] = {}
    for row in rows:
        parts_of.setdefault((row["rank"], row["host"], row["phase"]), []).append(row)
    for parts in parts_of.values():
        sums = {key: sum(row[key] for row in parts) for key in ("cost_s", "slow_calls", "calls")}
        training_s = {row["attempts"][0]: row["cost_s"] / row["share"] for row in parts}
        merged = max(parts, key=lambda row: row["cost_s"]) | sums
        merged |= {"share": sums["cost_s"] / sum(training_s.values()), "attempts": [*training_s]}
        yield {name: merged[name] for name in SCHEMA.names}
