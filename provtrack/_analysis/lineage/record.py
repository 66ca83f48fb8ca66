"""All that a walk needs of one run: its saves and uses, and what made them."""

import contextlib
import hashlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from provtrack._errors import StoreError
from provtrack._format.events import Code, Content, Params, Status
from provtrack._format.paths import StorePaths
from provtrack._format.text import from_json_value
from provtrack._storage.artifacts import ArtifactEntry, read_artifacts
from provtrack._storage.objects import members_of
from provtrack._storage.run import Attempt, RunRecord
from provtrack._storage.writers import WriterLog

EMPTY = hashlib.sha256().hexdigest()
REPRODUCTION = "reproduction"  # the tag of a run that `reproduce` made of its parent
_NESTED = frozenset({dict, list})
Cells = list[Any]  # JSON values, so that they can be kept in an index


class ContentId(NamedTuple):
    """Some content, and that of the files in it. Empty files are left out: they link nothing."""

    sha256: str
    files: frozenset[str]

    def holds(self, other: "ContentId") -> bool:
        return bool(other.files) and other.files <= self.files


def content_id_of(store: StorePaths, content: Content) -> ContentId:
    files = {content.sha256}
    if content.n_files is not None:
        with contextlib.suppress(StoreError):  # without its manifest, it still matches as a whole
            files = {member.sha256 for member in content.members or members_of(store, content)}
    return ContentId(content.sha256, frozenset(files - {EMPTY}))


@dataclass(eq=False, slots=True)
class Occurrence:
    """A save or a use in a run."""

    run: "LineageRecord"
    name: str
    kind: str
    step: int | None
    path: str | None
    attempt: int
    is_rewound: bool
    ranks: list[int]
    calls: list[tuple[str, int]]  # the writer and `seq` of each; a sharded save has several
    sha256: str | None
    size_bytes: int | None
    n_files: int | None
    files: list[str] | None  # None for a large directory, whose manifest is read on demand
    identity: object = field(init=False)
    _content: ContentId | None = field(init=False, default=None)
    _seqs: dict[str, int] = field(init=False)

    def __post_init__(self) -> None:
        self.identity, self._seqs = self.sha256 or (self.name, self.path), dict(self.calls)
        if self.sha256 is not None and self.files is not None:
            self._content = ContentId(self.sha256, frozenset(self.files))

    @property
    def content(self) -> ContentId | None:
        if self._content is None and self.sha256 is not None:
            directory = Content(sha256=self.sha256, size_bytes=0, n_files=self.n_files)
            self._content = content_id_of(self.run.store, directory)
        return self._content

    def precedes(self, other: "Occurrence") -> bool:
        """Within a run: by attempt order, or by one writer's `seq`. Never by clocks."""
        if self.attempt != other.attempt:
            return self.attempt < other.attempt
        theirs = other._seqs
        return any(seq < theirs.get(writer, seq) for writer, seq in self.calls)


class Launch(NamedTuple):
    """What one attempt ran."""

    params: dict[str, Any]
    command: list[str]
    commit: str | None
    is_dirty: bool | None
    diff_sha256: str | None


class LineageRecord:
    """Made from the cells that `outline_cells` gives, at once or from an index."""

    name: str
    status: Status
    parent: str | None
    is_reproduction: bool
    _changes: dict[str, list[tuple[int, dict[str, Any]]]]

    def __init__(self, store: StorePaths, run_id: str, cells: Cells) -> None:
        self.store, self.id = store, run_id
        self.name, self.status, self.parent, self.is_reproduction = cells[:4]
        self._changes, launches, saves, uses = cells[4:]
        self.launches = [Launch(*each) for each in launches]
        self.saves = [Occurrence(self, *each) for each in saves]
        self.uses = [Occurrence(self, *each) for each in uses]

    def params(self, attempt: int, save: Occurrence | None = None) -> dict[str, Any]:
        """At the end of an attempt; or at a save, whose own process may have had others then."""
        params: dict[str, Any] = {}
        for launch in self.launches[:attempt]:
            params |= launch.params
        if save is not None:
            writer, seq = save.calls[0]
            for when, values in self._changes.get(writer, ()):
                params |= values if when < seq else {}
        if _NESTED.isdisjoint(map(type, params.values())):
            return params
        return {name: from_json_value(value) for name, value in params.items()}

    def may_have_made(self, save: Occurrence, use: Occurrence) -> bool:
        """Whether one of its own saves can be where one of its inputs came from."""
        if save.precedes(use) or use.precedes(save):
            return save.precedes(use)
        # On another rank, in an unknown order: it counts unless that rank only passed it on.
        return not any(own.identity == use.identity and own.precedes(save) for own in self.uses)


def outline_cells(record: RunRecord) -> Cells:
    items, store = read_artifacts(record), record.paths.store
    saves = [item for item in items if item.event.role == "output"]
    savers = {item.parts[0].writer for item in saves}
    changes: dict[str, object] = {}
    for attempt in record.attempts:
        final = attempt.params
        changes |= {str(w.id): _changes(w, final) for w in attempt.writers if w.id in savers}
    return [
        record.first("name") or record.first("experiment") or "unknown",
        record.status,
        record.first("parent"),
        REPRODUCTION in record.tags,
        {writer: changed for writer, changed in changes.items() if changed},
        [_launch(attempt) for attempt in record.attempts],
        [_item_cells(store, item) for item in saves],
        [_item_cells(store, item) for item in items if item.event.role == "input"],
    ]


def _changes(writer: WriterLog, final: dict[str, Any]) -> list[tuple[int, dict[str, Any]]]:
    """The history of each param that this writer ever gave a value other than the final one."""
    events = writer.of(Params)
    # By identity, since 1, 1.0 and True are equal. A needless entry is harmless.
    names = {name for each in events for name, v in each.values.items() if v is not final[name]}
    history = ((e.seq, {n: v for n, v in e.values.items() if n in names}) for e in events)
    return [(seq, values) for seq, values in history if values]


def _launch(attempt: Attempt) -> Launch:
    command = attempt.start.command if attempt.start else []
    if git := next((code.git for code in attempt.of(Code) if code.git), None):
        return Launch(attempt.params, command, git.commit, git.dirty, git.diff)
    return Launch(attempt.params, command, None, None, None)


def _item_cells(store: StorePaths, item: ArtifactEntry) -> Cells:
    """The fields of an `Occurrence`, after its run."""
    event, content, files = item.event, item.content, None
    if content is not None and (content.n_files is None or content.members is not None):
        files = sorted(content_id_of(store, content).files)
    return [
        event.name,
        event.kind,
        event.step,
        item.path,
        item.attempt,
        not item.current,
        sorted({part.writer.rank for part in item.parts}),
        [(str(part.writer), part.event.seq) for part in item.parts],
        content and content.sha256,
        content and content.size_bytes,
        content and content.n_files,
        files,
    ]
