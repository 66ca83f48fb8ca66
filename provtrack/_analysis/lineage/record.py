"""The part of a run that a walk needs: its saves and uses, and what made them."""

import contextlib
import functools
import hashlib
import itertools
import operator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from provtrack._errors import StoreError
from provtrack._format.derived import GapSummary
from provtrack._format.events import Code, Content, Status, Trial
from provtrack._format.paths import StorePaths
from provtrack._format.text import from_json_value
from provtrack._storage.artifacts import ArtifactEntry, read_artifacts
from provtrack._storage.gaps import SOURCE_FILES, read_gaps
from provtrack._storage.objects import members_of
from provtrack._storage.params import ParamValues, differences, params_at_saves
from provtrack._storage.run import Attempt, RunRecord

_EMPTY_SHA256 = hashlib.sha256().hexdigest()
REPRODUCTION = "reproduction"  # the tag of a run that `reproduce` made of its parent
_NESTED = frozenset({dict, list})
Cells = list[Any]  # JSON values, so that they can be kept in an index


class ContentId(NamedTuple):
    """The digest of a file or directory, and of its files. Empty files are left out of those."""

    sha256: str
    files: frozenset[str]

    def holds(self, other: "ContentId") -> bool:
        return bool(other.files) and other.files <= self.files


def content_id_of(store: StorePaths, content: Content) -> ContentId:
    files = {content.sha256}
    if content.n_files is not None:
        with contextlib.suppress(StoreError):  # without its manifest, it still matches as a whole
            files = {member.sha256 for member in content.members or members_of(store, content)}
    return ContentId(content.sha256, frozenset(files - {_EMPTY_SHA256}))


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
    has_sources: bool  # a data set whose files are inputs of their own
    inferred: str | None  # why the file is taken to be the run's, if that was not observed
    settings: int | None = None  # which of the run's other settings a save has, if not the last
    identity: object = field(init=False)
    _content: ContentId | None = field(init=False, default=None)
    _seqs: dict[str, int] = field(init=False)

    def __post_init__(self) -> None:
        self.identity = self.sha256 or (self.name, self.path)
        self._seqs = dict(self.calls)
        if self.sha256 is not None and self.files is not None:
            self._content = ContentId(self.sha256, frozenset(self.files))

    @property
    def content(self) -> ContentId | None:
        if self._content is None and self.sha256 is not None:
            directory = Content(sha256=self.sha256, size_bytes=0, n_files=self.n_files)
            self._content = content_id_of(self.run.store, directory)
        return self._content

    def precedes(self, other: "Occurrence") -> bool:
        """Order two events of one run, by attempt or by one writer's `seq`, and never by clocks."""
        if self.attempt != other.attempt:
            return self.attempt < other.attempt
        other_seqs = other._seqs
        return any(seq < other_seqs.get(writer, seq) for writer, seq in self.calls)


class Launch(NamedTuple):
    """The params, command and code of one attempt."""

    params: dict[str, Any]
    command: list[str]
    commit: str | None
    is_dirty: bool | None
    diff_sha256: str | None


