"""Finds a job that has stopped making progress, and the rank that the others are waiting for."""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import psutil

from provtrack._analysis.diagnosis import stalls
from provtrack._analysis.diagnosis.facts import Facts
from provtrack._analysis.diagnosis.findings import NotChecked, RunFinding, capitalised
from provtrack._format.events import Severity, Stall
from provtrack._format.quantities import duration, ranks_phrase
from provtrack._storage import liveness
from provtrack._storage.run import Attempt
from provtrack._storage.writers import WriterLog, has_lost_a_peer

_MIN_STEPS = 3  # before these, a job is starting up and has no habit
_MIN_START_UP_S = 60.0
_MAX_COMPUTING_S = 600.0
_FROZEN = timedelta(seconds=15)
# A rank is seen every 5 s, and a stall is recorded after 10 s. Other hosts' clocks may be off.
_BEHIND_ON_ONE_HOST, _BEHIND_ELSEWHERE = timedelta(seconds=8), timedelta(seconds=60)


class Hang(NamedTuple):
    at_fault: list[int]
    stalled: dict[int, Stall]
    frozen: list[WriterLog]
    severity: Severity


def detect(facts: Facts) -> Iterator[RunFinding | NotChecked]:
    for attempt in facts.record.attempts:
        hang = find_hang(facts, attempt)
        if hang is not None:
            yield _finding(facts, attempt, hang)
    for attempt in facts.record.attempts[-1:]:
        is_in_doubt = facts.is_thorough and attempt.status != "finished"
        if is_in_doubt and not any(_has_steps(facts, attempt, r.id.rank) for r in attempt.ranks):
            reason = f"The run has not recorded {_MIN_STEPS} steps, so its pace is not known."
            yield NotChecked(["hang"], reason, "Call `log` or `phase` in each step.")


def find_hang(facts: Facts, attempt: Attempt) -> Hang | None:
    if attempt.status == "finished":
        return None
    ranks = {rank.id.rank: rank for rank in attempt.ranks if rank.id.role == "r"}
    stalled = {number: s for number, rank in ranks.items() if (s := _stall(facts, attempt, rank))}
    others = [rank for number, rank in ranks.items() if number not in stalled]
    frozen = [rank for rank in others if _is_frozen(facts, rank, ranks, stalled)]
    if not (stalled or frozen) or any(map(_has_its_own_failure, ranks.values())):
        return None
    if attempt.status == "running" and any(rank.provably_dead for rank in others):
        return None  # that is a crash
    is_any_working = any(rank.is_running and rank not in frozen for rank in others)
    at_fault = [rank.id.rank for rank in frozen]
    if not frozen:
        stuck = _stuck_ranks(facts, attempt, stalled, is_any_working)
        suspects = stuck or ([] if is_any_working else list(stalled))
        if not any(stalled[number].is_overdue for number in suspects):
            return None
        at_fault = _odd_ones(attempt, stalled, suspects)

    severity = facts.severity_in(attempt)
    silent_s = max((stall.silent_s for stall in stalled.values()), default=0.0)
    has_timed_out = any(has_lost_a_peer(rank.summary) for rank in ranks.values())
    is_computing = any(stalls.is_computing(stalled[n]) for n in at_fault if n in stalled)
    has_begun = any(_has_steps(facts, attempt, number) for number in ranks)
    if not (has_begun or has_timed_out) and (len(ranks) == 1 or silent_s < _MIN_START_UP_S):
        return None
    is_in_doubt = not has_begun or (is_computing and silent_s < _MAX_COMPUTING_S)
    if is_in_doubt and not has_timed_out:
        if severity != "error":
            return None
        severity = "warning"
    return Hang(sorted(at_fault), stalled, frozen, severity)


def _stall(facts: Facts, attempt: Attempt, rank: WriterLog) -> Stall | None:
    """Return the rank's open stall. A kill may come before its end is noted, but not its steps."""
    stall = stalls.open_stall(rank)
    if stall is None:
        return None

    def count_later_steps(number: int) -> int:
        time = facts.time_of(attempt, number)
        return 0 if time is None else int((time.edges_s[1:] > stall.time.timestamp()).sum())

    if count_later_steps(rank.id.rank) > (rank.end is not None):  # an exception closes its step
        return None
    if rank.summary.status == "crashed" and stalls.is_waiting_for_peers(stall):
        peers = [peer for peer in attempt.ranks if peer.summary.host == rank.summary.host]
        if any(count_later_steps(peer.id.rank) > 1 for peer in peers):  # so the collective ended
            return None
    return stall


def _has_steps(facts: Facts, attempt: Attempt, rank: int) -> bool:
    time = facts.time_of(attempt, rank)
    return time is not None and len(time.periods_s) >= _MIN_STEPS


def _has_its_own_failure(rank: WriterLog) -> bool:
    """Tell whether the rank ended by an error that is no time limit and no peer's doing."""
    summary = rank.summary
    if summary.status != "failed" or summary.failure is None or has_lost_a_peer(summary):
        return False
    text = f"{summary.failure.type} {summary.failure.message}".lower()
    return not any(word in text for word in ("timed out", "timeout", "killed by signal"))


