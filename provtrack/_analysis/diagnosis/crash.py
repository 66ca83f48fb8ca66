"""Finds the rank that failed first, and tells a want of memory from other causes."""

import re
from collections.abc import Iterator
from typing import Any

from provtrack._analysis.diagnosis.facts import HOST_MEMORY_STATS, Facts
from provtrack._analysis.diagnosis.findings import RunFinding, capitalised
from provtrack._analysis.diagnosis.hang import find_hang
from provtrack._format.derived import RankSummary
from provtrack._format.quantities import ranks_phrase, size
from provtrack._storage.ordering import NEVER
from provtrack._storage.run import Attempt
from provtrack._storage.writers import has_lost_a_peer

_NO_MEMORY = re.compile(r"MemoryError|out of memory|(can't|cannot) allocate memory|bad_alloc", re.I)
_KILLED_CHILD = re.compile(r"killed by signal|SIGKILL|exited unexpectedly")
_NEARLY_FULL = 0.9
_DEVICE_MEMORY = ("torch_memory_peak_allocated_bytes", "torch_memory_reserved_bytes")
_LESS_MEMORY = "Use a smaller batch, or fewer loader workers, or ask for more memory."


def detect(facts: Facts) -> Iterator[RunFinding]:
    for attempt in facts.record.attempts:
        if attempt.status not in ("finished", "interrupted"):
            finding = _first_failure(facts, attempt)
            if finding is not None:
                yield finding


def _first_failure(facts: Facts, attempt: Attempt) -> RunFinding | None:
    ranks = sorted((rank.summary for rank in attempt.ranks), key=lambda r: r.last_seen or NEVER)
    effects = list(filter(has_lost_a_peer, ranks))
    causes = [rank for rank in ranks if rank.failure and rank.status in ("failed", "crashed")]
    causes = [rank for rank in causes if rank not in effects]
    silent = [r for r in ranks if r.status in ("failed", "crashed") and r.failure is None]
    commands = [w.summary for w in attempt.supervisors if w.summary.status in ("failed", "crashed")]
    if not (causes or silent or effects or commands):
        return None
    hang = find_hang(facts, attempt)
    if hang is not None and hang.severity != "warning":
        return None  # the hang is the cause of this end

    if causes or silent:
        first = (causes or silent)[0]
        alike = [r for r in causes or silent if _cause(r) == _cause(first)]
        at_fault = sorted({rank.rank for rank in alike})
        summary = f"{ranks_phrase(at_fault)} {_verb(first, has_others=len(ranks) > len(at_fault))}"
    elif effects:
        first, at_fault = effects[0], sorted({r.rank for r in ranks if r not in effects})
        who = ranks_phrase(at_fault) if at_fault else "a peer"
        summary = f"{who} left or was late to a collective, so {ranks_phrase([first.rank])} failed"
    else:
        first, at_fault, summary = commands[0], [], "the command failed"
    step = facts.last_step(attempt, at_fault[:1])
    summary += "" if step is None else f" after step {step}"
    evidence: dict[str, Any] = {
        "attempt": attempt.number,
        "host": first.host,
        "exit_code": first.exit_code or attempt.exit_code,
        "failure": first.failure.model_dump() if first.failure else None,
        "brought_down": sorted({r.rank for r in ranks if r.status != "finished"} - set(at_fault)),
    }
    kind, cause, remedy = _explain(facts, attempt, first, evidence)
    summary = capitalised(f"{summary}: {cause}")
    return RunFinding(kind, facts.severity_in(attempt), at_fault, step, summary, evidence, remedy)


def _verb(rank: RankSummary, *, has_others: bool) -> str:
    if rank.status == "crashed" and rank.failure is None:
        return "left no end record"
    return "failed first" if has_others else "failed"


def _cause(rank: RankSummary) -> str:
    if rank.failure is not None:
        message = rank.failure.message.strip().partition("\n")[0]
        return f"{rank.failure.type}: {message}" if message else rank.failure.type
    return f"it exited with status {rank.exit_code}." if rank.exit_code else "it gave no reason."


def _explain(
    facts: Facts, attempt: Attempt, first: RankSummary, evidence: dict[str, Any]
) -> tuple[str, str, str]:
    """Return the kind, the cause and the remedy, and add what they rest on to the evidence."""
    cause, failure = _cause(first), first.failure
    if failure is not None and _NO_MEMORY.search(f"{failure.type} {failure.message}"):
        for name in _DEVICE_MEMORY:
            evidence[name] = _last_reading(facts, attempt, name, rank=first.rank)
        return "out_of_memory", cause, _LESS_MEMORY
    was_killed = first.status == "crashed" and failure is None
    if not was_killed and not (failure and _KILLED_CHILD.search(failure.message)):
        return "crash", cause, "`provtrack show` has its traceback and its last output."

    beside = [w.end for w in attempt.processes if w.end and w.summary.host == first.host]
    counts = [end.oom_kills for end in beside if end.oom_kills is not None]
    evidence["oom_kills"] = max(counts, default=None)
    if any(counts):
        cause = "the kernel killed a process of its cgroup for want of memory."
        return "out_of_memory", cause, _LESS_MEMORY
    for names in () if counts else HOST_MEMORY_STATS:
        used, limit = (_last_reading(facts, attempt, name, host=first.host) for name in names)
        if used and limit and used >= _NEARLY_FULL * limit:
            evidence |= {"used_bytes": used, "limit_bytes": limit, "inferred": True}
            cause = f"it was probably out of memory, with {size(used)} of {size(limit)} in use."
            return "out_of_memory", cause, _LESS_MEMORY
    if was_killed:
        cause = "it was killed or lost its machine. Whether memory ran out is not on record."
        if counts:
            cause = "it was killed, and not by the kernel for want of memory in its cgroup."
    return "crash", cause, "Look for a time limit or a preemption in the scheduler's log."


def _last_reading(
    facts: Facts, attempt: Attempt, name: str, *, rank: int | None = None, host: str | None = None
) -> float | None:
    matching = [
        readings
        for readings in facts.readings(name)
        if readings.attempt == attempt.number and (readings.rank == rank or readings.host == host)
    ]
    return max((float(readings.value[-1]) for readings in matching), default=None)
