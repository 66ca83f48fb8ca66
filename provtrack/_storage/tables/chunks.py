"""Work on a long table a chunk at a time, so that no column is ever copied whole."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from provtrack._storage.tables.columns import Mask, from_numpy, is_in

# In a shorter chunk, looking for one value costs more than it saves.
_MIN_ROWS = 4096
_OFTEN_CONSTANT = ("name", "context", "rank", "int_value")


class ConstantColumns:
    """Shares one array among the columns that repeat a value: half of a long series' bytes."""

    def __init__(self) -> None:
        self._arrays: dict[tuple[pa.DataType, object], pa.Array] = {}

    def repeat(self, value: pa.Scalar, rows: int) -> pa.Array:
        key = value.type, value.as_py()
        array = self._arrays.get(key)
        if array is None or len(array) < rows:
            self._arrays[key] = array = pa.repeat(value, rows + rows // 8)
        return array.slice(0, rows)

    def shrink(self, rows: pa.Table) -> pa.Table:
        """Return the same rows, in as little memory as they can be filter_rows in."""
        if rows.num_rows < _MIN_ROWS:
            return rows
        return pa.Table.from_arrays(
            [self._shrink_column(name, rows[name]) for name in rows.column_names],
            schema=rows.schema,
        )

    def _shrink_column(self, name: str, column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        if name in _OFTEN_CONSTANT and is_constant(column):
            return self.repeat(column[0], len(column))
        if not pa.types.is_primitive(column.type):
            return column
        # Left in the pool that Parquet decodes into, it would pin twice its size.
        return pa.concat_arrays(column.chunks, pa.system_memory_pool())


def is_constant(column: pa.ChunkedArray) -> bool:
    """Tell whether all rows are equal. Comparing the column with itself, shifted, is a memcmp."""
    if column.null_count:
        return bool(column.null_count == len(column))
    return len(column) < 2 or bool(column.slice(1).equals(column.slice(0, len(column) - 1)))


def names_among(rows: pa.Table) -> list[str]:
    column = rows["name"]
    return list((column.slice(0, 1) if is_constant(column) else column.unique()).to_pylist())


def with_label(rows: pa.Table, label: str, wanted: Sequence[str]) -> pa.Table:
    """Select the rows whose `label` column, `name` or `context`, has one of the wanted values."""
    column = rows[label]
    if rows.num_rows and is_constant(column):
        return rows if column[0].as_py() in wanted else rows.slice(0, 0)
    mask = is_in(column, wanted)
    return rows if pc.all(mask).as_py() else rows.filter(mask)


def filter_rows(rows: pa.Table, mask: Mask) -> pa.Table:
    """Filter as `rows.filter` does, but without copying a chunk that loses no row."""
    batches, start = [], 0
    for batch in rows.to_batches():
        batch_mask = mask[start : start + batch.num_rows]
        batches.append(batch if batch_mask.all() else batch.filter(from_numpy(batch_mask)))
        start += batch.num_rows
    return pa.Table.from_batches(batches, rows.schema)
