"""Finds the runs that were imported before, and tells whether a draft is one of them."""

import os
import zlib
from collections.abc import Container, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from provtrack._format.events import Artifact
from provtrack._format.paths import RunPaths, StorePaths, WriterId, names_in, stable_hex
from provtrack._format.record import Record
from provtrack._format.text import unescape
from provtrack._importers.draft import FIRST_POINT_SEQ, Draft
from provtrack._importers.events import LAUNCHER
from provtrack._storage.run import RunRecord
from provtrack._storage.tables import parquet
from provtrack._storage.tables.columns import to_numpy

METADATA_KEY = "import"


class State(Record):
    """What an import saw, which is kept in the metadata of the run's first source file.

    Run ids are a hash of its repr, so the names of the class and of its fields must not change.
    """

    fingerprint: str
    runs_in_source: int
    marks: list[str]  # These are hashes of `Draft.identity_keys`.
    points: int
    settled_points: int | None  # This is `Draft.complete_points`.
    params: int  # This counts `Draft.repeated_params`, which the first release kept.
    artifacts: int
    has_ended: bool

    @classmethod
    def of(cls, draft: Draft, format: str, fingerprint: str, runs_in_source: int) -> "State":
        return cls(
            fingerprint=fingerprint,
            runs_in_source=runs_in_source,
            marks=sorted(stable_hex(12, format, key) for key in draft.identity_keys),
            points=draft.points,
            settled_points=draft.complete_points,
            params=len(draft.params) + draft.repeated_params,
            artifacts=sum(path is not None for _, _, path in draft.artifacts),
            has_ended=draft.status != "interrupted",
        )

    def lacks_some_of(self, other: "State") -> bool:
        counts = ("points", "params", "artifacts")
        if any(getattr(self, name) < getattr(other, name) for name in counts):
            return True
        is_earlier = self.points == other.points and self.has_ended < other.has_ended
        return is_earlier or not set(self.marks) >= set(other.marks)

    def is_resaved(self, other: "State") -> bool:
        """Return whether a table is just as long as before, and was complete then."""
        is_table = self.settled_points is not None
        return is_table and self.points == other.points == other.settled_points


@dataclass(frozen=True)
class EarlierImport:
    paths: RunPaths
    name: str
    source: str
    source_sha256: str | None
    folder: str  # This is the folder that the name of `source` as an input starts from.
    generation: int
    writers: frozenset[WriterId]  # These are of the latest import alone.
    state: State
    was_resumed: bool  # A later `start_run` has added to it.

    def has_other_source(self, source: Path) -> bool:
        """Return whether its own source is still there, and so was not moved to `source`."""
        own = self.folder if source.is_dir() else self.source
        return os.path.exists(own) and not os.path.samefile(own, source)


def read_earlier_import(paths: RunPaths) -> EarlierImport | None:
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
            return EarlierImport(
                paths,
                unescape(record.first("name") or ""),
                unescape(event.path or ""),
                event.content.sha256 if event.content else None,
                unescape((event.path or "").removesuffix(event.name.removeprefix("imported/"))),
                max(writer.generation for writer in record.writers),
                frozenset(w for w in imported if first and w.generation >= first.generation),
                state,
                was_resumed=len(imported) < len(ranks),
            )
    return None


