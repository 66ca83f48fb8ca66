"""Which saves and uses of a store hold the same bytes."""

import contextlib
import hashlib
from dataclasses import dataclass
from functools import cached_property

from provtrack._errors import StoreError, warn
from provtrack._format.events import Content
from provtrack._format.paths import StorePaths
from provtrack._graph.lineage.mentions import Mentions
from provtrack._records.artifacts import Item, read_artifacts
from provtrack._records.objects import members_of
from provtrack._records.run import RunRecord

EMPTY = hashlib.sha256().hexdigest()


@dataclass(frozen=True)
class Bytes:
    """Some content, and that of the files in it. Empty files are left out: they link nothing."""

    sha256: str
    files: frozenset[str]

    def holds(self, other: "Bytes") -> bool:
        return bool(other.files) and other.files <= self.files


@dataclass(frozen=True, eq=False)
class Occurrence:
    """A save or a use in a run."""

    run: "IndexedRun"
    item: Item

    @cached_property
    def content(self) -> Bytes | None:
        content = self.item.content
        return bytes_of(self.run.record.paths.store, content) if content else None

    @property
    def identity(self) -> object:
        event = self.item.event
        return self.item.content.sha256 if self.item.content else (event.name, event.path)

    def precedes(self, other: "Occurrence") -> bool:
        """Within a run: by attempt order, or by one writer's `seq`. Never by clocks."""
        if self.item.attempt != other.item.attempt:
            return self.item.attempt < other.item.attempt
        return any(
            mine.event.seq < other.seqs[mine.writer]
            for mine in self.item.parts
            if mine.writer in other.seqs
        )

    @cached_property
    def seqs(self) -> dict[object, int]:
        return {part.writer: part.event.seq for part in self.item.parts}


class IndexedRun:
    def __init__(self, record: RunRecord) -> None:
        self.record, self.id = record, record.paths.id
        self.name: str = record.first("name") or record.first("experiment") or "unknown"
        every = [Occurrence(self, item) for item in read_artifacts(record)]
        self.saves = [each for each in every if each.item.event.role == "output"]
        self.uses = [each for each in every if each.item.event.role == "input"]
        for damage in record.damage:
            warn(f"Run {self.id}: {damage}. Its lineage may be incomplete.")

    def may_have_made(self, save: Occurrence, use: Occurrence) -> bool:
        """Whether one of its own saves can be where one of its inputs came from."""
        if save.precedes(use) or use.precedes(save):
            return save.precedes(use)
        # On another rank, in an unknown order: it counts unless that rank only passed it on.
        return not any(own.identity == use.identity and own.precedes(save) for own in self.uses)


class Index:
    """Parses only the runs that may mention what is asked about."""

    def __init__(self, store: StorePaths) -> None:
        self.store, self.mentions = store, Mentions(store)
        self._runs: dict[str, IndexedRun] = {}
        self._found: dict[tuple[Bytes, bool], list[Occurrence]] = {}

    def run(self, run_id: str) -> IndexedRun:
        if run_id not in self._runs:
            self._runs[run_id] = IndexedRun(RunRecord(self.store.run(run_id)))
        return self._runs[run_id]

    def producers(self, content: Bytes, use: Occurrence | None = None) -> list[Occurrence]:
        """Saves of these bytes; else of a directory that holds them; else of files among them."""
        saves = self._sharing(content, saves=True)
        if use is not None:
            saves = [s for s in saves if s.run is not use.run or s.run.may_have_made(s, use)]
        known = [(save, save.content) for save in saves if save.content]
        return (
            [save for save, theirs in known if theirs.sha256 == content.sha256]
            or [save for save, theirs in known if theirs.holds(content)]
            or [save for save, theirs in known if content.holds(theirs)]
        )

    def consumers(self, content: Bytes, save: Occurrence | None = None) -> list[Occurrence]:
        """Uses of these bytes, of some of them, or of a directory that holds them."""
        return [
            use
            for use in self._sharing(content, saves=False)
            if use.content and (save is None or save in self.producers(use.content, use))
        ]

    def at_path(self, path: str) -> list[Occurrence]:
        """Whatever was recorded at this path or URL, with any content or none."""
        runs = map(self.run, self.mentions.of_path(path))
        return [o for run in runs for o in (*run.saves, *run.uses) if o.item.path == path]

    def _sharing(self, content: Bytes, *, saves: bool) -> list[Occurrence]:
        if (content, saves) not in self._found:
            digests = {content.sha256, *content.files} if content.files else set()
            self._found[content, saves] = [
                each
                for run in map(self.run, self.mentions.of_digests(digests))
                for each in (run.saves if saves else run.uses)
                if (theirs := each.content)
                and (
                    theirs.sha256 == content.sha256
                    or theirs.holds(content)
                    or content.holds(theirs)
                )
            ]
        return self._found[content, saves]


def bytes_of(store: StorePaths, content: Content) -> Bytes:
    files = {content.sha256}
    if content.n_files is not None:
        with contextlib.suppress(StoreError):  # without its manifest, it still matches as a whole
            files = {member.sha256 for member in content.members or members_of(store, content)}
    return Bytes(content.sha256, frozenset(files - {EMPTY}))
