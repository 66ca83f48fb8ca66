"""Finds data-parallel replicas whose weights are no longer equal."""

from collections.abc import Iterator

from provtrack._analysis.diagnosis.facts import Facts
from provtrack._analysis.diagnosis.findings import NotChecked, RunFinding, capitalised
from provtrack._format.events import Fingerprint
from provtrack._format.quantities import ranks_phrase
from provtrack._storage.replicas import Replicas, find_replicas
from provtrack._storage.run import Attempt

_ROUNDING = 1e-7  # of the norm: unlike machines may round in different ways


def detect(facts: Facts) -> Iterator[RunFinding | NotChecked]:
    attempt = facts.record.attempts[-1]
    all_replicas = list(find_replicas(attempt.ranks))
    parted = [(each, index) for each in all_replicas if (index := each.first_parted) is not None]
    reported: list[list[int]] = []
    for replicas, index in parted:
        if replicas.ranks not in reported:  # another optimiser of the same ranks adds nothing
            reported.append(replicas.ranks)
            yield _finding(attempt, replicas, index)
    if all_replicas or len(attempt.ranks) < 2:
        return
    if attempt.of(Fingerprint):
        reason = "No two ranks began with equal weights, as with shards or pipeline stages."
        yield NotChecked(["replica_drift"], reason, "If they are replicas, wrap the model in DDP.")
    else:
        reason = "No optimiser was seen to step on weights that another rank has too."
        remedy = "Import torch before `start_run`, leave its hooks on, and do not compile the step."
        yield NotChecked(["replica_drift"], reason, remedy)


def _finding(attempt: Attempt, replicas: Replicas, index: int) -> RunFinding:
    equal, parted, last = (replicas.fingerprints[at] for at in (index - 1, index, -1))
    by_checksum: dict[str, list[int]] = {}
    for rank in replicas.ranks:
        by_checksum.setdefault(parted[rank].checksum, []).append(rank)
    groups = sorted(by_checksum.values(), key=len)
    has_majority = len(groups[-1]) > len(groups[-2])
    ranks = sorted(rank for group in groups[: -1 if has_majority else None] for rank in group)
    step, equal_step = parted[ranks[0]].step, equal[ranks[0]].step
    norms = [each.norm for each in last.values() if each.norm is not None]
    difference = (max(norms) - min(norms)) / max(norms) if any(norms) else 0.0
    # Stages of one shape and seed part at their first update, and so do trials that share a seed.
    is_wrapped = any(each.in_ddp for each in replicas.fingerprints[0].values())
    has_changed = equal[ranks[0]].checksum != replicas.fingerprints[0][ranks[0]].checksum
    are_replicas = has_changed or is_wrapped
    is_large = difference > _ROUNDING or 0 < len(norms) < len(last)

    summary = f"the weights of {ranks_phrase(ranks)} parted from "
    summary += "the other replicas'" if has_majority else "each other"
    summary += f" between steps {equal_step} and {step}."
    if not has_majority:
        summary += " No majority shows which is right."
    evidence = {
        "attempt": attempt.number,
        "last_equal_step": equal_step,
        "groups": groups,
        "relative_difference_of_norms": difference,
    }
    remedy = (
        "Look for a change to the weights or the learning rate on one rank, a step under "
        "`no_sync`, or a call that bypasses DDP. Ranks that are no replicas need `mesh=`."
    )
    return RunFinding(
        "replica_drift",
        "error" if are_replicas and is_large else "warning",
        *(ranks, step, capitalised(summary), evidence, remedy),
    )