def _is_frozen(
    facts: Facts, rank: WriterLog, ranks: dict[int, WriterLog], stalled: dict[int, Stall]
) -> bool:
    """Tell whether even the rank's heartbeat has stopped, so that it could record no stall."""
    if rank.end is not None or rank.start is None or rank.last_seen is None:
        return False
    for number, stall in stalled.items():
        is_beside = ranks[number].summary.host == rank.start.host
        margin = _BEHIND_ON_ONE_HOST if is_beside else _BEHIND_ELSEWHERE
        seen = max(stall.time, ranks[number].last_seen or stall.time)
        if stall.is_overdue and seen - rank.last_seen > margin:
            return True
    if datetime.now(UTC) - rank.last_seen > _FROZEN and liveness.is_alive(rank.start.process):
        folder = str(facts.record.paths.events.resolve())  # in a copy, every heartbeat is old
        with contextlib.suppress(psutil.Error):
            files = psutil.Process(rank.start.process.pid).open_files()
            return any(file.path.startswith(folder) for file in files)
    return False


def _stuck_ranks(
    facts: Facts, attempt: Attempt, stalled: dict[int, Stall], is_any_working: bool
) -> list[int]:
    """List those that are not waiting for a peer, less any that never gave a sign of progress."""
    return [
        number
        for number, stall in stalled.items()
        if not stalls.is_waiting_for_peers(stall)
        and (_has_steps(facts, attempt, number) or (stall.collectives and not is_any_working))
    ]


def _odd_ones(attempt: Attempt, stalled: dict[int, Stall], suspects: list[int]) -> list[int]:
    """Choose among ranks that are all stuck, or all waiting: those behind, else the minority."""
    if all(stalls.is_waiting_for_peers(stalled[number]) for number in suspects):
        gone = [r.id.rank for r in attempt.ranks if r.summary.status == "finished"]
        world_size = (attempt.start.world_size if attempt.start else None) or 0
        absent = set(range(world_size)) - {rank.id.rank for rank in attempt.ranks}
        if gone or absent:
            return gone or sorted(absent) * (len(absent) == 1)
    begun = {n: sum(counts.enqueued for counts in stalled[n].collectives) for n in suspects}
    groups = stalls.group_stacks({number: stalled[number] for number in suspects})
    if len(groups) > 1 and len(groups[-1]["ranks"]) > len(groups[-2]["ranks"]):
        return [number for group in groups[:-1] for number in group["ranks"]]
    return [number for number in suspects if begun[number] == min(begun.values())]


def _finding(facts: Facts, attempt: Attempt, hang: Hang) -> RunFinding:
    silent_s = _silent_s(attempt, hang)
    step = facts.last_step(attempt, [*hang.at_fault, *hang.stalled])
    waiting = [n for n in hang.stalled if n not in hang.at_fault]
    who = ranks_phrase(hang.at_fault) if hang.at_fault else "a rank that is not in this run"
    when = f"for {duration(silent_s)}" + ("" if step is None else f" after step {step}")
    evidence: dict[str, Any] = {
        "attempt": attempt.number,
        "silent_s": silent_s,
        "line": None,
        "waiting": waiting,
        "stacks": stalls.group_stacks(hang.stalled),
        "collectives": [
            {"rank": number, **counts.model_dump()}
            for number, stall in sorted(hang.stalled.items())
            for counts in stall.collectives
        ],
    }
    stall = next((hang.stalled[n] for n in hang.at_fault if n in hang.stalled), None)
    if hang.frozen:
        summary = (
            f"{who} gave no sign of life {when}: native code holds the GIL, or the process was "
            "suspended or killed."
        )
        start = hang.frozen[0].summary
        remedy = f"While it lives, `py-spy dump --pid {start.pid}` on {start.host} shows its stack."
    elif stall is None:
        summary = f"{who} has not joined a collective, which has waited {when}."
        remedy = "Have every rank call `start_run`, and give all of them the same number of steps."
    else:
        where, evidence["line"], remedy = _place(stall)
        summary = f"{who} made no progress {when}, {where}."
    if waiting:
        verb = "waits" if len(waiting) == 1 else "wait"
        summary += f" {capitalised(ranks_phrase(waiting))} {verb}."
    summary = capitalised(summary)
    return RunFinding("hang", hang.severity, hang.at_fault, step, summary, evidence, remedy)


def _place(stall: Stall) -> tuple[str, str | None, str]:
    """Return where the rank is, as a phrase and as a line, and the remedy."""
    worker = stalls.stuck_worker(stall)
    line = stalls.own_line(worker.frames if worker else stalls.training_frames(stall))
    where = f"at {stalls.describe(line, in_full=False)}" if line else "outside Python"
    remedy = "Find out what that line waits for, and give it a time limit."
    if worker is not None:
        where = f"while a worker of its loader is {where}"
        remedy = "Find out what that line waits for. `DataLoader(timeout=...)` makes it an error."
    elif stalls.is_computing(stall):
        where += ", where it is still computing"
        remedy = "It may be a first long evaluation, save or compile. If it ends, it is no hang."
    elif stalls.is_waiting_for_peers(stall):
        where = f"in a collective {where}"
        remedy = "Make sure that all ranks call the same collectives in the same order."
    if stall.phase is not None:
        where = f"in the phase {stall.phase!r}, {where}"
    return where, stalls.describe(line) if line else None, remedy


def _silent_s(attempt: Attempt, hang: Hang) -> float:
    seconds = []
    for rank in attempt.ranks:
        stall = hang.stalled.get(rank.id.rank)
        if stall is not None and rank.last_seen is not None:
            seconds.append(stall.silent_s + max((rank.last_seen - stall.time).total_seconds(), 0))
        elif rank in hang.frozen and rank.is_running and rank.last_seen is not None:
            seconds.append((datetime.now(UTC) - rank.last_seen).total_seconds())
    return max(seconds, default=0.0)
