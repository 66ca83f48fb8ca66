"""Uses a saved rollup as an index of who logs what, so that a read of the records can skip files.

It matters where ranks log series of their own, as each stage of a pipeline does for its layers.
"""

from collections.abc import Sequence

from provtrack._format.paths import SegmentId
from provtrack._storage.rollups import saving
from provtrack._storage.rollups.chunk_files import ChunkFiles
from provtrack._storage.run import RunRecord


def segments_without(record: RunRecord, names: Sequence[str]) -> set[SegmentId]:
    """Name the segments that are known to hold none of these metrics. It builds no rollup."""
    rollup = saving.load(record.paths, ChunkFiles(saving.folder_of(record.paths)))
    wanted, damaged = set(names), set(rollup.damaged)
    ranks: set[int] = set()
    for key in rollup.grouping.numbers:
        if key[0] in wanted:
            group = rollup.grouping.find(key)
            if group is None:
                return set()
            ranks |= group.ranks
    return {
        segment
        for segment, event in record.compacted.items()
        if segment.writer.rank not in ranks
        and rollup.read_bytes.get(str(segment)) == event.size_bytes
        and segment not in record.journals
        and str(segment) not in damaged
    }
