"""A run as its events tell it: attempts, status, params and tags."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from provtrack._format.derived import AttemptSummary, RunSummary
from provtrack._format.events import (
    Code,
    Compacted,
    Labels,
    Loss,
    Model,
    Notice,
    Params,
    Rewind,
    Start,
    Status,
    Tags,
)
from provtrack._format.paths import RunPaths, SegmentId, WriterId, names_in, stable_hex
from provtrack._format.tables import TABLES
from provtrack._storage.writers import E, WriterLog, by_first_failure, seconds_in_run

_NEVER = datetime.max.replace(tzinfo=UTC)
_SOURCES = frozenset({"events", "journal", *TABLES})


@dataclass(frozen=True)
class Attempt:
    number: int
    writers: list[WriterLog]  # by rank; a rank before its workers

    @cached_property
    def ranks(self) -> list[WriterLog]:
        """A command that has no rank of its own is stood in for by its supervisor."""
        ranks = [writer for writer in self.writers if writer.id.role == "r"]
        # A script that starts its ranks, as with mp.spawn, gives up its seat to one of them; and
        # so does a process that turns out to have another rank.
        by_id, replaced = {str(rank.id): rank for rank in ranks}, set()
        for rank in ranks:
            parent = by_id.get(rank.start.started_by or "") if rank.start else None
            if not (rank.start and parent and parent.start):
                continue
            if parent.id.rank == rank.id.rank or parent.start.process == rank.start.process:
                replaced.add(parent.id)
        return [rank for rank in ranks if rank.id not in replaced] or self.supervisors

    @property
    def supervisors(self) -> list[WriterLog]:
        """`provtrack run`, once for each node that it was started on."""
        return [writer for writer in self.writers if writer.id.role == "s"]

    @property
    def processes(self) -> list[WriterLog]:
        """The ranks, and whatever launched them."""
        return [writer for writer in self.writers if writer.id.role != "w"]

    @cached_property
    def start(self) -> Start | None:
        """The lowest rank's, with the command and directory that the whole was started by."""
        if not (starts := [rank.start for rank in self.ranks if rank.start]):
            return None
        if starts[0].started_by is None:
            return starts[0]
        outer = next((each.start for each in self.supervisors if each.start), starts[0])
        size = max(start.world_size or 0 for start in starts) or None
        return starts[0].model_copy(
            update={"command": outer.command, "cwd": outer.cwd, "world_size": size}
        )

    @property
    def exit_code(self) -> int | None:
        codes = [each.end.exit_code for each in self.supervisors if each.end]
        return next(filter(None, codes), codes[0] if codes else None)

    @property
    def status(self) -> Status:
        """The ranks know best how they ended. What launched them can only add that it did not."""
        if not self.ranks:
            return "crashed"
        # A shell script that succeeds has dealt with the failures of its earlier programs.
        is_success = bool(self.supervisors) and self.exit_code == 0
        last = {(w.id.role, w.id.rank): w for w in self.processes}.values()
        own, whole = (
            by_first_failure(each.summary for each in writers)[0].status
            for writers in ((last, last) if is_success else (self.ranks, self.processes))
        )
        return whole if whole == "running" or own == "finished" else own

    @property
    def params(self) -> dict[str, Any]:
        """Where ranks disagree the lowest wins; within a rank, the last value."""
        merged: dict[str, Any] = {}
        for writer in self.writers:
            own = {key: value for event in writer.of(Params) for key, value in event.values.items()}
            merged |= {key: value for key, value in own.items() if key not in merged}
        return merged

    @property
    def rewind(self) -> int | None:
        return min((event.step for event in self.of(Rewind)), default=None)

    @property
    def duration_s(self) -> float:
        return max((seconds_in_run(each.summary) for each in self.processes), default=0.0)

    def of(self, kind: type[E]) -> list[E]:
        return [event for writer in self.writers for event in writer.of(kind)]


