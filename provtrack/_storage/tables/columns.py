"""Converts, groups and filters Arrow columns, without copying a long one whole.

Conversions go by way of buffers: `pyarrow.array` and `to_numpy` import pandas where it is
installed, which would put half a second and a hundred megabytes into the training process.
`pyarrow.compute` is imported where it is used, since reading one series seldom needs it.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_MAX_DICTIONARY_ENTRIES = 256
# In a shorter chunk, looking for one value costs more than it saves.
_MIN_ROWS_TO_SHRINK = 4096
_MIN_ROWS_IN_A_CHUNK = 256
_OFTEN_CONSTANT = ("name", "context", "rank", "int_value")
_NUMPY_TYPES: dict[int, np.dtype[Any]] = {
    pa.int64().id: np.dtype("i8"),
    pa.float64().id: np.dtype("f8"),
}


def from_numpy(values: NDArray[Any], valid: Mask | None = None, kind: Any = None) -> pa.Array:
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    kind = kind or _arrow_type(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [_validity(valid), data])


_arrow_type = functools.cache(pa.from_numpy_dtype)


def from_strings(strings: Sequence[str | None]) -> pa.Array:
    encoded = [None if text is None else text.encode() for text in strings]
    return from_bytes(encoded, pa.string())


def from_bytes(cells: Sequence[bytes | None], kind: Any = None) -> pa.Array:
    valid = np.array([cell is not None for cell in cells], bool)
    data = [cell or b"" for cell in cells]
    buffers = [_validity(valid), _offsets(map(len, data)), pa.py_buffer(b"".join(data))]
    return pa.Array.from_buffers(kind or pa.binary(), len(cells), buffers)


def from_labels(labels: Sequence[str | None], rows: NDArray[Any]) -> pa.Array:
    """Make a column of `labels[row]` for each row, dictionary-encoded if there are few labels."""
    texts = dict.fromkeys(label for label in labels if label is not None)
    distinct: dict[str | None, int] = {text: number for number, text in enumerate(texts)}
    if len(distinct) > _MAX_DICTIONARY_ENTRIES:  # Parquet repeats it in every row group
        return from_strings(labels).take(from_numpy(rows))
    indices = np.array([distinct.get(label, -1) for label in labels], np.int16)[rows]
    dictionary = from_strings(list(distinct))
    return pa.DictionaryArray.from_arrays(from_numpy(indices, indices >= 0), dictionary, safe=False)


def label_column(labels: Sequence[str | None], rows: NDArray[Any]) -> pa.Array:
    """Make a plain column of `labels[row]` for each row, where the rows are sorted."""
    if len(rows) and (rows[0] == rows[-1] or len(set(labels)) == 1):
        return repeated_label(labels[rows[0]], len(rows))
    return from_strings(labels).take(from_numpy(rows))


def repeated_label(label: str | None, n_rows: int) -> pa.Array:
    if label is None:
        return pa.nulls(n_rows, pa.string())
    return pa.repeat(_label_scalar(label), n_rows)


@functools.lru_cache(256)
def _label_scalar(label: str) -> pa.Scalar:
    return from_strings([label])[0]


def from_lists(elements: pa.Array, lengths: Sequence[int | None]) -> pa.Array:
    valid = np.array([length is not None for length in lengths], bool)
    buffers = [_validity(valid), _offsets(length or 0 for length in lengths)]
    return pa.Array.from_buffers(
        pa.list_(elements.type), len(lengths), buffers, children=[elements]
    )


def to_numpy(column: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """View a numeric or time column as a read-only array. A null's value there is arbitrary."""
    array = _as_array(column)
    dtype = _NUMPY_TYPES.get(array.type.id)
    if dtype is None and pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.int8())).view(bool)
    if dtype is None:
        letter = "f" if pa.types.is_floating(array.type) else "i"
        dtype = np.dtype(f"{letter}{array.type.byte_width}")
    if len(array) == 0:
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def validity(column: pa.Array | pa.ChunkedArray) -> Mask:
    if column.null_count == 0:
        return np.ones(len(column), bool)
    return to_numpy(column.is_valid())


