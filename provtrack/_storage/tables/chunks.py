"""Work on a long table a chunk at a time, so that no column is ever copied whole."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from provtrack._storage.tables.columns import Mask, from_numpy, is_in

# In a shorter chunk, looking for one value costs more than it saves.
_MIN_ROWS = 4096
_OFTEN_CONSTANT = ("name", "context", "rank", "int_value")


class Constants:
    """Columns of one value, as slices of one array. They are half of a long series' bytes."""

    def __init__(self) -> None:
        self._arrays: dict[tuple[pa.DataType, object], pa.Array] = {}

    def repeat(self, value: pa.Scalar, rows: int) -> pa.Array:
        array = self._arrays.get(key := (value.type, value.as_py()))
        if array is None or len(array) < rows:
            self._arrays[key] = array = pa.repeat(value, rows + rows // 8)
        return array.slice(0, rows)

    def shrink(self, rows: pa.Table) -> pa.Table:
        """The same rows, in as little memory as they can be kept in."""
        if rows.num_rows < _MIN_ROWS:
            return rows
        return pa.Table.from_arrays(
            [self._shrunk(name, rows[name]) for name in rows.column_names], schema=rows.schema
        )

    def _shrunk(self, name: str, column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        if name in _OFTEN_CONSTANT and is_constant(column):
            return self.repeat(column[0], len(column))
        if not pa.types.is_primitive(column.type):
            return column
        # Left in the pool that Parquet decodes into, it would pin twice its size.
        return pa.concat_arrays(column.chunks, pa.system_memory_pool())


def is_constant(column: pa.ChunkedArray) -> bool:
    """Whether it equals itself moved by one row, which comes down to comparing memory."""
    if column.null_count:
        return bool(column.null_count == len(column))
    return len(column) < 2 or bool(column.slice(1).equals(column.slice(0, len(column) - 1)))


def names_among(rows: pa.Table) -> list[str]:
    column = rows["name"]
    return list((column.slice(0, 1) if is_constant(column) else column.unique()).to_pylist())


def with_label(rows: pa.Table, label: str, wanted: Sequence[str]) -> pa.Table:
    """The rows whose name, or context, is one of these."""
    column = rows[label]
    if rows.num_rows and is_constant(column):
        return rows if column[0].as_py() in wanted else rows.slice(0, 0)
    mask = is_in(column, wanted)
    return rows if pc.all(mask).as_py() else rows.filter(mask)


def kept(rows: pa.Table, mask: Mask) -> pa.Table:
    """As `rows.filter`, but a chunk that loses no row is not copied."""
    batches, start = [], 0
    for batch in rows.to_batches():
        own = mask[start : (start := start + batch.num_rows)]
        batches.append(batch if own.all() else batch.filter(from_numpy(own)))
    return pa.Table.from_batches(batches, rows.schema)
