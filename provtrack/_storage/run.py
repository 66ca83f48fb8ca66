"""What a run's events say of it: attempts, status, params and tags."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from provtrack._format import packs
from provtrack._format.derived import AttemptSummary, Note, RunSummary
from provtrack._format.events import (
    Code,
    Compacted,
    Labels,
    Loss,
    Model,
    Noted,
    Notice,
    Params,
    Renamed,
    Rewind,
    Start,
    Status,
    Tags,
)
from provtrack._format.pack_list import lost_packs, read_pack_list
from provtrack._format.paths import (
    RECORD_FOLDERS,
    RunPaths,
    SegmentId,
    WriterId,
    names_in,
    stable_hex,
)
from provtrack._format.tables import TABLES
from provtrack._storage.editor import LATER_LAUNCH
from provtrack._storage.gc_pause import gc_paused
from provtrack._storage.launches import find_launches
from provtrack._storage.ordering import NEVER
from provtrack._storage.replicas import find_replicas
from provtrack._storage.writers import E, WriterLog, by_first_failure, by_writer, seconds_in_run


@dataclass(frozen=True)
class Attempt:
    """One launch, restart or resume of a run."""

    number: int
    writers: list[WriterLog]  # by rank; a rank before its workers
    is_order_known: bool = True  # whether it is known to follow the attempt before it
    is_grouping_known: bool = True  # whether its ranks are known to be of one launch

    @cached_property
    def ranks(self) -> list[WriterLog]:
        """The writers that count as ranks. If the command has none, they are its supervisors."""
        ranks = [writer for writer in self.writers if writer.id.role == "r"]
        # A script that starts its ranks, as with mp.spawn, is replaced by one of them; and
        # so is a process that turns out to have another rank.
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
        """The writers of `provtrack run`, one for each node that it was started on."""
        return [writer for writer in self.writers if writer.id.role == "s"]

    @property
    def processes(self) -> list[WriterLog]:
        """The ranks, and whatever launched them."""
        return [writer for writer in self.writers if writer.id.role != "w"]

    @cached_property
    def start(self) -> Start | None:
        """The lowest rank's start event, with the command and directory of its launcher."""
        starts = [rank.start for rank in self.ranks if rank.start]
        if not starts:
            return None
        if starts[0].started_by is None:
            return starts[0]
        outer = next((writer.start for writer in self.supervisors if writer.start), starts[0])
        size = max(start.world_size or 0 for start in starts) or None
        return starts[0].model_copy(
            update={"command": outer.command, "cwd": outer.cwd, "world_size": size}
        )

    @property
    def exit_code(self) -> int | None:
        """The first failing exit code among the supervisors, or else the first of any."""
        codes = [writer.end.exit_code for writer in self.supervisors if writer.end]
        failures = [code for code in codes if code]
        return next(iter(failures or codes), None)

    @cached_property
    def status(self) -> Status:
        """The ranks' status, unless a launcher still runs, or failed after they had finished."""
        if not self.ranks:
            return "crashed"
        if self.exit_code == 0:
            # A shell script that succeeds has dealt with the failures of its earlier programs.
            return _status_of({(w.id.role, w.id.rank): w for w in self.processes}.values())
        of_ranks, of_all = _status_of(self.ranks), _status_of(self.processes)
        return of_all if of_all == "running" or of_ranks == "finished" else of_ranks

    @property
    def params(self) -> dict[str, Any]:
        """The attempt's params. Among ranks the lowest wins, and within a rank the last value."""
        merged: dict[str, Any] = {}
        for writer in self.writers:
            logged: dict[str, Any] = {}
            for event in writer.of(Params):
                logged |= event.values
            merged |= {key: value for key, value in logged.items() if key not in merged}
        return merged

    @cached_property
    def rewind(self) -> int | None:
        return min((event.step for event in self.of(Rewind)), default=None)

    @property
    def duration_s(self) -> float:
        return max((seconds_in_run(writer.summary) for writer in self.processes), default=0.0)

    def of(self, kind: type[E]) -> list[E]:
        return list(self._events_by_kind.get(kind, ()))

    @cached_property
    def _events_by_kind(self) -> dict[type, list[Any]]:
        return _by_kind(self.writers)


