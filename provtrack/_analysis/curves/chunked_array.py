"""Leaves a long column in its chunks, since joining them takes nearly as long as reading them."""

from typing import Any, Literal, cast

import numpy as np
import numpy.typing as npt
import pyarrow as pa

Array = npt.NDArray[Any]
MAX_JOINED = 1 << 16


def as_array(column: pa.ChunkedArray) -> Array:
    """Convert the column. A long one becomes a view that can be indexed and searched like one."""
    if column.num_chunks < 2 or len(column) <= MAX_JOINED:
        return cast(Array, column.to_numpy())
    return cast(Array, _ChunkedView(column))


class _ChunkedView:
    def __init__(self, column: pa.ChunkedArray) -> None:
        self._column = column
        self.dtype, self.nbytes = column.slice(0, 1).to_numpy().dtype, column.nbytes

    def __len__(self) -> int:
        return len(self._column)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._column.to_numpy(), dtype)

    def __getitem__(self, index: int | slice | Array) -> Any:
        if isinstance(index, slice):
            return as_array(self._column[index])
        if not isinstance(index, np.ndarray):
            return self._column[index].as_py()
        if len(index) > MAX_JOINED:
            return np.asarray(self)[index]
        return np.array([self[row] for row in index.tolist()], self.dtype)

    def searchsorted(self, values: Any, side: Literal["left", "right"], sorter: None) -> Any:
        """`np.searchsorted` calls this."""
        chunks = (chunk.to_numpy(zero_copy_only=False) for chunk in self._column.chunks)
        return sum(chunk.searchsorted(values, side) for chunk in chunks)
