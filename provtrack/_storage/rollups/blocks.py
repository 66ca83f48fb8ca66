"""Turns a segment's metrics into matrices, each of the series that the same calls logged."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from provtrack._format.layouts import KEY_WORDS, NO_STEP, Layout
from provtrack._storage.tables.columns import (
    Floats,
    Ints,
    Mask,
    codes,
    from_numpy,
    is_constant,
    run_starts,
    to_numpy,
    validity,
)

Key = tuple[str, str | None]  # a series' name and context
COLUMNS = ("name", "context", "seq", "time", "step", "value")  # that blocks are made of


class Block(NamedTuple):
    """Consecutive calls of one writer. `values` has a row for each key, and a column a call."""

    keys: Sequence[Key]
    seq: Ints
    time: Ints  # in microseconds
    step: Ints  # `NO_STEP` where the call gave none
    values: Floats

    def calls(self, which: slice | Ints) -> "Block":
        columns = self.seq[which], self.time[which], self.step[which], self.values[:, which]
        return Block(self.keys, *columns)


def blocks_of_table(rows: pa.Table) -> Iterator[Block]:
    """Split rows that are grouped by series, and in logging order within each."""
    if rows.num_rows == 0:
        return
    starts = _series_starts(rows)
    sizes = np.diff(starts, append=rows.num_rows)
    labels = rows.select(["name", "context"]).take(from_numpy(starts)).to_pydict()
    keys = list(zip(labels["name"], labels["context"], strict=True))
    seq, time, step, value = (to_numpy(rows[name]) for name in ("seq", "time", "step", "value"))
    if rows["step"].null_count:
        step = np.where(validity(rows["step"]), step, NO_STEP)

    for first, end in pairwise([*run_starts(sizes, seq[starts]).tolist(), len(starts)]):
        size = int(sizes[first])
        seqs = seq[starts[first] : starts[end - 1] + size].reshape(-1, size)
        changes = first + 1 + np.flatnonzero((seqs[1:] != seqs[:-1]).any(axis=1))
        for low, high in pairwise([first, *changes.tolist(), end]):
            calls = slice(starts[low], starts[low] + size)
            values = value[starts[low] : starts[high - 1] + size].reshape(-1, size)
            yield Block(keys[low:high], seq[calls], time[calls], step[calls], values)


def _series_starts(rows: pa.Table) -> Ints:
    """Comparing each name with the next is several times as fast as numbering the names."""
    names = rows["name"]
    changed = np.ones(rows.num_rows, bool)
    changed[1:] = to_numpy(pc.not_equal(names.slice(1), names.slice(0, rows.num_rows - 1)))
    if not is_constant(rows["context"]):
        changed[run_starts(codes(rows["context"]))] = True
    return np.flatnonzero(changed)


def blocks_of_journal(bodies: Mapping[bytes, list[memoryview]]) -> list[Block]:
    """Take the records of a journal, which are such matrices already.

    Raises ValueError if any of them does not fit its layout.
    """
    blocks = []
    for text, parts in bodies.items():
        keys, is_int = _metrics_of(text)
        width = KEY_WORDS + len(keys)
        if any(len(part) % (8 * width) for part in parts) and keys:
            raise ValueError("a block ends inside a record")
        if keys and any(parts):
            words = np.frombuffer(b"".join(parts), "<i8").reshape(-1, width).T
            (seq, time_ns, step), raw = words[:KEY_WORDS], words[KEY_WORDS:]
            values = raw.view(np.float64)
            if is_int.any():
                values = np.where(is_int[:, None], raw, values)
            blocks.append(Block(keys, seq, time_ns // 1000, step, values))
    distinct = set().union(*(block.keys for block in blocks))
    if len(distinct) < sum(len(block.keys) for block in blocks):
        blocks = _one_for_each_series(blocks)
    return list(map(_in_logging_order, blocks))


@functools.lru_cache(256)
def _metrics_of(text: bytes) -> tuple[list[Key], Mask]:
    """Return a layout's series, and which of them are integers. Other tables have none."""
    layout = Layout.model_validate_json(text)
    if layout.table != "metrics":
        return [], np.zeros(0, bool)
    if "s" in layout.types:
        raise ValueError("the layout does not fit its table")
    is_int = np.frombuffer(layout.types.encode(), "S1") == b"q"
    return [(name, layout.context) for name in layout.names], is_int


def _one_for_each_series(blocks: list[Block]) -> list[Block]:
    """Regroup blocks that share series, as when some calls add a name or change a value's type."""
    places: dict[Key, list[tuple[int, int]]] = {}
    for number, block in enumerate(blocks):
        for row, key in enumerate(block.keys):
            places.setdefault(key, []).append((number, row))
    together: dict[tuple[int, ...], list[Key]] = {}
    for key, of_key in places.items():
        together.setdefault(tuple(number for number, _ in of_key), []).append(key)

    result = []
    for numbers, keys in together.items():
        parts = []
        for index, number in enumerate(numbers):
            block, rows = blocks[number], [places[key][index][1] for key in keys]
            parts.append((block.seq, block.time, block.step, block.values[rows]))
        columns = (np.concatenate(column, axis=-1) for column in zip(*parts, strict=True))
        result.append(Block(keys, *columns))
    return result


def _in_logging_order(block: Block) -> Block:
    if (block.seq[1:] >= block.seq[:-1]).all():
        return block
    return block.calls(np.argsort(block.seq, kind="stable"))