class RunRecord:
    """A snapshot of a run.

    Events are read before points are listed, so a run that shows as ended shows all its points.
    """

    n_damage_reports = 0  # Repeats count too, so that a read can tell whether it met any damage.

    @gc_paused()
    def __init__(self, paths: RunPaths) -> None:
        paths.refresh()
        self.paths = paths
        self._point_damage: dict[str, None] = {}  # an ordered set
        packed, event_files = read_pack_list(paths.root), names_in(paths.events)
        self.lost_packs = lost_packs(packed, event_files)
        names = by_writer(event_files)
        self.writers = {writer: WriterLog(paths, writer, files) for writer, files in names.items()}
        # Journals first: a segment that is compacted in between is then in at least one listing.
        self.journals = _segments_in(paths, "journal")
        folders = _record_folders(paths)
        self.tables = {t: _segments_in(paths, t) if t in folders else set() for t in TABLES}
        for segment in self.journals.union(*self.tables.values()):
            if segment.writer not in self.writers:
                self.writers[segment.writer] = WriterLog(paths, segment.writer, [])
        for segment in sorted(self.journals):
            self.writers[segment.writer].last_segment = segment

    @cached_property
    def memo(self) -> dict[object, Any]:
        """What `tables/segments.py` has worked out from this snapshot, and will be asked again."""
        return {}

    @cached_property
    @gc_paused()
    def attempts(self) -> list[Attempt]:
        """The run's attempts, oldest first."""
        attempts = self._find_attempts()
        if all(attempt.is_order_known and attempt.is_grouping_known for attempt in attempts):
            return attempts
        from provtrack._storage.tables.step_ranges import step_ranges  # it imports pyarrow

        for writer, steps in step_ranges(self).items():
            self.writers[writer].step_range = steps
        return self._find_attempts()

    def _find_attempts(self) -> list[Attempt]:
        writers = [writer for writer in self.writers.values() if writer.id.role != "e"]
        launches = find_launches(sorted(writers, key=_writer_order))
        for launch in launches:
            launch.writers.sort(key=_writer_order)
        _move_supervisors_last([launch.writers for launch in launches])
        attempts: list[Attempt] = []
        is_order_known = True
        for launch in launches:
            is_order_known = is_order_known and launch.is_order_known
            if launch.writers:
                number, is_grouping_known = len(attempts) + 1, launch.is_grouping_known
                attempts.append(Attempt(number, launch.writers, is_order_known, is_grouping_known))
                is_order_known = True
        return attempts

    @property
    def status(self) -> Status:
        return self.attempts[-1].status if self.attempts else "crashed"

    @cached_property
    def compacted(self) -> dict[SegmentId, Compacted]:
        """What each compacted segment became, by the fullest copy that was compacted."""
        events = [event for writer in self.writers.values() for event in writer.of(Compacted)]
        events.sort(key=lambda event: (event.size_bytes, event.time))
        by_segment = {SegmentId.of(event.segment): event for event in events}
        return {segment: event for segment, event in by_segment.items() if segment is not None}

    @property
    def names(self) -> list[str]:
        """The names that the run has had. The last is its name now."""
        first = self.first("name") or self.first("experiment") or "unknown"
        changes = sorted(self.of(Renamed), key=lambda e: (e.revision, e.time, e.writer))
        return [first, *(change.name for change in changes)]

    @property
    def notes(self) -> list[Noted]:
        """The notes that have not been removed, oldest first."""
        events = sorted(self.of(Noted), key=lambda e: (e.revision, e.time, e.writer))
        removed = {event.removes for event in events}
        return [event for event in events if event.text and event.writer not in removed]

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
        return [*self.lost_packs, *in_events, *self._point_damage]

    def add_damage(self, *descriptions: str) -> None:
        """Remember damage that was found while points were read."""
        self._point_damage.update(dict.fromkeys(descriptions))
        self.n_damage_reports += len(descriptions)

    def of(self, kind: type[E]) -> list[E]:
        """List the events of one kind by attempt and rank, then those of editors."""
        return list(self._events_by_kind.get(kind, ()))

    @cached_property
    def _events_by_kind(self) -> dict[type, list[Any]]:
        editors = [writer for writer in self.writers.values() if writer.id.role == "e"]
        writers = [writer for attempt in self.attempts for writer in attempt.writers]
        return _by_kind(writers + editors)

    def cutoff(self, attempt: int) -> int | None:
        """Return the step from which later attempts have rewound this one."""
        return self._cutoffs[attempt - 1]

    @cached_property
    def _cutoffs(self) -> list[int | None]:
        return lowest_of_later([attempt.rewind for attempt in self.attempts])

    def first(self, field: str) -> Any:
        """Return the first value that any launch gave for an argument of `start_run`."""
        values = (getattr(event, field, None) for event in (*self.of(Labels), *self.of(Start)))
        return next((value for value in values if value is not None), None)

    def summary(self) -> RunSummary:
        """Build everything in run.json that needs no points."""
        *former_names, name = self.names
        models = {
            model.name: model for attempt in self.attempts for model in attempt.of(Model)[::-1]
        }
        return RunSummary(
            id=self.paths.id,
            name=name,
            experiment=self.first("experiment") or "unknown",
            group=self.first("group"),
            parent=self.first("parent"),
            status=self.status,
            tags=self.tags,
            notes=[Note(text=note.text, user=note.user, time=note.time) for note in self.notes],
            former_names=[former for former in dict.fromkeys(former_names) if former != name],
            params=self.params,
            started=min((start.time for start in self.of(Start)), default=None),
            duration_s=sum(attempt.duration_s for attempt in self.attempts),
            attempts=[_attempt_summary(attempt) for attempt in self.attempts],
            models=list(models.values()),
            lost_values=sum({loss.writer: loss.values for loss in self.of(Loss)}.values()),
            has_parted_replicas=any(
                replicas.first_parted is not None
                for attempt in self.attempts[-1:]
                for replicas in find_replicas(attempt.ranks)
            ),
            notices=list(dict.fromkeys(notice.message for notice in self.of(Notice))),
            damage=self.damage,
        )