class LineageRecord:
    """One run, made from the cells that `record_cells` gives, directly or through an index."""

    name: str
    experiment: str
    status: Status
    parent: str | None
    is_reproduction: bool
    is_trial: bool
    arguments: list[str]  # of its programs' own command lines, and a trial's overrides
    # How some saves' params differ from their attempt's last: other values, and absent names.
    _settings: list[tuple[ParamValues, list[str]]]

    def __init__(self, store: StorePaths, run_id: str, cells: Cells) -> None:
        self.store, self.id = store, run_id
        self.name, self.experiment, self.status, self.parent, self.is_reproduction = cells[:5]
        self.is_trial, self.arguments, self._settings, gaps, launches, saves, uses = cells[5:]
        self.gaps = [GapSummary(**fields) for fields in gaps]
        self.launches = [Launch(*fields) for fields in launches]
        self.saves = [Occurrence(self, *fields) for fields in saves]
        self.uses = [Occurrence(self, *fields) for fields in uses]

    def params(self, attempt: int, save: Occurrence | None = None) -> dict[str, Any]:
        """Return the params at the end of an attempt, or those in force at one of its saves."""
        params: dict[str, Any] = {}
        for launch in self.launches[:attempt]:
            params |= launch.params
        if save is not None and save.settings is not None:
            changed, absent = self._settings[save.settings]
            params |= changed
            for name in absent:
                del params[name]
        if _NESTED.isdisjoint(map(type, params.values())):
            return params
        return {name: from_json_value(value) for name, value in params.items()}

    @functools.cached_property
    def varying_params(self) -> set[str]:
        """The params that have had several values, from one save or attempt to another."""
        names = {name for changed, _ in self._settings for name in changed}
        first: dict[str, str] = {}
        for launch in self.launches if len(self.launches) > 1 else ():
            texts = {name: repr(value) for name, value in launch.params.items()}
            names.update(
                name for name, text in texts.items() if first.setdefault(name, text) != text
            )
        return names

    def may_have_made(self, save: Occurrence, use: Occurrence) -> bool:
        """Return whether one of this run's saves can be the source of one of its own inputs."""
        if save.precedes(use) or use.precedes(save):
            return save.precedes(use)
        # On another rank, in an unknown order: it counts unless that rank only passed it on.
        return not any(read.identity == use.identity and read.precedes(save) for read in self.uses)


def record_cells(record: RunRecord) -> Cells:
    items, store = read_artifacts(record), record.paths.store
    saves = [item for item in items if item.event.role == "output"]
    launches = [_launch(attempt) for attempt in record.attempts]
    settings, numbers = _settings(record, saves, launches)
    experiment = record.first("experiment") or "unknown"
    return [
        record.names[-1],
        experiment,
        record.status,
        record.first("parent"),
        REPRODUCTION in record.tags,
        bool(record.of(Trial)),
        _arguments(record),
        settings,
        [dict(gap) for gap in read_gaps(record, items)],
        launches,
        [[*_item_cells(store, item), n] for item, n in zip(saves, numbers, strict=True)],
        [_item_cells(store, item) for item in items if item.event.role == "input"],
    ]


def _arguments(record: RunRecord) -> list[str]:
    """Join the words that may have set params. A launcher's or a shell script's own set none."""
    ranks = (rank for attempt in record.attempts for rank in attempt.ranks)
    lists = [tuple(rank.start.command[1:]) for rank in ranks if rank.start]
    for trial in record.of(Trial):
        lists += [tuple(trial.overrides), tuple(f"{name}=" for name in trial.values)]
    return [word for words in dict.fromkeys(lists) for word in words]


def _settings(
    record: RunRecord, saves: list[ArtifactEntry], launches: list[Launch]
) -> tuple[list[tuple[ParamValues, list[str]]], list[int | None]]:
    """List how saves' params differ from their attempts' last, and which of those each save has."""
    finals = list(itertools.accumulate((launch.params for launch in launches), operator.or_))
    settings: list[tuple[ParamValues, list[str]]] = []
    number_of: dict[int, int | None] = {}  # by the identity of a dict that saves share
    in_force = params_at_saves(record, saves)
    for save, params in zip(saves, in_force, strict=True):
        if id(params) not in number_of:
            difference = differences(params, finals[save.attempt - 1])
            number_of[id(params)] = len(settings) if any(difference) else None
            if any(difference):
                settings.append(difference)
    return settings, [number_of[id(params)] for params in in_force]


def _launch(attempt: Attempt) -> Launch:
    command = attempt.start.command if attempt.start else []
    git = next((code.git for code in attempt.of(Code) if code.git), None)
    if git:
        return Launch(attempt.params, command, git.commit, git.dirty, git.diff)
    return Launch(attempt.params, command, None, None, None)


def _item_cells(store: StorePaths, item: ArtifactEntry) -> Cells:
    """Return the fields of an `Occurrence`, but for its run."""
    event, content, files = item.event, item.content, None
    if content is not None and (content.n_files is None or content.members is not None):
        files = sorted(content_id_of(store, content).files)
    inference = event.metadata.get("inferred")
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
        bool(event.metadata.get(SOURCE_FILES)),
        inference if isinstance(inference, str) else None,
    ]
