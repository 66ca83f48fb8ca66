"""Compares the fingerprints of the ranks' weights."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from provtrack._format.events import Fingerprint, Mesh
from provtrack._storage.writers import WriterLog

# Ranks that differ only in these dimensions do the same work, on other data or other shards.
_SAME_WORK = (
    *("dp", "data", "ddp", "fsdp", "hsdp", "replica", "shard", "batch"),
    *("tp", "tensor", "cp", "context", "sp", "sequence", "ep", "expert"),
)
Stage = tuple[tuple[str, int], ...]  # a rank's coordinates in the other dimensions, such as `pp`


class Replicas(NamedTuple):
    """Ranks of one stage whose weights were equal before their first step."""

    ranks: list[int]
    fingerprints: list[dict[int, Fingerprint]]  # by rank, at each count that all of them reached

    @property
    def first_parted(self) -> int | None:
        """The index from which the fingerprints differ for good. Ranks may average now and then."""
        index = len(self.fingerprints)
        while len({each.checksum for each in self.fingerprints[index - 1].values()}) > 1:
            index -= 1
        return index if index < len(self.fingerprints) else None


def stages_of(ranks: Iterable[WriterLog]) -> dict[Stage, list[WriterLog]]:
    """Group an attempt's ranks by the work that they do. With no mesh, they are one group."""
    places = {rank: rank.of(Mesh)[-1].coordinates if rank.of(Mesh) else {} for rank in ranks}
    are_sizes = len(places) > 1 and len({tuple(place.items()) for place in places.values()}) == 1
    stages: dict[Stage, list[WriterLog]] = {}
    for rank, place in places.items():
        if are_sizes:
            place = _place_in_shape(rank.id.rank, place)
        stage = tuple(item for item in place.items() if not item[0].lower().startswith(_SAME_WORK))
        stages.setdefault(tuple(sorted(stage)), []).append(rank)
    return stages


def _place_in_shape(rank: int, sizes: dict[str, int]) -> dict[str, int]:
    """Every rank gave the same mesh, so that is its shape. Lay the ranks out as torch does."""
    place = {}
    for name, size in reversed(sizes.items()):
        rank, place[name] = divmod(rank, max(size, 1))
    return place


def find_replicas(ranks: Iterable[WriterLog]) -> Iterator[Replicas]:
    """Yield each set of replicas in an attempt, once for each optimiser."""
    for stage in stages_of(ranks).values():
        by_start: dict[object, dict[int, dict[int, Fingerprint]]] = {}
        for rank in stage:
            by_optimiser: dict[int, dict[int, Fingerprint]] = {}
            for event in rank.of(Fingerprint):
                by_optimiser.setdefault(event.optimiser, {})[event.count] = event
            for optimiser, by_count in by_optimiser.items():
                if 0 in by_count:
                    key = optimiser, by_count[0].checksum
                    by_start.setdefault(key, {})[rank.id.rank] = by_count
        for by_rank in by_start.values():
            if len(by_rank) > 1:
                counts = sorted(set.intersection(*map(set, by_rank.values())))
                rows = [{rank: by_rank[rank][count] for rank in by_rank} for count in counts]
                # Weights that have all gone to NaN are equal again, and say nothing.
                rows[1:] = [r for r in rows[1:] if any(e.norm is not None for e in r.values())]
                yield Replicas(sorted(by_rank), rows)
