"""Copies a store's records into another store, which may hold other ranks of the same runs.

Files are named by writer and only grow, so a merge is a union in which the longer file wins.
They go in the order in which they were written: objects, each writer's points, and then events.
"""

import contextlib
import functools
from pathlib import Path

from provtrack._errors import warn
from provtrack._format.paths import TABLES, RunPaths, SegmentId, StorePaths, WriterId
from provtrack._maintenance.destination import Destination, RefusedError, size_of
from provtrack._storage.artifacts import read_artifacts
from provtrack._storage.references import read_event_files, referenced_digests
from provtrack._storage.run import RunRecord

_MAX_PASSES = 3


class Sync:
    """Stopped at any point, it leaves the destination readable; run again, it goes on."""

    def __init__(self, destination: Destination) -> None:
        self._to = destination
        self._refused: set[Path] = set()
        self.references = 0  # outputs that were logged without their bytes

    @property
    def damaged(self) -> int:
        return len(self._refused)

    def copy_run(self, source: RunPaths) -> None:
        target = self._to.paths.run(source.id)
        with self._to.admitting(target, writers := source.writers()):
            for _ in range(_MAX_PASSES):
                if self._pass(source, target, writers):
                    break
        self._to.finish(source, target)
        saves = (item for item in read_artifacts(RunRecord(source)) if item.event.role == "output")
        self.references += sum(not item.stored for item in saves)

    def _pass(self, source: RunPaths, target: RunPaths, writers: set[WriterId]) -> bool:
        """Returns False if a segment was compacted, or a writer ended, in the meantime."""
        # Read first and written last, so that no event arrives ahead of its points or objects.
        events = {n: d for n, d in read_event_files(source).items() if WriterId.of(n) in writers}
        digests = sorted(referenced_digests(source.store, events.values()))
        copy_object = functools.partial(self._object, source.store)
        self._to.each(copy_object, digests)
        theirs, ours = RunRecord(source), RunRecord(target)
        # One that has joined since the start waits for the next sync, which will announce it.
        joined = source.writers() - writers
        segments: dict[WriterId, list[SegmentId]] = {w: [] for w in theirs.writers.keys() - joined}
        for segment in sorted(theirs.journals.union(*theirs.tables.values())):
            segments.get(segment.writer, []).append(segment)
        kept_still: list[bool] = []
        self._to.each(
            lambda own: kept_still.extend([self._segment(theirs, ours, each) for each in own]),
            filter(None, segments.values()),
        )
        beats = {w: (source.heartbeat(w), target.heartbeat(w)) for w in segments}
        over = _ended(theirs) | _ended(ours)
        self._to.each(lambda w: self._to.beat(theirs.writers[w], *beats[w]), beats.keys() - over)
        grown = [name for name in events if len(events[name]) > size_of(target.events / name)]
        self._to.each(
            lambda name: self._extend(target.events / name, events[name]), filter(events.get, grown)
        )
        self._to.each(copy_object, digests)  # again, in case `gc` has been at the destination

        merged = RunRecord(target)
        ended = _ended(merged)
        spent = [target.segment(s) for s in merged.journals if _is_spent(theirs, merged, s)]
        spent += [to for w, (path, to) in beats.items() if w in ended and not path.exists()]
        self._to.each(self._to.remove, [path for path in spent if path.exists()])
        return all(kept_still) and ended >= _ended(theirs) - joined

    def _segment(self, theirs: RunRecord, ours: RunRecord, segment: SegmentId) -> bool:
        """Returns False if it has turned into tables since it was listed."""
        source, target, is_as_listed = theirs.paths, ours.paths, True
        if segment in theirs.journals:
            have = max(size_of(target.segment(segment)), _compacted_size(ours, segment))
            try:
                if source.segment(segment).stat().st_size > have:
                    self._extend(target.segment(segment), source.segment(segment).read_bytes())
            except FileNotFoundError:
                is_as_listed = False
        event = theirs.compacted.get(segment)
        is_fuller = _compacted_size(theirs, segment) >= _compacted_size(ours, segment)
        for table in TABLES:
            if segment in theirs.tables[table] or not is_as_listed:
                path, to = source.table_file(table, segment), target.table_file(table, segment)
                # With no digest yet, it may fill a gap but not replace anything.
                may_replace = is_fuller and event is not None and size_of(to) != size_of(path)
                if path.exists() and (may_replace or not to.exists()):
                    self._copy(path, to, event.tables.get(table) if event else None)
        return is_as_listed

    def _object(self, store: StorePaths, sha256: str) -> None:
        # Not found: an input or a reference, whose bytes no store holds.
        for path in store.places_of(sha256):
            with contextlib.suppress(FileNotFoundError):
                if path.stat().st_size > size_of(to := self._to.paths.object(sha256)):
                    self._copy(path, to, sha256)
                return

    def _extend(self, to: Path, data: bytes) -> None:
        with contextlib.suppress(FileNotFoundError):
            if not data.startswith(have := to.read_bytes()):
                if not have.startswith(data):
                    name = f"{self._to.paths}/{to.relative_to(self._to.paths.root)}"
                    remedy = "Delete whichever is damaged"
                    self._refuse(to, f"{name} differs from its source. {remedy}.")
                return
        self._to.write(to, data)

    def _copy(self, path: Path, to: Path, sha256: str | None) -> None:
        try:
            if path not in self._refused:
                self._to.copy(path, to, sha256)
        except RefusedError as error:
            self._refuse(path, f"{path} {error}, and was not copied.")

    def _refuse(self, path: Path, message: str) -> None:
        self._refused.add(path)
        warn(message)


def _ended(record: RunRecord) -> set[WriterId]:
    return {writer for writer, log in record.writers.items() if log.end is not None}


def _is_spent(theirs: RunRecord, merged: RunRecord, segment: SegmentId) -> bool:
    """Whether the destination's tables hold all that its copy of this journal does."""
    if (event := merged.compacted.get(segment)) is None:
        return False
    size = size_of(merged.paths.segment(segment))
    # A whole segment that the source keeps beside its tables is damaged, and stays.
    was_unlinked = segment in theirs.compacted and segment not in theirs.journals
    is_covered = size < event.size_bytes or (size == event.size_bytes and was_unlinked)
    return is_covered and all(merged.paths.table_file(t, segment).exists() for t in event.tables)


def _compacted_size(record: RunRecord, segment: SegmentId) -> int:
    event = record.compacted.get(segment)
    return event.size_bytes if event else -1
