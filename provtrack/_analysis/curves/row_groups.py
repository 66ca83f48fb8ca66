"""A table's rows, by the values of some of its columns."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Label = tuple[Any, ...]


class RowGroups(Mapping[Label, pa.Table]):
    """Maps each group's keys to its rows. Groups and rows keep the order that they had."""

    def __init__(self, rows: pa.Table, *keys: str) -> None:
        numbered = rows.select(keys).append_column("row", pa.array(np.arange(rows.num_rows)))
        groups = numbered.group_by(keys, use_threads=False).aggregate([("row", "list")])
        self._rows = rows.take(pc.list_flatten(groups["row_list"])).combine_chunks()
        self.nbytes: int = self._rows.nbytes
        sizes = pc.list_value_length(groups["row_list"]).to_numpy()
        labels = zip(*(groups[key].to_pylist() for key in keys), strict=True)
        starts_and_sizes = zip(sizes.cumsum() - sizes, sizes, strict=True)
        self._slices = dict(zip(labels, starts_and_sizes, strict=True))

    def __getitem__(self, label: Label) -> pa.Table:
        return self._rows.slice(*self._slices[label])

    def __iter__(self) -> Iterator[Label]:
        return iter(self._slices)

    def __len__(self) -> int:
        return len(self._slices)
