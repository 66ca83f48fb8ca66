"""What a method finds out about each sample."""

from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from provtrack._storage.tables.columns import Floats, Ints, Mask

# Far beyond any loss that means something, and small enough to be squared.
MAX_LOSS = 1e100


@dataclass
class Failures:
    """The batches that had no finite loss at all."""

    count: int = 0
    of: int = 0
    first: tuple[int, int] | None = None  # a step and a rank

    def add(self, has_failed: Mask, step: Ints, rank: Ints) -> None:
        self.count += int(has_failed.sum())
        self.of += len(has_failed)
        if has_failed.any():
            at = step[has_failed].argmin()
            first = int(step[has_failed][at]), int(rank[has_failed][at])
            self.first = min(first, self.first or first)


class Scores(NamedTuple):
    ids: pa.Array
    score: Floats  # from finite losses; NaN where there were none
    visits: Ints
    non_finite: Ints
    is_blamed: Mask  # its loss was non-finite while another's in the batch was not
    failures: Failures
    mean: Floats | None = None  # of its own finite losses
    twins: Ints | None = None  # how many others were in exactly the same batches
