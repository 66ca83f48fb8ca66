"""The runs that were imported before, and which of them a draft is another state of."""

import os
import zlib
from collections.abc import Container, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from provtrack._format.events import Artifact
from provtrack._format.paths import RunPaths, StorePaths, WriterId, names_in
from provtrack._format.record import Record
from provtrack._format.text import unescape
from provtrack._importers.draft import FIRST_POINT_SEQ, Draft
from provtrack._importers.events import LAUNCHER
from provtrack._storage.run import RunRecord
from provtrack._storage.tables import parquet
from provtrack._storage.tables.columns import to_numpy

METADATA_KEY = "import"


class State(Record):
    """What an import saw. It is kept in the metadata of the run's first source file."""

    fingerprint: str
    runs_in_source: int
    marks: list[str]
    points: int
    settled_points: int | None
    params: int
    artifacts: int
    has_ended: bool

    def lacks_some_of(self, other: "State") -> bool:
        counts = ("points", "params", "artifacts")
        if any(getattr(self, name) < getattr(other, name) for name in counts):
            return True
        is_earlier = self.points == other.points and self.has_ended < other.has_ended
        return is_earlier or not set(self.marks) >= set(other.marks)

    def is_resaved(self, other: "State") -> bool:
        """For two states of one table: whether it is equally long, and the other was whole."""
        is_table = self.settled_points is not None
        return is_table and self.points == other.points == other.settled_points


@dataclass(frozen=True)
class Known:
    paths: RunPaths
    name: str
    source: str
    generation: int
    writers: frozenset[WriterId]  # of the latest import alone
    state: State
    is_continued: bool  # by `start_run`

    def lies_apart_from(self, source: Path) -> bool:
        """Whether its own source is still there, and so cannot have become that one."""
        return os.path.exists(self.source) and not os.path.samefile(self.source, source)


def read_known(paths: RunPaths) -> Known | None:
    record = RunRecord(paths)
    for event in reversed(record.of(Artifact)):
        if event.kind == "log" and METADATA_KEY in event.metadata:
            try:
                state = State.model_validate(event.metadata[METADATA_KEY])
            except ValidationError:
                continue
            ranks = [rank for attempt in record.attempts for rank in attempt.ranks]
            imported = [rank.id for rank in ranks if rank.start and rank.start.launcher == LAUNCHER]
            first = WriterId.of(event.writer)
            return Known(
                paths,
                unescape(record.first("name") or ""),
                unescape(event.path or ""),
                max(writer.generation for writer in record.writers),
                frozenset(w for w in imported if first and w.generation >= first.generation),
                state,
                is_continued=len(imported) < len(ranks),
            )
    return None


class Catalog:
    def __init__(self, store: StorePaths, formats: Iterable[str]) -> None:
        self._runs: dict[str, Known] = {}
        self._by_key: dict[str, dict[str, None]] = {}  # by fingerprint, and by each mark
        prefixes = tuple(f"{name}-" for name in formats)
        for run_id in sorted(names_in(store.runs)):
            if run_id.startswith(prefixes):
                self.add(store.run(run_id))
        # Above any run's, since a draft's files are named before it is known which it replaces.
        self.next_generation = 1 + max((run.generation for run in self._runs.values()), default=0)

    def add(self, paths: RunPaths) -> None:
        if known := read_known(paths):
            self._runs[paths.id] = known
            for key in (known.state.fingerprint, *known.state.marks):
                self._by_key.setdefault(key, {})[paths.id] = None

    def _with(self, *keys: str) -> list[Known]:
        ids = {run_id: None for key in keys for run_id in self._by_key.get(key, ())}
        return [self._runs[run_id] for run_id in ids]

    def unchanged(self, fingerprint: str) -> list[Known]:
        """All the runs of a source that has been imported just as it is; else none."""
        runs = [each for each in self._with(fingerprint) if each.state.fingerprint == fingerprint]
        return runs if runs and len(runs) >= runs[0].state.runs_in_source else []

    def match(self, draft: Draft, state: State, source: Path) -> Known | None:
        for known in sorted(self._with(*state.marks), key=lambda each: each.source != str(source)):
            ours, theirs = set(state.marks), set(known.state.marks)
            if (ours <= theirs or theirs <= ours) and (
                state.settled_points is None or _is_same_table(draft, state, known, source)
            ):
                return known
        return None


def _is_same_table(draft: Draft, state: State, known: Known, source: Path) -> bool:
    """One must be the start of the other. So is a shorter run of equal seed, in another file."""
    shorter = min(state, known.state, key=lambda each: (each.points, each.settled_points))
    is_elsewhere = known.lies_apart_from(source) and not draft.is_named_by_a_column
    if is_elsewhere and state.points != known.state.points:
        return False
    below = FIRST_POINT_SEQ + (shorter.points if is_elsewhere else shorter.settled_points or 0)
    ours = _checksum(draft.paths, {lane.id for lane in draft.lanes.values()}, below)
    return ours == _checksum(known.paths, known.writers, below)


def _checksum(paths: RunPaths, writers: Container[WriterId], below_seq: int) -> int:
    """Of the first metric points, however they are split among files."""
    total = 0
    for name in names_in(folder := paths.root / "metrics"):
        if WriterId.of(name) not in writers:
            continue
        columns = ["name", "seq", "step", "value"]
        rows = parquet.read_table(
            folder / name, "metrics", names=(), columns=columns, sha256=None, report=lambda _: None
        )
        names = rows["name"].combine_chunks().dictionary_encode()
        codes = np.array([zlib.crc32(text.encode()) for text in names.dictionary.to_pylist()])
        seq = to_numpy(rows["seq"])
        mixed = codes.astype(np.uint64)[to_numpy(names.indices)]
        for column in (seq, to_numpy(rows["step"].fill_null(-1)), to_numpy(rows["value"])):
            mixed = (mixed ^ column.view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(32)
        total += int(mixed[seq < below_seq].sum())
    return total % 2**64