def is_in(column: pa.ChunkedArray, strings: Sequence[str | None]) -> pa.ChunkedArray:
    import pyarrow.compute as pc

    return pc.is_in(column, value_set=from_strings(strings))


def codes(*columns: pa.ChunkedArray) -> Ints:
    """Number the rows, so that two get one number if they are equal in all these columns."""
    combined = np.zeros(len(columns[0]), np.int64)
    varying = [column for column in columns if column.null_count < len(column)]
    if not varying:
        return combined
    for column in varying:
        is_encoded = pa.types.is_dictionary(column.type)
        encoded = _as_array(column if is_encoded else column.dictionary_encode())
        combined *= len(encoded.dictionary) + 1
        combined += np.where(validity(encoded), to_numpy(encoded.indices) + 1, 0)
    # Numbered in the order of first appearance, looking only at where the value changes.
    starts = run_starts(combined)
    numbers = to_numpy(from_numpy(combined[starts]).dictionary_encode().indices)
    return np.repeat(numbers.astype(np.int64), np.diff(starts, append=len(combined)))


def run_starts(*keys: NDArray[Any]) -> Ints:
    """Find where each run of rows with equal keys begins."""
    changed = np.zeros(len(keys[0]), bool)
    changed[:1] = True
    for key in keys:
        changed[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(changed)


def group(*keys: NDArray[Any]) -> tuple[Ints, Ints, Ints]:
    """Return the stable order that sorts rows by the keys, and each group's start and size."""
    order = np.lexsort(keys[::-1])
    starts = run_starts(*(key[order] for key in keys))
    return order, starts, np.diff(starts, append=len(order))


def positions(*keys: NDArray[Any]) -> Ints:
    """Count, for each row, the earlier rows that have the same keys."""
    order, starts, sizes = group(*keys)
    result = np.empty(len(order), np.int64)
    result[order] = np.arange(len(order)) - np.repeat(starts, sizes)
    return result


def with_column(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, column)


def empty_table(schema: pa.Schema) -> pa.Table:
    return pa.Table.from_batches([], schema)


def _as_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    if column.num_chunks == 0:
        return pa.nulls(0, column.type)
    return column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks)


def _bits(mask: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def _validity(valid: Mask | None) -> pa.Buffer | None:
    return None if valid is None or np.count_nonzero(valid) == len(valid) else _bits(valid)


def _offsets(lengths: Iterable[int]) -> pa.Buffer:
    return pa.py_buffer(np.cumsum([0, *lengths]).astype(np.int32))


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
        if rows.num_rows < _MIN_ROWS_TO_SHRINK:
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


def distinct_names(rows: pa.Table) -> list[str]:
    column = rows["name"]
    return list((column.slice(0, 1) if is_constant(column) else column.unique()).to_pylist())


def with_label(rows: pa.Table, label: str, wanted: Sequence[str]) -> pa.Table:
    """Select the rows whose `label` column, `name` or `context`, has one of the wanted values."""
    column = rows[label]
    if rows.num_rows and is_constant(column):
        return rows if column[0].as_py() in wanted else rows.slice(0, 0)
    import pyarrow.compute as pc

    mask = is_in(column, wanted)
    return rows if pc.all(mask).as_py() else rows.filter(mask)


def filter_rows(rows: pa.Table, mask: Mask) -> pa.Table:
    """Filter as `rows.filter` does, but without copying a chunk that loses no row."""
    n_chunks = rows.column(0).num_chunks
    if n_chunks > 1 and rows.num_rows < n_chunks * _MIN_ROWS_IN_A_CHUNK:
        return rows.combine_chunks().filter(from_numpy(mask))  # faster than so many filters
    batches, start = [], 0
    for batch in rows.to_batches():
        batch_mask = mask[start : start + batch.num_rows]
        batches.append(batch if batch_mask.all() else batch.filter(from_numpy(batch_mask)))
        start += batch.num_rows
    return pa.Table.from_batches(batches, rows.schema)