def lowest_of_later(steps: Sequence[int | None]) -> list[int | None]:
    """Give, for each position, the lowest of the steps after it, or None if there is none."""
    result: list[int | None] = []
    lowest = None
    for step in reversed(steps):
        result.append(lowest)
        if step is not None and (lowest is None or step < lowest):
            lowest = step
    return result[::-1]


def fingerprint(paths: RunPaths) -> str:
    """Hash the names and sizes of a run's files, which change whenever it gains a record."""
    paths.refresh()
    sources, root = [], paths.root
    for folder in _record_folders(paths):
        prefix = f"{root}/{folder}/"
        for name in names_in(root / folder):
            path = prefix + name
            try:
                # An exit code arrives after the derived files, and is news only if it is not 0.
                if not name.endswith(".exit") or any(packs.read_bytes(path)):
                    sources.append((folder, name, packs.size(path)))
            except FileNotFoundError:
                sources.append((folder, name, -1))
    event_files = [name for folder, name, _ in sources if folder == "events"]
    has_later_edits = any(f"-{LATER_LAUNCH}-e" in name for name in event_files)
    if has_later_edits or _may_be_from_several_stores(event_files):
        # Release 0.1 skips such edits, and ordered such attempts wrongly. So a run.json that it
        # wrote must not match.
        return stable_hex(32, sorted(sources), "ordered by evidence")
    return stable_hex(32, sorted(sources))


def _may_be_from_several_stores(event_files: Iterable[str]) -> bool:
    """Return False if each generation is one launch, which has each of the run's ranks once."""
    writers = {w for w in map(WriterId.of, event_files) if w is not None and w.role == "r"}
    launches = {(writer.generation, writer.launch) for writer in writers}
    generations, names = {number for number, _ in launches}, {name for _, name in launches}
    ranks = {writer.rank for writer in writers}
    places = {(writer.launch, writer.rank) for writer in writers}
    is_one_chain = len(launches) == len(generations) == len(names)
    return not (is_one_chain and len(writers) == len(places) == len(launches) * len(ranks))


def _by_kind(writers: Iterable[WriterLog]) -> dict[type, list[Any]]:
    events = defaultdict(list)
    for writer in writers:
        for event in writer.events:
            events[type(event)].append(event)
    return events


def _status_of(writers: Iterable[WriterLog]) -> Status:
    return by_first_failure(writer.summary for writer in writers)[0].status


def _writer_order(writer: WriterLog) -> tuple[int, str, datetime, WriterId]:
    return writer.id.rank, writer.id.role, writer.start.time if writer.start else NEVER, writer.id


def _move_supervisors_last(attempts: list[list[WriterLog]]) -> None:
    """Move each supervisor to the last attempt of its command, whose restarts it outlasts."""
    last = {w.start.started_by: writers for writers in attempts for w in writers if w.start}
    for writers in attempts:
        for supervisor in [writer for writer in writers if writer.id.role == "s"]:
            last_attempt = last.get(str(supervisor.id), writers)
            if last_attempt is not writers:
                writers.remove(supervisor)
                last_attempt.append(supervisor)


def _record_folders(paths: RunPaths) -> set[str]:
    """Name the folders that may have records. A copy of a packed run may lack its empty ones."""
    folders, present = {"journal", *RECORD_FOLDERS}, names_in(paths.root)
    return folders if packs.PACKS in present else folders.intersection(present)


def _segments_in(paths: RunPaths, folder: str) -> set[SegmentId]:
    return set(filter(None, map(SegmentId.of, names_in(paths.root / folder))))


def _attempt_summary(attempt: Attempt) -> AttemptSummary:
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
