"""Series that have always been logged by the same calls, and so share their steps and times.

Their positions run on from one attempt to the next, and are cut into chunks.
"""

import bisect
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from provtrack._format.paths import SegmentId
from provtrack._storage.rollups.blocks import Block
from provtrack._storage.rollups.chunk import Calls, Chunk, StepsDifferError
from provtrack._storage.rollups.chunk_files import ChunkFiles, StoredChunk
from provtrack._storage.tables.columns import Ints

CELLS_PER_CHUNK = 1 << 20
MIN_POSITIONS, MAX_POSITIONS = 128, 1 << 17  # of a chunk


class IrregularError(Exception):
    """The group's points cannot be matched by position, so readers must use the records."""


class OutdatedError(Exception):
    """The records have changed in a way that cannot be added. The rollup must be built again."""


class Cursor(NamedTuple):
    """How far one rank has been read in one attempt."""

    writer: str  # its nonce
    n_calls: int
    last_seq: int
    segment: int  # the last that had any of these calls
    n_calls_in_segment: int


@dataclass
class Group:
    """A chunk is in memory while it is being added to, and otherwise on disk."""

    series: Ints  # their numbers, in rising order
    chunks: list[Chunk | StoredChunk] = field(default_factory=list)
    # The first position of each chunk, and then the one at which the last will be full.
    chunk_starts: list[int] = field(default_factory=lambda: [0])
    attempt_starts: dict[int, int] = field(default_factory=dict)  # by rising number
    ranks: set[int] = field(default_factory=set)
    cursors: dict[tuple[int, int], Cursor] = field(default_factory=dict)  # by attempt and rank

    @property
    def size(self) -> int:
        """The number of positions."""
        return self.chunk_starts[-2] + self.chunks[-1].size if self.chunks else 0

    def part(self, series: Ints) -> "Group":
        """Make a group of some of the series. Chunks on disk are shared."""
        rows = np.searchsorted(self.series, series)
        chunks = [each.of_rows(rows) if isinstance(each, Chunk) else each for each in self.chunks]
        starts = self.chunk_starts.copy(), self.attempt_starts.copy()
        return Group(series, chunks, *starts, self.ranks.copy(), self.cursors.copy())

    def calls(self, index: int, files: ChunkFiles) -> Calls:
        chunk = self.chunks[index]
        return chunk.calls if isinstance(chunk, Chunk) else files.calls(chunk)

    def load(self, index: int, files: ChunkFiles, series: Ints) -> Chunk:
        """Return a copy of one chunk, with these series alone."""
        chunk = self.chunks[index]
        if isinstance(chunk, Chunk):
            return chunk.of_rows(np.searchsorted(self.series, series))
        return files.chunk(chunk, series)

    def add(
        self, block: Block, attempt: int, segment: SegmentId, files: ChunkFiles, *, is_whole: bool
    ) -> int:
        """Add a block that has a row for each series, and return how many bytes that took.

        `is_whole` says that the block starts with its segment, of which a part may have been added.
        """
        writer = segment.writer
        cursor = self.cursors.get((attempt, writer.rank)) or Cursor(writer.nonce, 0, -1, -1, 0)
        if cursor.writer == writer.nonce and segment.number < cursor.segment:
            raise OutdatedError
        n_known = cursor.n_calls_in_segment if cursor.segment == segment.number else 0
        if is_whole and n_known:
            if block.seq[n_known - 1 : n_known].tolist() != [cursor.last_seq]:
                raise IrregularError
            block = block.calls(slice(n_known, None))
        n_calls = len(block.seq)
        if n_calls == 0:
            return 0
        # A worker that logs its rank's series, a retried write, or a name twice in one call.
        is_in_order = block.seq[0] > cursor.last_seq and (block.seq[1:] > block.seq[:-1]).all()
        if cursor.writer != writer.nonce or not is_in_order:
            raise IrregularError

        start = self._start_of(attempt, cursor.n_calls + n_calls) + cursor.n_calls
        try:
            n_bytes = self._add_at(start, block, writer.rank, files)
        except StepsDifferError:
            raise IrregularError from None
        self.ranks.add(writer.rank)
        self.cursors[attempt, writer.rank] = Cursor(
            writer.nonce,
            cursor.n_calls + n_calls,
            int(block.seq[-1]),
            segment.number,
            n_known + n_calls,
        )
        return n_bytes

    def _start_of(self, attempt: int, n_calls: int) -> int:
        """Return an attempt's first position. It must have room for `n_calls` before the next."""
        newest = next(reversed(self.attempt_starts), 0)
        if attempt >= newest:
            return self.attempt_starts.setdefault(attempt, self.size)
        end = next(start for number, start in self.attempt_starts.items() if number > attempt)
        start = self.attempt_starts.get(attempt, end)
        if start + n_calls > end:
            raise OutdatedError
        return start

    def _add_at(self, start: int, block: Block, rank: int, files: ChunkFiles) -> int:
        position, end, n_bytes = start, start + len(block.seq), 0
        while position < end:
            index = bisect.bisect_right(self.chunk_starts, position) - 1
            if index == len(self.chunks):
                size = min(max(CELLS_PER_CHUNK // len(self.series), MIN_POSITIONS), MAX_POSITIONS)
                self.chunks.append(Chunk.empty(len(self.series)))
                self.chunk_starts.append(position + size)
            chunk, (first, limit) = self.chunks[index], self.chunk_starts[index : index + 2]
            if isinstance(chunk, Chunk):
                n_bytes -= chunk.nbytes
            else:
                chunk = self.chunks[index] = files.chunk(chunk, self.series)
            calls = block.calls(slice(position - start, limit - start))
            chunk.add(position - first, calls, rank, limit - first)
            n_bytes += chunk.nbytes
            position = limit
        return n_bytes
