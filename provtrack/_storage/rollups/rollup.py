"""Brings a run's rollup up to date, by reading only the records that it lacks."""

import contextlib
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from provtrack._format import frames
from provtrack._format.paths import SegmentId
from provtrack._storage.rollups.blocks import COLUMNS, Block, blocks_of_journal, blocks_of_table
from provtrack._storage.rollups.chunk import Chunk
from provtrack._storage.rollups.chunk_files import ChunkFiles
from provtrack._storage.rollups.group import IrregularError, OutdatedError
from provtrack._storage.rollups.grouping import Grouping
from provtrack._storage.run import RunRecord
from provtrack._storage.tables.segments import read_segment, segments_by_writer, size_or_zero

MAX_MEMORY_BYTES = 256 << 20
WHOLE = -1  # in place of a size, for a segment that was read from its table before its event


@dataclass
class Rollup:
    """Its methods raise `OutdatedError` or `UnreadableChunkError`, and it is then of no use."""

    files: ChunkFiles
    grouping: Grouping = field(default_factory=Grouping)
    attempt_of: dict[str, int] = field(default_factory=dict)  # by writer
    read_bytes: dict[str, int] = field(default_factory=dict)  # by segment
    damaged: list[str] = field(default_factory=list)  # segments
    # Earlier attempts that had ended when their cursors were dropped.
    closed: list[int] = field(default_factory=list)
    n_unsaved_values: int = 0
    _memory_bytes: int = 0
    _own_files: set[str] = field(default_factory=set)  # written since the last save

    def update(self, record: RunRecord, deadline_s: float = math.inf) -> bool:
        """Add what is new. Return False if the monotonic clock reached `deadline_s` first."""
        self._check(record)
        for attempt, segment in self._unread(record):
            if time.monotonic() > deadline_s:
                return False
            n_reports = record.n_damage_reports
            if segment in record.compacted or not self._add_journal(record, attempt, segment):
                self._add_whole(record, attempt, segment)
            if record.n_damage_reports > n_reports and str(segment) not in self.damaged:
                self.damaged.append(str(segment))
            if self._memory_bytes > MAX_MEMORY_BYTES:
                self.write_chunks()
        self._close_attempts(record)
        return True

    def write_chunks(self) -> None:
        """Move all chunks from memory to disk."""
        places, chunks = [], []
        for group in self.grouping.groups.values():
            for index, chunk in enumerate(group.chunks):
                if isinstance(chunk, Chunk):
                    places.append((group, index))
                    chunks.append((chunk, group.chunk_starts[index], group.series))
        for (group, index), stored in zip(places, self.files.write(chunks), strict=True):
            group.chunks[index] = stored
            self._own_files.add(stored.file)
        self._memory_bytes = 0
        for name in self._own_files - self.file_names():
            self._own_files.remove(name)
            with contextlib.suppress(OSError):
                (self.files.folder / name).unlink()

    def file_names(self) -> set[str]:
        chunks = (chunk for group in self.grouping.groups.values() for chunk in group.chunks)
        return {chunk.file for chunk in chunks if not isinstance(chunk, Chunk)}

    def mark_saved(self) -> None:
        self.n_unsaved_values, self._own_files = 0, set()

    def _check(self, record: RunRecord) -> None:
        """Refuse a record whose attempts are others, or whose damage has been repaired."""
        now = {str(w.id): attempt.number for attempt in record.attempts for w in attempt.writers}
        if not self.attempt_of.items() <= now.items():
            raise OutdatedError
        for segment in filter(None, map(SegmentId.of, self.damaged)):
            n_reports = record.n_damage_reports
            read_segment(record, "metrics", segment)
            if record.n_damage_reports == n_reports:
                raise OutdatedError

    def _unread(self, record: RunRecord) -> Iterator[tuple[int, SegmentId]]:
        """Yield the segments that have more, with the writers of an attempt kept level.

        Any order gives the same answers, but in this one a chunk is seldom written twice.
        """
        segments = segments_by_writer(record, "metrics")
        for attempt in record.attempts:
            queue = []
            for writer in attempt.writers:
                unread = [s for s in segments.get(writer.id, ()) if self._has_more(record, s)]
                queue += [(index / len(unread), s) for index, s in enumerate(unread)]
            for _, segment in sorted(queue, key=lambda entry: (entry[0], entry[1].writer.rank)):
                yield attempt.number, segment

    def _has_more(self, record: RunRecord, segment: SegmentId) -> bool:
        n_read, compacted = self.read_bytes.get(str(segment)), record.compacted.get(segment)
        if n_read is None or n_read == WHOLE:
            return n_read is None
        if compacted is None:
            size_bytes = size_or_zero(record.paths.segment(segment))
            if size_bytes == 0:  # It has been compacted since the events were read.
                return True
        else:
            size_bytes = compacted.size_bytes
        if size_bytes < n_read:  # A power cut took what had been read.
            raise OutdatedError
        return size_bytes > n_read

    def _add_journal(self, record: RunRecord, attempt: int, segment: SegmentId) -> bool:
        """Add the frames that are new. Return False if the segment must be read as a table."""
        start, path = self.read_bytes.get(str(segment), 0), record.paths.segment(segment)
        try:
            data = record.paths.read_bytes(path, start)
            scan = frames.scan(data, source=path)
            blocks = blocks_of_journal(scan.bodies)
        except (OSError, ValueError):
            return False
        end, bad_ranges = len(data), scan.bad_ranges
        if bad_ranges and bad_ranges[-1][1] == end and record.writers[segment.writer].is_running:
            end = bad_ranges.pop()[0]  # The last frame is being written.
        if bad_ranges and bad_ranges[0][0] == 0 < start:  # A frame that was cut has been completed.
            raise OutdatedError
        if bad_ranges:
            read_segment(record, "metrics", segment)  # It describes the damage.
        self._add(blocks, attempt, segment, is_whole=False)
        self.read_bytes[str(segment)] = start + end
        return True

    def _add_whole(self, record: RunRecord, attempt: int, segment: SegmentId) -> None:
        blocks = blocks_of_table(read_segment(record, "metrics", segment, columns=COLUMNS))
        self._add(blocks, attempt, segment, is_whole=True)
        compacted = record.compacted.get(segment)
        self.read_bytes[str(segment)] = WHOLE if compacted is None else compacted.size_bytes

    def _add(
        self, blocks: Iterable[Block], attempt: int, segment: SegmentId, *, is_whole: bool
    ) -> None:
        for block in blocks:
            if attempt in self.closed:
                raise OutdatedError
            self.attempt_of[str(segment.writer)] = attempt
            self.n_unsaved_values += block.values.size
            for group, rows in self.grouping.divide(block, attempt, segment.writer.rank):
                try:
                    self._memory_bytes += group.add(
                        rows, attempt, segment, self.files, is_whole=is_whole
                    )
                except IrregularError:
                    self.grouping.drop(group)

    def _close_attempts(self, record: RunRecord) -> None:
        """Forget the cursors of attempts that will log no more, so that they do not pile up.

        A journal that is compacted later has the size that was read, and so is not read again.
        """
        ended = {
            attempt.number
            for attempt in record.attempts[:-1]
            if attempt.number not in self.closed
            and not any(writer.is_running for writer in attempt.writers)
        }
        if ended:
            self.closed += sorted(ended)
            for group in self.grouping.groups.values():
                group.cursors = {k: each for k, each in group.cursors.items() if k[0] not in ended}
