"""The values that every tracker is given, and the check that they come back."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Series = tuple[ArrayLike, ArrayLike]  # steps and values, in logging order
_BATCH_CALLS = 1000


@dataclass(frozen=True)
class Workload:
    """Seeded uniform values. A shorter workload is the start of a longer one."""

    calls: int
    dtype: str = "float64"
    width: int = 10

    @property
    def names(self) -> list[str]:
        return [f"metric_{index}" for index in range(self.width)]

    @property
    def values(self) -> int:
        return self.calls * self.width

    def rows(self) -> Iterator[dict[str, float]]:
        """One mapping of Python floats a call, as `tensor.item()` gives, in constant memory."""
        names = self.names
        for batch in self._batches():
            for row in batch.tolist():
                yield dict(zip(names, row, strict=True))

    def check(self, name: str, series: Series, *, stored_as: str) -> None:
        """Raise unless every step came back once, with exactly its value in `stored_as`."""
        column = self.names.index(name)
        expected = np.concatenate([batch[:, column].astype(stored_as) for batch in self._batches()])
        steps, values = series
        if not (np.array_equal(steps, np.arange(self.calls)) and np.array_equal(values, expected)):
            raise ValueError(
                f"The {np.size(values):,} values read back for {name} are not "
                f"the {self.calls:,} that were logged."
            )

    def _batches(self) -> Iterator[NDArray[np.floating]]:
        random = np.random.default_rng(0)
        for done in range(0, self.calls, _BATCH_CALLS):
            shape = min(_BATCH_CALLS, self.calls - done), self.width
            yield random.random(shape).astype(self.dtype)