class Catalog:
    """The imported runs of a store, indexed by fingerprint and by identity key."""

    def __init__(self, store: StorePaths, formats: Iterable[str]) -> None:
        self._runs: dict[str, EarlierImport] = {}
        self._ids_by_key: dict[str, dict[str, None]] = {}
        prefixes = tuple(f"{name}-" for name in formats)
        for run_id in sorted(names_in(store.runs)):
            if run_id.startswith(prefixes):
                self.add(store.run(run_id))
        # A draft's files are named before it is matched to a run, so this is above every run's.
        self.next_generation = 1 + max((run.generation for run in self._runs.values()), default=0)

    def add(self, paths: RunPaths) -> None:
        earlier = read_earlier_import(paths)
        if earlier is not None:
            self._runs[paths.id] = earlier
            for key in (earlier.source, earlier.state.fingerprint, *earlier.state.marks):
                self._ids_by_key.setdefault(key, {})[paths.id] = None

    def _with_any(self, *keys: str) -> list[EarlierImport]:
        ids = {run_id: None for key in keys for run_id in self._ids_by_key.get(key, ())}
        return [self._runs[run_id] for run_id in ids]

    def unchanged(self, fingerprint: str) -> list[EarlierImport]:
        """Return all the runs of a source that was imported just as it is now, or else none."""
        runs = [run for run in self._with_any(fingerprint) if run.state.fingerprint == fingerprint]
        return runs if runs and len(runs) >= runs[0].state.runs_in_source else []

    def parts(self, format: str, inputs: list[Artifact]) -> tuple[list[EarlierImport], bool]:
        """Return the runs that other formats made of these files, and whether those are current."""
        digests = {each.path: each.content.sha256 for each in inputs if each.path and each.content}
        runs = [run for run in self._with_any(*digests) if not run.paths.id.startswith(format)]
        current = [run for run in runs if run.source_sha256 == digests.get(run.source)]
        is_current = {run.source for run in current} == {run.source for run in runs}
        return (current, True) if is_current else (runs, False)

    def match(self, draft: Draft, state: State, source: Path) -> EarlierImport | None:
        """Return the earlier import of the same run. One from the same path is preferred."""
        candidates = self._with_any(*state.marks)
        for earlier in sorted(candidates, key=lambda run: run.source != str(source)):
            ours, theirs = set(state.marks), set(earlier.state.marks)
            if not (ours <= theirs or theirs <= ours):
                continue
            if state.settled_points is None or _is_same_table(draft, state, earlier, source):
                return earlier
        return None


def _is_same_table(draft: Draft, state: State, earlier: EarlierImport, source: Path) -> bool:
    """Return whether one table is the start of the other.

    A shorter run with the same seed is that too, so tables in two files must also be equally long.
    """
    shorter = min(state, earlier.state, key=lambda s: (s.points, s.settled_points))
    is_elsewhere = earlier.has_other_source(source) and not draft.is_named_by_column
    if is_elsewhere and state.points != earlier.state.points:
        return False
    below = FIRST_POINT_SEQ + (shorter.points if is_elsewhere else shorter.settled_points or 0)
    ours = _checksums(draft.paths, {buffer.id for buffer in draft.buffers.values()}, below)
    # The first release gave no steps to the rows of a table that has no step column.
    return _checksums(earlier.paths, earlier.writers, below)[0] in ours


def _checksums(paths: RunPaths, writers: Container[WriterId], below_seq: int) -> list[int]:
    """Hash a run's first metric points, however they are split among files.

    The first hash is of the points as they are, and the second as if they had no steps.
    """
    totals, folder = [0, 0], paths.root / "metrics"
    for name in names_in(folder):
        if WriterId.of(name) not in writers:
            continue
        columns = ["name", "seq", "step", "value"]
        rows = parquet.read_table(
            folder / name, "metrics", names=(), columns=columns, sha256=None, report=lambda _: None
        )
        names = rows["name"].combine_chunks().dictionary_encode()
        codes = np.array([zlib.crc32(text.encode()) for text in names.dictionary.to_pylist()])
        seq = to_numpy(rows["seq"])
        steps = to_numpy(rows["step"].fill_null(-1))
        for index, step in enumerate((steps, np.full_like(steps, -1))):
            mixed = codes.astype(np.uint64)[to_numpy(names.indices)]
            for column in (seq, step, to_numpy(rows["value"])):
                mixed = (mixed ^ column.view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
                mixed ^= mixed >> np.uint64(32)
            totals[index] += int(mixed[seq < below_seq].sum())
    return [total % 2**64 for total in totals]
