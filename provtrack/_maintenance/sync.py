"""Copies a store's records into another store, which may hold other ranks of the same runs.

Files are named by writer and only grow, so a merge is a union in which the longer file wins.
They go in the order in which they were written: objects, each writer's points, and then events.
"""

import contextlib
import functools
from collections.abc import Collection
from pathlib import Path

from provtrack._errors import warn
from provtrack._format import packs
from provtrack._format.paths import RunPaths, SegmentId, StorePaths, WriterId
from provtrack._format.tables import TABLES
from provtrack._maintenance.destination import Destination, UncopyableFileError, size_of
from provtrack._storage.aliases import read_aliases
from provtrack._storage.artifacts import read_artifacts
from provtrack._storage.objects import read_event_files
from provtrack._storage.retention import aliased_digests, needed_digests
from provtrack._storage.run import RunRecord

_MAX_PASSES = 3


class Sync:
    """Copies runs. If it is stopped, the destination stays readable and the next sync goes on."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._refused: set[Path] = set()
        self.references = 0  # The number of outputs that were logged without their bytes.

    @property
    def damaged(self) -> int:
        return len(self._refused)

    def copy_run(self, source: RunPaths) -> None:
        target = self._destination.paths.run(source.id)
        writers = source.writers()
        with self._destination.adding_writers(target, writers):
            for _ in range(_MAX_PASSES):
                if self._copy_once(source, target, writers):
                    break
        self._destination.finish(source, target)
        record = RunRecord(source)
        for loss in record.lost_packs:
            self._refuse(source.packs, f"Run {source.id}: {loss}. The rest was copied.")
        saves = (a for a in read_artifacts(record) if a.event.role == "output")
        self.references += sum(not (save.stored or save.pruned) for save in saves)

    def copy_aliases(self, source: StorePaths, run_ids: Collection[str]) -> None:
        """Copy the whole history of each alias that has ever named a save of one of these runs."""
        target, run_all = self._destination.paths, self._destination.run_all
        for log in read_aliases(source):
            if not any(move.target and move.target.run_id in run_ids for move in log.moves):
                continue
            if log.damaged:
                self._refuse(log.folder, log.damage)
                continue
            # An alias keeps the bytes even of a save that has been pruned.
            named = [
                (m.name, m.target) for m in log.heads if m.target and m.target.run_id in run_ids
            ]
            run_all(functools.partial(self._copy_object, source), aliased_digests(source, named))
            target.refresh_aliases()
            for move in log.moves:  # oldest first, so that a stopped sync leaves a past state
                path = log.folder / f"{move.writer}.jsonl"
                to = target.aliases / log.folder.name / path.name
                if size_of(to) != size_of(path):
                    self._destination.write(to, path.read_bytes())

    def _copy_once(self, source: RunPaths, target: RunPaths, writers: set[WriterId]) -> bool:
        """Return False if a segment was compacted, or a writer ended, in the meantime."""
        run_all = self._destination.run_all
        # Events are read first and written last, so none arrives ahead of its points or objects.
        events = {n: d for n, d in read_event_files(source).items() if WriterId.of(n) in writers}
        digests = sorted(needed_digests(source.store, events.values()))
        copy_object = functools.partial(self._copy_object, source.store)
        run_all(copy_object, digests)

        original = RunRecord(source)
        if original.writers.keys() <= writers:  # a later one lacks its objects so far
            self._destination.copy_packs(original, target)
        copy = RunRecord(target)
        # A writer that has joined since the start waits for the next sync, which will announce it.
        late = source.writers() - writers
        included = original.writers.keys() - late
        is_unchanged = self._copy_points(original, copy, included)

        def copy_heartbeat(writer: WriterId) -> None:
            paths = source.heartbeat(writer), target.heartbeat(writer)
            self._destination.copy_heartbeat(original.writers[writer], *paths)

        run_all(copy_heartbeat, included - _ended(original) - _ended(copy))
        grown = [n for n, data in events.items() if len(data) > max(size_of(target.events / n), 0)]
        run_all(lambda name: self._extend(target, target.events / name, events[name]), grown)
        run_all(copy_object, digests)  # Again, in case `gc` has been at the destination.

        merged = RunRecord(target)
        ended = _ended(merged)
        stale = [target.segment(s) for s in merged.journals if _is_redundant(s, original, merged)]
        stale += [target.heartbeat(w) for w in included & ended if not source.heartbeat(w).exists()]
        run_all(self._destination.remove, [path for path in stale if path.exists()])
        return is_unchanged and ended >= _ended(original) - late

    def _copy_points(self, original: RunRecord, copy: RunRecord, writers: set[WriterId]) -> bool:
        """Copy each writer's segments in order. Return False if one was compacted meanwhile."""
        by_writer: dict[WriterId, list[SegmentId]] = {}
        for segment in sorted(original.journals.union(*original.tables.values())):
            if segment.writer in writers:
                by_writer.setdefault(segment.writer, []).append(segment)
        were_as_listed = []

        def copy_in_order(segments: list[SegmentId]) -> None:
            for segment in segments:
                were_as_listed.append(self._copy_segment(original, copy, segment))

        self._destination.run_all(copy_in_order, by_writer.values())
        return all(were_as_listed)

    def _copy_segment(self, original: RunRecord, copy: RunRecord, segment: SegmentId) -> bool:
        """Return False if the segment has turned into tables since it was listed."""
        source, target = original.paths, copy.paths
        is_as_listed = True
        if segment in original.journals:
            path, to = source.segment(segment), target.segment(segment)
            copied_bytes = max(size_of(to), _compacted_size(copy, segment))
            try:
                if path.stat().st_size > copied_bytes:
                    self._extend(target, to, source.read_bytes(path))
            except FileNotFoundError:
                is_as_listed = False
        event = original.compacted.get(segment)
        is_fuller = _compacted_size(original, segment) >= _compacted_size(copy, segment)
        for table in TABLES:
            if segment in original.tables[table] or not is_as_listed:
                path, to = source.table_file(table, segment), target.table_file(table, segment)
                # A table that has no digest yet may fill a gap, but not replace anything.
                may_replace = is_fuller and event is not None and size_of(to) != size_of(path)
                if packs.exists(path) and (may_replace or not packs.exists(to)):
                    sha256 = event.tables.get(table) if event else None
                    self._copy_file(source.fetch(path), to, sha256)
        return is_as_listed

    def _copy_object(self, store: StorePaths, sha256: str) -> None:
        """Do nothing for an input or a reference, whose bytes no store holds."""
        store.refresh_objects(sha256)
        to = self._destination.paths.object(sha256)
        for path in store.places_of(sha256):
            with contextlib.suppress(FileNotFoundError):
                if path.stat().st_size > size_of(to):
                    self._copy_file(store.fetch(path), to, sha256)
                return

    def _extend(self, target: RunPaths, to: Path, data: bytes) -> None:
        """Replace a growing file of `target` with `data`, if `data` continues it."""
        try:
            present = target.read_bytes(to)
        except FileNotFoundError:
            present = b""
        if data.startswith(present):
            self._destination.write(to, data)
        elif not present.startswith(data):
            store = self._destination.paths
            name = f"{store}/{to.relative_to(store.root)}"
            self._refuse(to, f"{name} differs from its source. Delete whichever is damaged.")

    def _copy_file(self, path: Path, to: Path, sha256: str | None) -> None:
        try:
            if path not in self._refused:
                self._destination.copy(path, to, sha256)
        except UncopyableFileError as error:
            self._refuse(path, f"{path} {error}, and was not copied.")

    def _refuse(self, path: Path, message: str) -> None:
        self._refused.add(path)
        warn(message)


def _ended(record: RunRecord) -> set[WriterId]:
    return {writer for writer, log in record.writers.items() if log.end is not None}


def _is_redundant(segment: SegmentId, original: RunRecord, merged: RunRecord) -> bool:
    """Tell whether the destination's tables hold all that its copy of this journal does."""
    event = merged.compacted.get(segment)
    if event is None:
        return False
    size = size_of(merged.paths.segment(segment))
    # A whole segment that the source keeps beside its tables is damaged, and stays.
    was_unlinked = segment in original.compacted and segment not in original.journals
    is_covered = size < event.size_bytes or (size == event.size_bytes and was_unlinked)
    return is_covered and all(
        packs.exists(merged.paths.table_file(t, segment)) for t in event.tables
    )


def _compacted_size(record: RunRecord, segment: SegmentId) -> int:
    event = record.compacted.get(segment)
    return event.size_bytes if event else -1
