"""Reads some of a run's writers, for a rank that cannot wait for all of them to be read."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property

from provtrack._format.paths import RunPaths, SegmentId, WriterId, names_in
from provtrack._format.tables import TABLES
from provtrack._storage.launches import counted_launch
from provtrack._storage.run import Attempt, RunRecord
from provtrack._storage.writers import EventFiles, WriterLog, by_writer


def list_event_files(paths: RunPaths) -> EventFiles:
    return by_writer(names_in(paths.events))


class RunListing:
    """The names of a run's events and metrics. A writer is read when it is first asked for."""

    def __init__(self, paths: RunPaths, files: EventFiles | None = None) -> None:
        self.paths = paths
        self._files = dict(list_event_files(paths) if files is None else files)
        self._logs: dict[WriterId, WriterLog] = {}
        # Journals first: a segment that is compacted in between is then in at least one listing.
        self._segments = {name: _by_stem(paths, name) for name in ("journal", "metrics")}
        stems = {names[0].partition(".")[0] for names in self._files.values()}
        for stem in set().union(*self._segments.values()) - stems:
            writer = WriterId.of(stem)
            if writer is not None:
                self._files[writer] = []

    def log(self, writer: WriterId) -> WriterLog:
        if writer not in self._logs:
            log = self._logs[writer] = WriterLog(self.paths, writer, self._files[writer])
            log.last_segment = max(self.segments("journal", [writer]), default=None)
        return self._logs[writer]

    def segments(self, folder: str, writers: Iterable[WriterId]) -> set[SegmentId]:
        by_stem = self._segments[folder]
        names = (name for writer in writers for name in by_stem.get(str(writer), ()))
        return set(filter(None, map(SegmentId.of, names))) if by_stem else set()

    @cached_property
    def chain(self) -> list[list[WriterId]] | None:
        """The writers of each launch, oldest first. It is None if the names leave that in doubt.

        They do where stores were merged, and only the whole record can then tell the attempts.
        """
        by_launch: dict[tuple[int, str], list[WriterId]] = defaultdict(list)
        for writer in self._files:
            if writer.role != "e":
                by_launch[writer.generation, writer.launch].append(writer)
        generations, names = {key[0] for key in by_launch}, {key[1] for key in by_launch}
        if not len(by_launch) == len(generations) == len(names):
            return None
        launches = [by_launch[key] for key in sorted(by_launch)]
        places = [_places(launch) for launch in launches]
        if not all(counts and max(counts.values()) == 1 for counts in places):
            return None
        return launches if self._counted_launches_agree(launches, places) else None

    def _counted_launches_agree(
        self, launches: list[list[WriterId]], places: list[Counter[tuple[str, int]]]
    ) -> bool:
        """Tell whether the launches that no launcher named have the same ranks at each size.

        The newest may lack some, since its ranks may be yet to start.
        """
        if all(counts == places[0] for counts in places[:-1]) and places[-1] <= places[0]:
            return True
        first_of_size: dict[int | None, Counter[tuple[str, int]]] = {}
        for launch, counts in zip(launches, places, strict=True):
            writer = next(writer for writer in launch if (writer.role, writer.rank) in counts)
            start = self.log(writer).start
            if start is None:
                return False
            if writer.launch == counted_launch(start.world_size, writer.generation):
                first = first_of_size.setdefault(start.world_size, counts)
                if not (counts <= first if launch is launches[-1] else counts == first):
                    return False
        return True

    def newest_attempt(self) -> Attempt | None:
        """Return the attempt that the whole record has last, but for its number."""
        if self.chain:
            writers = set(self.chain[-1])
            # A supervisor belongs to the last restart of its command, and may be of an earlier one.
            starts = (self.log(writer).start for writer in writers)
            parents = {WriterId.of(start.started_by or "") for start in starts if start}
            launches = {writer.launch for writer in (*writers, *parents) if writer}
            first = next(n for n, launch in enumerate(self.chain) if launch[0].launch in launches)
            record = self.record_from(first)
            if record is not None:
                return record.attempts[-1]
        attempts = RunRecord(self.paths).attempts
        return attempts[-1] if attempts else None

    def record_from(self, first: int) -> RunRecord | None:
        """Read the launches of `chain` from an index on. Return None if they belie their names."""
        assert self.chain is not None
        launches = self.chain[first:]
        record = PartialRecord(self, [writer for launch in launches for writer in launch])
        found = [
            {log.id.launch for log in attempt.writers if log.id.role != "s"}
            for attempt in record.attempts
            if attempt.is_order_known and attempt.is_grouping_known
        ]
        named = [{writer.launch for writer in launch if writer.role != "s"} for launch in launches]
        return record if found == named else None


class PartialRecord(RunRecord):
    """A snapshot of these writers' events and metrics. It numbers their attempts from 1."""

    def __init__(self, listing: RunListing, writers: list[WriterId]) -> None:
        self.paths = listing.paths
        self._point_damage, self.lost_packs = {}, []
        self.writers = {writer: listing.log(writer) for writer in writers}
        self.journals = listing.segments("journal", writers)
        self.tables = {table: set() for table in TABLES}
        self.tables["metrics"] = listing.segments("metrics", writers)


def _places(launch: list[WriterId]) -> Counter[tuple[str, int]]:
    """Count the writers that joined a launch by themselves: its supervisors, or else its ranks."""
    role = "s" if any(writer.role == "s" for writer in launch) else "r"
    return Counter((role, writer.rank) for writer in launch if writer.role == role)


def _by_stem(paths: RunPaths, folder: str) -> dict[str, list[str]]:
    """Group a folder's names by the text of their writer. Parsing them all would take longer."""
    names = defaultdict(list)
    for name in names_in(paths.root / folder):
        names[name.partition(".")[0]].append(name)
    return names