class RunRecord:
    """A snapshot of a run.

    Events are read before points are listed, so a run that shows as ended shows all its points.
    """

    def __init__(self, paths: RunPaths) -> None:
        paths.refresh()
        self.paths = paths
        self.found_damage: dict[str, None] = {}  # an ordered set, added to as points are read
        names: dict[WriterId, list[str]] = {}
        for name in sorted(names_in(paths.events)):
            if writer := WriterId.of(name):
                names.setdefault(writer, []).append(name)
        self.writers = {writer: WriterLog(paths, writer, files) for writer, files in names.items()}
        # Journals first: a segment that is compacted in between is then in at least one listing.
        self.journals = _segments_in(paths, "journal")
        folders = names_in(paths.root)
        self.tables = {t: _segments_in(paths, t) if t in folders else set() for t in TABLES}
        for segment in self.journals.union(*self.tables.values()):
            if segment.writer not in self.writers:
                self.writers[segment.writer] = WriterLog(paths, segment.writer, [])
        for segment in sorted(self.journals):
            self.writers[segment.writer].last_segment = segment

    @cached_property
    def attempts(self) -> list[Attempt]:
        def started(writer: WriterLog) -> datetime:
            return writer.start.time if writer.start else _NEVER

        launches: dict[str, list[WriterLog]] = {}
        for writer in sorted(
            self.writers.values(), key=lambda w: (w.id.rank, w.id.role, started(w), w.id)
        ):
            if writer.id.role != "e":
                launches.setdefault(writer.id.launch, []).append(writer)
        # The highest generation, since a node with a store of its own may not have seen the last.
        ordered = sorted(
            launches.values(),
            key=lambda ws: (max(w.id.generation for w in ws), min(map(started, ws))),
        )
        ordered = _with_supervisors_last(ordered)
        return [Attempt(number, writers) for number, writers in enumerate(ordered, 1)]

    @property
    def status(self) -> Status:
        return self.attempts[-1].status if self.attempts else "crashed"

    @cached_property
    def compacted(self) -> dict[SegmentId, Compacted]:
        """What each compacted segment became, by the fullest copy that was compacted."""
        events = sorted(self.of(Compacted), key=lambda event: (event.size_bytes, event.time))
        return {segment: event for event in events if (segment := SegmentId.of(event.segment))}

    @property
    def tags(self) -> list[str]:
        tags = dict.fromkeys(tag for start in self.of(Start) for tag in start.tags)
        for change in sorted(self.of(Tags), key=lambda event: (event.revision, event.time)):
            tags = {tag: None for tag in [*tags, *change.add] if tag not in change.remove}
        return list(tags)

    @property
    def params(self) -> dict[str, Any]:
        return {key: value for attempt in self.attempts for key, value in attempt.params.items()}

    @property
    def damage(self) -> list[str]:
        in_events = [line for writer in self.writers.values() for line in writer.damage]
        return [*in_events, *self.found_damage]

    def of(self, kind: type[E]) -> list[E]:
        """Events of one kind by attempt and rank, then those of editors."""
        editors = [writer for writer in self.writers.values() if writer.id.role == "e"]
        writers = [writer for attempt in self.attempts for writer in attempt.writers] + editors
        return [event for writer in writers for event in writer.of(kind)]

    def cutoff(self, attempt: int) -> int | None:
        """The step from which later attempts have rewound this one."""
        rewinds = (later.rewind for later in self.attempts[attempt:])
        return min((step for step in rewinds if step is not None), default=None)

    def first(self, field: str) -> Any:
        """The first value that any launch gave for an argument of `start_run`."""
        values = (getattr(event, field, None) for event in (*self.of(Labels), *self.of(Start)))
        return next((value for value in values if value is not None), None)

    def summary(self) -> RunSummary:
        """Everything in run.json that needs no points."""
        experiment = self.first("experiment") or "unknown"
        models = {
            model.name: model for attempt in self.attempts for model in attempt.of(Model)[::-1]
        }
        return RunSummary(
            id=self.paths.id,
            name=self.first("name") or experiment,
            experiment=experiment,
            group=self.first("group"),
            parent=self.first("parent"),
            status=self.status,
            tags=self.tags,
            params=self.params,
            started=min((start.time for start in self.of(Start)), default=None),
            duration_s=sum(attempt.duration_s for attempt in self.attempts),
            attempts=[_summarise(attempt) for attempt in self.attempts],
            models=list(models.values()),
            lost_values=sum({loss.writer: loss.values for loss in self.of(Loss)}.values()),
            notices=list(dict.fromkeys(notice.message for notice in self.of(Notice))),
            damage=self.damage,
        )


def fingerprint(paths: RunPaths) -> str:
    """Changes whenever a record is added to the run, since files only grow or are replaced."""
    paths.refresh()
    sources, root = [], paths.root
    for folder in _SOURCES.intersection(names_in(root)):
        for name in names_in(root / folder):
            path = f"{root}/{folder}/{name}"
            try:
                # An exit code arrives after the derived files, and is news only if it is not 0.
                if not name.endswith(".exit") or any(Path(path).read_bytes()):
                    sources.append((folder, name, os.stat(path).st_size))
            except FileNotFoundError:
                sources.append((folder, name, -1))
    return stable_hex(32, sorted(sources))


def _with_supervisors_last(attempts: list[list[WriterLog]]) -> list[list[WriterLog]]:
    """A supervisor outlasts the restarts of its command, and belongs to the last of them."""
    last = {w.start.started_by: writers for writers in attempts for w in writers if w.start}
    for writers in attempts:
        for supervisor in [writer for writer in writers if writer.id.role == "s"]:
            if (home := last.get(str(supervisor.id), writers)) is not writers:
                writers.remove(supervisor)
                home.append(supervisor)
    return [writers for writers in attempts if writers]


def _segments_in(paths: RunPaths, folder: str) -> set[SegmentId]:
    return {segment for name in names_in(paths.root / folder) if (segment := SegmentId.of(name))}


def _summarise(attempt: Attempt) -> AttemptSummary:
    start = attempt.start
    return AttemptSummary(
        number=attempt.number,
        status=attempt.status,
        world_size=start.world_size if start else None,
        launcher=start.launcher if start else None,
        command=start.command if start else [],
        git=next((code.git for code in attempt.of(Code) if code.git), None),
        params=attempt.params,
        rewind=attempt.rewind,
        exit_code=attempt.exit_code,
        ranks=[rank.summary for rank in attempt.ranks],
    )
