"""Non-negative ridge regression of batch means on who was in each batch, with no matrix."""

import numpy as np

from provtrack._analysis.outliers.calls import Numbers
from provtrack._storage.tables.columns import Floats, Ints, Mask

# The penalty pulls each sample towards 0 as hard as this many ordinary visits would.
_PRIOR_VISITS = 2.0
_TOLERANCE = 1e-3
_MAX_ITERATIONS = 100


class Membership:
    """Which samples each batch held, at four bytes an entry."""

    def __init__(
        self, chunks: list[tuple[Ints, Numbers]], batch: Ints, *, n_batches: int, n_samples: int
    ) -> None:
        """A chunk is its calls' sizes and their samples. `batch` is each call's, or -1 for none."""
        self._n_batches, self.n_samples = n_batches, n_samples
        self._batch = np.where(batch < 0, n_batches, batch)
        self._chunks = chunks
        self.sizes = self._of_calls(np.concatenate([sizes for sizes, _ in chunks]))

    def by_batch(self, of_samples: Floats) -> Floats:
        """For each batch, return the sum over its samples."""
        sums = [
            np.add.reduceat(of_samples.take(samples), np.cumsum(sizes) - sizes)
            for sizes, samples in self._chunks
        ]
        return self._of_calls(np.concatenate(sums))

    def by_sample(self, of_batches: Floats) -> Floats:
        """For each sample, return the sum over its batches."""
        of_calls = np.append(of_batches, 0.0)[self._batch]
        result, at = np.zeros(self.n_samples), 0
        for sizes, samples in self._chunks:
            np.add.at(result, samples, np.repeat(of_calls[at : at + len(sizes)], sizes))
            at += len(sizes)
        return result

    def _of_calls(self, values: Floats | Ints) -> Floats:
        return np.bincount(self._batch, values, self._n_batches + 1)[:-1].astype(float, copy=False)


def fit(members: Membership, means: Floats, is_used: Mask) -> Floats:
    """Find the x >= 0 for which each batch's mean x, plus one constant, is nearest to its `means`.

    There are usually more samples than batches. What makes that solvable is that most samples are
    at 0 and a few far above it. A batch counts by its size, since a small one's mean is noisy.
    """
    sizes = np.maximum(members.sizes, 1)
    weight = np.where(is_used, sizes, 0.0)
    penalty = _PRIOR_VISITS / sizes[is_used].mean()

    def spread(of_batches: Floats) -> Floats:
        centred = of_batches - np.average(of_batches, weights=weight)
        return members.by_sample(np.where(is_used, centred, 0.0))

    # Projected gradient descent with Barzilai-Borwein steps, scaled by the Hessian's diagonal.
    diagonal = members.by_sample(is_used / sizes) + penalty
    x, gradient, step_size = np.zeros(members.n_samples), -spread(means), 1.0
    for _ in range(_MAX_ITERATIONS):
        downhill = gradient / diagonal
        if np.abs(np.minimum(x, downhill)).max() <= _TOLERANCE * x.max():
            break
        move = -np.minimum(x, step_size * downhill)
        change = spread(members.by_batch(move) / sizes) + penalty * move
        curvature = (move * change).sum()
        if curvature <= 0:  # The move is too small to square.
            break
        length = min(1.0, -(gradient * move).sum() / curvature)
        x += length * move
        gradient += length * change
        step_size = (move * move * diagonal).sum() / curvature
    return x
