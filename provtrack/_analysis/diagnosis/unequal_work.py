"""Finds why some ranks wait for others: a slow rank, a heavy stage, or batches of unequal size."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from provtrack._analysis.diagnosis.facts import Facts
from provtrack._analysis.diagnosis.findings import MIN_SAVED_S, NotChecked, RunFinding, slowness
from provtrack._analysis.diagnosis.garbage_collection import Collections, find_collections
from provtrack._analysis.phases.imbalance import MIN_STEPS, Workload
from provtrack._analysis.phases.stragglers import MIN_SHARE
from provtrack._format.quantities import interval, ranks_phrase

_MIN_UNTIMED_SHARE = 0.1
_MIN_UNEVEN_SHARE = 0.08
_KINDS = ["slow_rank", "stage_imbalance", "uneven_batches"]


def detect(facts: Facts) -> Iterator[RunFinding | NotChecked]:
    if not facts.workloads and not facts.stragglers.ranks:
        if len(facts.record.attempts[-1].ranks) > 1:
            reason = f"No two ranks have timed the phases of {MIN_STEPS} steps."
            remedy = (
                "On every rank, put the parts of a step inside `phase`, or use `provtrack run`."
            )
            yield NotChecked(_KINDS, reason, remedy)
        return
    collections = find_collections(facts)
    findings = list(_slow_ranks(facts, collections))
    if facts.workloads:
        # Attempts may be laid out differently, so the longest speaks for the run.
        workload = max(facts.workloads, key=lambda each: each.training_s)
        findings += [*_heavy_stage(facts, workload), *_uneven_batches(facts, workload, collections)]
    yield from (finding for finding in findings if finding.evidence["saved_s"] >= MIN_SAVED_S)
    # Only the finding of a straggler has phases.
    slight = [
        f for f in findings if f.evidence.get("phases") and f.evidence["saved_s"] < MIN_SAVED_S
    ]
    if slight:
        ranks = [rank for finding in slight for rank in finding.ranks]
        reason = (
            f"`provtrack stragglers` names {ranks_phrase(ranks)}, but a fix would have saved under "
            f"{interval(MIN_SAVED_S)}, which is too little to judge by."
        )
        yield NotChecked(["slow_rank"], reason, "Train for longer.")


def _slow_ranks(facts: Facts, collections: Collections) -> Iterator[RunFinding]:
    rows_of: dict[int, list[dict[str, Any]]] = {}
    for row in facts.stragglers.rows:
        rows_of.setdefault(row["rank"], []).append(row)
    for rank, rows in rows_of.items():
        saved_s, first = sum(row["cost_s"] for row in rows), rows[0]
        if collections.by_rank_s.get(rank, 0.0) >= saved_s / 2:
            continue
        phases = " and ".join(repr(row["phase"]) for row in rows)
        often = "a call"
        if first["pattern"] != "steady":
            often = f"in {first['slow_calls']:,} of {first['calls']:,} calls"
        yield slowness(
            "slow_rank",
            [rank],
            f"rank {rank} on {first['host']} holds up its peers in {phases}, where it adds "
            f"{interval(first['excess_s'])} {often} to their {interval(first['peer_s'])}.",
            "See what that rank does that the others do not. If it is the host, leave that out.",
            saved_s=saved_s,
            training_s=facts.training_s or saved_s / first["share"],
            phases=rows,
        )
    for workload in facts.workloads:
        for rank, lag_s in workload.untimed_lags():
            is_large = np.median(lag_s) >= _MIN_UNTIMED_SHARE * np.median(workload.period_s)
            saved_s = workload.total_s(lag_s)
            is_explained = rank in rows_of or collections.by_rank_s.get(rank, 0.0) >= saved_s / 2
            if is_large and not is_explained:
                rows_of[rank] = []
                yield slowness(
                    "slow_rank",
                    [rank],
                    f"the peers of rank {rank} wait {interval(float(np.median(lag_s)))} a step "
                    "for it, while it runs code that is in no phase of training.",
                    "Put what only that rank does inside `phase`, to see which part it is.",
                    saved_s=saved_s,
                    training_s=facts.training_s,
                    phases=[],
                )


def _heavy_stage(facts: Facts, workload: Workload) -> Iterator[RunFinding]:
    # The lower median, so that one slow rank does not make its stage a heavy one.
    means_s = workload.work_s.mean(axis=1)
    levels_s = {
        stage: float(np.sort(means_s[rows])[(len(rows) - 1) // 2])
        for stage, rows in workload.stages.items()
    }
    heaviest = max(levels_s, key=levels_s.__getitem__)
    mean_s = float(np.mean(list(levels_s.values())))
    saved_s = (levels_s[heaviest] - mean_s) * workload.n_steps
    if saved_s >= MIN_SHARE * workload.training_s > 0:
        ranks = workload.ranks[workload.stages[heaviest]].tolist()
        name = ", ".join(f"{dimension}={at}" for dimension, at in heaviest)
        yield slowness(
            "stage_imbalance",
            ranks,
            f"the stage {name} ({ranks_phrase(ranks)}) works for {interval(levels_s[heaviest])} a "
            f"step, and the mean stage for {interval(mean_s)}.",
            "Move layers from that stage to the others. The last one also computes the loss.",
            saved_s=saved_s,
            training_s=facts.training_s,
            stages=[{"stage": dict(stage), "work_s": level} for stage, level in levels_s.items()],
        )


def _uneven_batches(
    facts: Facts, workload: Workload, collections: Collections
) -> Iterator[RunFinding]:
    """Measure each step's busiest rank against what a slow rank or a heavy stage explains."""
    compute_s = workload.compute_s
    # What slows all the ranks of a step alike holds none of them up.
    above_mean_s = compute_s - compute_s.mean(axis=0)
    is_slow = np.isin(workload.ranks, [row["rank"] for row in facts.stragglers.rows])
    alike = [rows[~is_slow[rows]] for rows in workload.stages.values()]
    alike += list(np.flatnonzero(is_slow)[:, None])
    steady_s = max(above_mean_s[rows].mean() for rows in alike if len(rows))
    excess_s = above_mean_s.max(axis=0) - steady_s
    n_busiest = len(np.unique(compute_s.argmax(axis=0)))
    saved_s = workload.total_s(np.minimum(excess_s, np.quantile(excess_s, 0.9)))
    is_large = saved_s >= _MIN_UNEVEN_SHARE * workload.training_s > 0
    if is_large and n_busiest > 1 and collections.lost_s < saved_s / 2:
        yield slowness(
            "uneven_batches",
            [],
            "the busiest rank changes from step to step, as it does with sequences of unequal "
            f"length. The others wait {interval(saved_s / workload.n_steps)} a step for it.",
            "Pack the sequences, or group them by length, so that each rank gets equal work.",
            saved_s=saved_s,
            training_s=facts.training_s,
            ranks_that_were_busiest=n_busiest,
        )
