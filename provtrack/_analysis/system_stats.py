"""Sums up the sampled CPU, memory and GPU stats of a run."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from provtrack._storage.tables.columns import codes, from_numpy, group, to_numpy


@dataclass(frozen=True)
class StatSummary:
    """One system stat, over all its readings on all ranks and devices."""

    name: str
    scope: str | None
    count: int
    mean: float
    max: float


def summarise_stats(rows: pa.Table) -> list[StatSummary]:
    if rows.num_rows == 0:
        return []
    order, starts, _ = group(codes(rows["name"], rows["scope"]))
    labels = rows.select(["name", "scope"]).take(from_numpy(order[starts])).to_pylist()
    readings = np.split(to_numpy(rows["value"])[order], starts[1:])
    return [
        StatSummary(**label, count=len(values), mean=float(values.mean()), max=float(values.max()))
        for label, values in zip(labels, readings, strict=True)
    ]
