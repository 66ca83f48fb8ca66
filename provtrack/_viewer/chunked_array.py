"""A long column as it was read, in pieces. Joining them takes nearly as long as reading them."""

from typing import Any, Literal, cast

import numpy as np
import numpy.typing as npt
import pyarrow as pa

Array = npt.NDArray[Any]
MAX_JOINED = 1 << 16


def as_array(column: pa.ChunkedArray) -> Array:
    """If it is long, a stand-in that can be indexed and searched, and given to NumPy whole."""
    if column.num_chunks < 2 or len(column) <= MAX_JOINED:
        return cast(Array, column.to_numpy())
    return cast(Array, _Pieces(column))


class _Pieces:
    def __init__(self, column: pa.ChunkedArray) -> None:
        self._column = column
        self.dtype, self.nbytes = column.slice(0, 1).to_numpy().dtype, column.nbytes

    def __len__(self) -> int:
        return len(self._column)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._column.to_numpy(), dtype)

    def __getitem__(self, at: int | slice | Array) -> Any:
        if isinstance(at, slice):
            return as_array(self._column[at])
        if not isinstance(at, np.ndarray):
            return self._column[at].as_py()
        if len(at) > MAX_JOINED:
            return np.asarray(self)[at]
        return np.array([self[place] for place in at.tolist()], self.dtype)

    def searchsorted(self, values: Any, side: Literal["left", "right"], sorter: None) -> Any:
        """What `np.searchsorted` calls."""
        pieces = (piece.to_numpy(zero_copy_only=False) for piece in self._column.chunks)
        return sum(piece.searchsorted(values, side) for piece in pieces)
