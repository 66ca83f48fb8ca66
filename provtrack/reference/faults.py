"""Faults that the demo plants on request, for `outliers` and `stragglers` to find."""

import statistics
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils.data import TensorDataset

__all__: list[str] = []


def flip_labels(split: TensorDataset, count: int, seed: int) -> list[int]:
    """Give `count` samples another digit's label, and return their ids."""
    ids, _, labels = split.tensors
    generator = torch.Generator().manual_seed(seed)
    rows = torch.randperm(len(labels), generator=generator)[: max(count, 0)]
    labels[rows] = (labels[rows] + torch.randint(1, 10, rows.shape, generator=generator)) % 10
    return sorted(ids[rows].tolist())


class SlowLoader:
    """Stands in for `iter`, and delays each batch by a fifth of a recent step's duration."""

    def __init__(self) -> None:
        self._steps_s: deque[float] = deque([0.0], maxlen=15)

    def __call__(self, loader: Iterable[Any]) -> Iterator[Any]:
        for batch in loader:
            time.sleep(statistics.median(self._steps_s) / 5)
            began = time.perf_counter()
            yield batch
            self._steps_s.append(time.perf_counter() - began)
