"""A run's gaps: those that its processes stored, and those that follow from its other records."""

import re
from collections.abc import Iterable, Iterator, Sequence

from provtrack._format.derived import GapSummary
from provtrack._format.events import Gap, Loss, Notice
from provtrack._storage.artifacts import ArtifactEntry, read_artifacts
from provtrack._storage.attempt_gaps import attempt_gaps
from provtrack._storage.run import Attempt, RunRecord

# In the metadata of a data set: how many files it was read from. They are inputs of their own.
SOURCE_FILES = "source_files"
_FILES = ["inputs", "outputs"]
# Release 0.1 had no gap events, and stored these warnings in their place.
_NOTICES_OF_GAPS = [
    (re.compile(r"Over [\d,]+ single files were read or written"), "limit_reached", _FILES),
    (re.compile(r".* ran untracked, "), "process_not_followed", [*_FILES, "params", "metrics"]),
    (re.compile(r"A background task failed"), "task_failed", [*_FILES, "code"]),
]


def read_gaps(
    record: RunRecord, artifacts: Sequence[ArtifactEntry] | None = None
) -> list[GapSummary]:
    """List a run's gaps by attempt. One that several processes of an attempt met is listed once.

    A caller that has read the run's `artifacts` may pass them, to save reading them again.
    """
    entries_by_attempt: dict[int, list[ArtifactEntry]] = {}
    for entry in read_artifacts(record) if artifacts is None else artifacts:
        if entry.content is None:
            entries_by_attempt.setdefault(entry.attempt, []).append(entry)

    gaps: dict[object, GapSummary] = {}
    for attempt in record.attempts:
        without_digest = entries_by_attempt.get(attempt.number, [])
        # An earlier attempt is over even if its last heartbeat is recent. So the gaps of a run
        # that has ended do not change with time, and may be cached.
        is_last = attempt is record.attempts[-1]
        # While it runs, a file with a ticket is still being hashed.
        if without_digest and is_last and attempt.status == "running":
            without_digest = [entry for entry in without_digest if entry.event.ticket is None]
        for gap in (
            *_stored(attempt),
            *_from_notices(attempt),
            *_from_artifacts(attempt, without_digest),
            *_from_processes(attempt, is_last),
            *attempt_gaps(attempt),
        ):
            key = gap.attempt, gap.kind, gap.path or gap.message
            first = gaps.setdefault(key, gap)
            if first.affects != gap.affects:
                affects = list(dict.fromkeys([*first.affects, *gap.affects]))
                gaps[key] = first.model_copy(update={"affects": affects})
    return list(gaps.values())


def fold_gaps(gaps: Iterable[GapSummary], max_of_a_kind: int) -> list[str]:
    """Word gaps for people: the first few messages of each kind, and a count of the rest."""
    by_kind: dict[str, dict[str, None]] = {}
    for gap in gaps:
        by_kind.setdefault(gap.kind, {})[gap.message] = None
    lines = []
    for kind, messages in by_kind.items():
        n_rest = len(messages) - max_of_a_kind
        if n_rest > 1:
            lines += [*list(messages)[:max_of_a_kind], f"And {n_rest:,} more of the kind {kind}."]
        else:
            lines += messages
    return lines


def _stored(attempt: Attempt) -> Iterator[GapSummary]:
    for event in attempt.of(Gap):
        yield GapSummary(
            kind=event.kind,
            affects=event.affects,
            message=event.message,
            path=event.path,
            attempt=attempt.number,
        )


def _from_notices(attempt: Attempt) -> Iterator[GapSummary]:
    for notice in attempt.of(Notice):
        for pattern, kind, affects in _NOTICES_OF_GAPS:
            if pattern.match(notice.message):
                yield _inferred(attempt, kind, affects, notice.message)


def _from_artifacts(attempt: Attempt, entries: list[ArtifactEntry]) -> Iterator[GapSummary]:
    """Name each file and data set that has no digest."""
    # A process that stores such gaps does so for each data set, and with the reason.
    has_stored_gaps = any(gap.kind == "described_only" for gap in attempt.of(Gap))
    for entry in entries:
        event = entry.event
        affects = [f"{event.role}s"]
        if entry.path is not None and "://" not in entry.path:
            message = f"{entry.path} has no digest, so its content is not known."
            yield _inferred(attempt, "no_digest", affects, message, entry.path)
        elif not has_stored_gaps and not event.metadata.get(SOURCE_FILES):
            what = "data set" if event.kind == "dataset" else event.role
            known_by = "description" if entry.path is None else f"address, {entry.path}"
            message = f"The {what} {event.name!r} is known only by its {known_by}."
            yield _inferred(attempt, "described_only", affects, message, entry.path)


def _from_processes(attempt: Attempt, is_last: bool) -> Iterator[GapSummary]:
    n_lost = sum({loss.writer: loss.values for loss in attempt.of(Loss)}.values())
    if n_lost:
        message = f"{n_lost:,} value{'s' if n_lost > 1 else ''} could not be written."
        yield _inferred(attempt, "values_lost", ["metrics"], message)

    killed = [r for r in attempt.ranks if r.end is None and not (is_last and r.is_running)]
    if killed:
        # A call records its file before it returns. A captured file is recorded a moment later.
        is_captured = any(rank.start and rank.start.started_by for rank in killed)
        affects = [*_FILES, "metrics", "console"] if is_captured else ["outputs", "metrics"]
        numbers = sorted({rank.id.rank for rank in killed})
        who = f"Rank {numbers[0]}" if len(numbers) == 1 else f"{len(numbers):,} ranks"
        who += "" if is_last else f" of attempt {attempt.number}"
        message = (
            f"{who} stopped without an end record, so the last files and values may be missing."
        )
        yield _inferred(attempt, "killed", affects, message)


def _inferred(
    attempt: Attempt, kind: str, affects: list[str], message: str, path: str | None = None
) -> GapSummary:
    return GapSummary(
        kind=kind,
        affects=affects,
        message=message,
        path=path,
        attempt=attempt.number,
        inferred=True,
    )
