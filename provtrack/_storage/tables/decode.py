"""Turns a journal segment into tables, grouped by series and in logging order within each."""

import functools
import struct
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from provtrack._format import frames
from provtrack._format.layouts import NO_STEP, Layout
from provtrack._format.paths import SegmentId
from provtrack._format.tables import TABLES
from provtrack._storage.tables.codecs import LABELS, Blocks, Rows, SeriesIndex, codec_of
from provtrack._storage.tables.columns import Ints, from_labels, from_numpy, label_column
from provtrack._storage.tables.schemas import SCHEMAS, TIME, stored_schema

# Every row repeats its labels, so one far longer than any writer accepts would fill the memory.
_MAX_LABEL_CHARACTERS = 32_768
_SHORT_LAYOUT_BYTES = 1 << 14
_MALFORMED = (ValueError, struct.error, RecursionError)


@dataclass
class DecodedSegment:
    tables: dict[str, pa.Table]  # their labels may be dictionary-encoded
    size_bytes: int
    sealed: bool
    damage: list[str]
    torn: str | None  # an incomplete last frame, which is normal while the writer lives

    @property
    def is_whole(self) -> bool:
        """Tell whether this is provably all that was ever written to the segment."""
        return self.sealed and not self.damage


def decode_segment(
    data: bytes, segment: SegmentId, wanted: Container[str] = TABLES
) -> DecodedSegment:
    """Decode what is intact of the wanted tables. Damage is described, and not raised."""
    return _decode(data, segment, wanted, functools.partial(_build_table, segment))


def decode_stored(
    data: bytes, segment: SegmentId, table: str, names: Sequence[str] = ()
) -> DecodedSegment:
    """Decode one table straight into its `stored_schema`, keeping only `names`, if given."""
    return _decode(data, segment, [table], functools.partial(_build_stored, segment, names))


def _decode(
    data: bytes,
    segment: SegmentId,
    wanted: Container[str],
    build: Callable[[str, Blocks], pa.Table],
) -> DecodedSegment:
    place = f"journal/{segment}"
    scan = frames.scan(data, source=place)
    torn = None
    if scan.bad_ranges and scan.bad_ranges[-1][1] == len(data) and not scan.sealed:
        torn = f"{place} is cut short or damaged from byte {scan.bad_ranges.pop()[0]}"
    damage = [f"{place} is damaged in bytes {start} to {end}" for start, end in scan.bad_ranges[:5]]

    blocks: dict[str, Blocks] = {}
    for text, bodies in scan.bodies.items():
        try:
            layout = _short_layout(text) if len(text) < _SHORT_LAYOUT_BYTES else _parse_layout(text)
        except ValueError:
            damage.append(f"{place} holds records of an unknown layout")
            continue
        if layout.table not in wanted:
            continue
        records, read_block = [], codec_of(layout.table).read_block
        for body in bodies:
            try:
                records += read_block(layout, body)
            except _MALFORMED:
                damage.append(f"{place} holds {layout.table} that do not fit their layout")
        if records:
            blocks.setdefault(layout.table, []).append((layout, records))

    tables = {}
    for table in blocks:
        try:
            tables[table] = build(table, blocks[table])
        except ValueError:
            damage.append(f"{place} holds more {table} than fit in one table")
    return DecodedSegment(tables, len(data), scan.sealed, list(dict.fromkeys(damage)), torn)


def _parse_layout(text: bytes) -> Layout:
    layout = Layout.model_validate_json(text)
    labels = [*layout.names, *(getattr(layout, label) or "" for label in LABELS)]
    if not codec_of(layout.table).accepts(layout) or max(map(len, labels)) > _MAX_LABEL_CHARACTERS:
        raise ValueError("the layout does not fit its table")
    return layout


_short_layout = functools.lru_cache(256)(_parse_layout)  # every rank has the same ones


def _build_stored(segment: SegmentId, names: Sequence[str], table: str, blocks: Blocks) -> pa.Table:
    index, schema = SeriesIndex(), stored_schema(table)
    rows = codec_of(table).to_rows(blocks, index)
    if names:
        wanted = set(names)
        is_wanted = np.array([key[0] in wanted for key in index.numbers])
        if not is_wanted.all():
            rows = _take(rows, np.flatnonzero(is_wanted[rows.series]))
    rows = _in_order(rows)
    columns, column_names = _plain_columns(rows, segment), schema.names
    for position, label in enumerate(("name", *LABELS)):
        if label in column_names:
            columns[label] = label_column([key[position] for key in index.numbers], rows.series)
    return pa.Table.from_arrays([columns[name] for name in column_names], schema=schema)


def _plain_columns(rows: Rows, segment: SegmentId) -> dict[str, pa.Array]:
    seq, time, step = rows.keys
    time //= 1000  # nanoseconds to microseconds
    return {
        **rows.values,
        "step": from_numpy(step, step != NO_STEP),
        "rank": from_numpy(np.full(len(seq), segment.writer.rank, np.int32)),
        "time": from_numpy(time, kind=TIME),
        "seq": from_numpy(seq),
    }


def _in_order(rows: Rows) -> Rows:
    return rows if _is_in_order(rows) else _take(rows, np.lexsort((rows.keys[0], rows.series)))


def _take(rows: Rows, order: Ints) -> Rows:
    indices = from_numpy(order)
    values = {name: column.take(indices) for name, column in rows.values.items()}
    return Rows(rows.series[order], rows.keys[:, order], values)


def _build_table(segment: SegmentId, table: str, blocks: Blocks) -> pa.Table:
    index = SeriesIndex()
    rows = _in_order(codec_of(table).to_rows(blocks, index))
    writer, zeros = segment.writer, np.zeros(len(rows.series), np.int32)
    columns = {
        **_plain_columns(rows, segment),
        "writer": from_labels([str(writer)], zeros),
        "generation": from_numpy(zeros + writer.generation),
    }
    schema = SCHEMAS[table]
    for position, label in enumerate(("name", *LABELS)):
        if label in schema.names:
            columns[label] = from_labels([key[position] for key in index.numbers], rows.series)
    fields = [field.with_type(columns[field.name].type) for field in schema]
    return pa.Table.from_arrays([columns[name] for name in schema.names], schema=pa.schema(fields))


def _is_in_order(rows: Rows) -> bool:
    """Tell whether the rows need no sort, as is the case when every call had the same keys."""
    series, seq = rows.series, rows.keys[0]
    same = series[1:] == series[:-1]
    return bool(((series[1:] > series[:-1]) | (same & (seq[1:] >= seq[:-1]))).all())
