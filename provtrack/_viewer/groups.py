"""A table's rows, by the values of some of its columns."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Label = tuple[Any, ...]


class Groups(Mapping[Label, pa.Table]):
    """Groups, and the rows within each, keep the order that they had."""

    def __init__(self, rows: pa.Table, *keys: str) -> None:
        numbered = rows.select(keys).append_column("row", pa.array(np.arange(rows.num_rows)))
        groups = numbered.group_by(keys, use_threads=False).aggregate([("row", "list")])
        self._rows = rows.take(pc.list_flatten(groups["row_list"])).combine_chunks()
        self.nbytes: int = self._rows.nbytes
        sizes = pc.list_value_length(groups["row_list"]).to_numpy()
        labels = zip(*(groups[key].to_pylist() for key in keys), strict=True)
        self._places = dict(
            zip(labels, zip(sizes.cumsum() - sizes, sizes, strict=True), strict=True)
        )

    def __getitem__(self, label: Label) -> pa.Table:
        return self._rows.slice(*self._places[label])

    def __iter__(self) -> Iterator[Label]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
