"""Sharded saves that a rank did not live to complete, or has yet to."""

from collections import Counter
from collections.abc import Sequence

from provtrack._storage.artifacts import ArtifactEntry
from provtrack._storage.run import RunRecord


def missing_ranks(record: RunRecord, items: Sequence[ArtifactEntry]) -> list[list[int]]:
    """For each item, the ranks whose shards it seems to lack.

    No event says that a save is complete, and not every rank need have a shard. So a save is held
    against the last whole one of its name in that attempt, and only the ranks that neither finished
    nor went on to a later save are doubted. Of a checkpoint saved only once, each should have one.
    """
    missing: list[list[int]] = [[] for _ in items]
    series: dict[tuple[int, str], list[int]] = {}
    for index, item in enumerate(items):
        if item.event.shard:
            series.setdefault((item.attempt, item.event.name), []).append(index)
    for (attempt, _), indices in series.items():
        writers = record.attempts[attempt - 1].ranks
        unfinished = {each.id.rank for each in writers if each.summary.status != "finished"}
        counts = {i: Counter(part.writer.rank for part in items[i].parts) for i in indices}
        last_save = {rank: index for index in indices for rank in counts[index]}
        whole, *later = indices
        if not later and items[whole].event.kind == "checkpoint":
            missing[whole] = sorted(unfinished - counts[whole].keys())
        for index in later:
            fewer = unfinished & (counts[whole] - counts[index]).keys()
            if not _has_as_many_files(items[index], items[whole]):
                missing[index] = sorted(rank for rank in fewer if last_save[rank] <= index)
            whole = whole if missing[index] else index
    return missing


def _has_as_many_files(item: ArtifactEntry, other: ArtifactEntry) -> bool:
    """As it has where every rank logs the whole folder, and one of them has done so."""
    if item.content is None or other.content is None:
        return False
    return (item.content.n_files or 0) >= (other.content.n_files or 0)
