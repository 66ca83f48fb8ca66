"""The gaps in what is known of an attempt itself: its place in the run, and its ranks."""

from collections.abc import Iterator

from provtrack._format.derived import GapSummary
from provtrack._storage.run import Attempt

_ALL_OF_A_RANK = ["inputs", "outputs", "params", "metrics"]


def attempt_gaps(attempt: Attempt) -> Iterator[GapSummary]:
    number = attempt.number
    messages = {
        "unknown_order": not attempt.is_order_known
        and (
            f"The records do not prove that attempt {number} came after attempt {number - 1}: they "
            "were written to separate stores, by machines whose clocks may differ."
        ),
        "unknown_attempt": not attempt.is_grouping_known
        and (
            f"The records do not prove that the ranks of attempt {number} were launched together: "
            "no launcher named their launch, and they did not run at one time by their clocks."
        ),
        "ranks_apart": attempt.status != "running" and describe_absent_ranks(attempt),
    }
    for kind, message in messages.items():
        if message:
            yield GapSummary(
                kind=kind, affects=_ALL_OF_A_RANK, message=message, attempt=number, inferred=True
            )


def describe_absent_ranks(attempt: Attempt) -> str | None:
    """Say how many ranks are on record, if others may be in other runs or were not followed.

    Ranks that are sure to find one another are never missed, since only some may call `start_run`.
    """
    start = attempt.start
    joinings = [writer.start.joining for writer in attempt.processes if writer.start]
    may_be_apart = any(joining and joining.may_be_apart for joining in joinings)
    if start is None or not (may_be_apart or attempt.supervisors):
        return None
    ranks = {writer.id.rank for writer in attempt.ranks}
    if len(ranks) >= (start.world_size or max(ranks) + 1):
        return None
    present = f"rank {min(ranks)}" if len(ranks) == 1 else f"{len(ranks):,} ranks"
    job = f"a job of {start.world_size:,}" if start.world_size else "its job"
    return f"The run has only {present} of {job}. The others may be in other runs or stores."
