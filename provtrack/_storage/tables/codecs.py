"""Decodes journal records into columns, with one codec for each encoding in the registry."""

import json
import math
import struct
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from provtrack._format import layouts
from provtrack._format.layouts import KEY_WORDS, Layout
from provtrack._format.tables import TABLES, Encoding
from provtrack._storage.tables.columns import Ints, from_bytes, from_lists, from_numpy, from_strings

# The fields of a layout that, with the name, tell series apart. Each may be a table's column.
LABELS = ("context", "dtype", "host", "device", "scope", "parent")
_PNG_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}  # by channels: grey, RGB, RGBA

# Layouts, each with its records. Fixed-width records stay bytes, and any other is a tuple of its
# seq, time, step and value.
Blocks = list[tuple[Layout, list[Any]]]


class Rows(NamedTuple):
    """One table's rows in a segment, column by column."""

    series: Ints  # each row's number in the `SeriesIndex`
    keys: Ints  # three arrays: seq, time and step
    values: dict[str, pa.Array]


class SeriesIndex:
    """Numbers a table's series in the order in which they first appear."""

    def __init__(self) -> None:
        self.numbers: dict[tuple[str | None, ...], int] = {}  # by name and `LABELS`

    def numbers_of(self, layout: Layout) -> list[int]:
        labels = [getattr(layout, label) for label in LABELS]
        names = [None] if _has_only_ids(layout) else layout.names
        return [self.numbers.setdefault((name, *labels), len(self.numbers)) for name in names]


class Codec(NamedTuple):
    accepts: Callable[[Layout], bool]
    read_block: Callable[[Layout, memoryview], list[Any]]  # raises ValueError if it is malformed
    to_rows: Callable[[Blocks, SeriesIndex], Rows]


def codec_of(table: str) -> Codec:
    return _CODECS[TABLES[table].encoding]


def _read_scalars(layout: Layout, body: memoryview) -> list[Any]:
    return _read_fixed_width(body, 8 * (KEY_WORDS + len(layout.names)))


def _scalar_rows(blocks: Blocks, index: SeriesIndex) -> Rows:
    """Decode all records of one width as one matrix, so that nothing loops over the rows."""
    if len(blocks) == 1 and "q" not in blocks[0][0].types:
        return _float_rows(*blocks[0], index)
    by_width: dict[int, list[tuple[list[int], str, bytes]]] = {}
    for layout, records in blocks:
        block = index.numbers_of(layout), layout.types, b"".join(records)
        by_width.setdefault(len(layout.names), []).append(block)
    parts = []
    for width, same_width in by_width.items():
        numbers, types, bodies = zip(*same_width, strict=True)
        words = np.frombuffer(b"".join(bodies), "<i8").reshape(-1, KEY_WORDS + width).T
        counts = [len(body) // (8 * (KEY_WORDS + width)) for body in bodies]
        is_int = np.frombuffer("".join(types).encode(), "S1").reshape(-1, width) == b"q"
        series = np.repeat(np.array(numbers, np.int32).T, counts, axis=1).ravel()
        is_int = np.repeat(is_int.T, counts, axis=1).ravel()
        parts.append((series, np.tile(words[:KEY_WORDS], width), words[KEY_WORDS:].ravel(), is_int))
    series, keys, raw, is_int = _concatenate_columns(parts)
    value = np.where(is_int, raw, raw.view(np.float64)) if is_int.any() else raw.view(np.float64)
    return Rows(series, keys, {"value": from_numpy(value), "int_value": from_numpy(raw, is_int)})


def _float_rows(layout: Layout, records: list[Any], index: SeriesIndex) -> Rows:
    """Take the usual case, of one layout of floats, in the fewest steps."""
    width = len(layout.names)
    words = np.frombuffer(b"".join(records), "<i8").reshape(-1, KEY_WORDS + width).T
    series: Any = np.array(index.numbers_of(layout), np.int32).repeat(words.shape[1])
    keys = words[:KEY_WORDS, None].repeat(width, axis=1).reshape(KEY_WORDS, -1)
    raw = words[KEY_WORDS:].ravel()
    no_integers = pa.nulls(len(raw), pa.int64())
    return Rows(series, keys, {"value": from_numpy(raw.view(np.float64)), "int_value": no_integers})


def _read_texts(layout: Layout, body: memoryview) -> list[Any]:
    return [(*key, str(payload, "utf-8")) for *key, payload in layouts.sized_records(body)]


def _text_rows(blocks: Blocks, index: SeriesIndex) -> Rows:
    series, keys, texts = _split_records(blocks, index)
    return Rows(series, keys, {"value": from_strings(texts)})


def _read_arrays(layout: Layout, body: memoryview) -> list[Any]:
    records = []
    for *key, payload in layouts.sized_records(body):
        shape, data = layouts.split_array_payload(payload)
        number_type = "<f8" if layout.types == "d" else "<i8"
        elements = _read_strings(data) if layout.types == "s" else np.frombuffer(data, number_type)
        if min(shape, default=0) < 0 or len(elements) != math.prod(shape):
            raise ValueError("an array does not fill its shape")
        records.append((*key, (shape, layout.types, elements)))
    return records


def _array_rows(blocks: Blocks, index: SeriesIndex) -> Rows:
    series, keys, arrays = _split_records(blocks, index)

    def of_types(letters: str) -> tuple[list[Any], list[int | None]]:
        """Return the arrays of these types, and each row's length: None for another type."""
        chosen = [elements for _, letter, elements in arrays if letter in letters]
        lengths = [len(elements) if letter in letters else None for _, letter, elements in arrays]
        return chosen, lengths

    def number_lists(rows: list[Any], lengths: list[int | None], dtype: type) -> pa.Array:
        return from_lists(from_numpy(np.concatenate([np.empty(0, dtype), *rows])), lengths)

    texts, text_lengths = of_types("s")
    shapes = [np.array(shape, np.int64) for shape, _, _ in arrays]
    values = {
        "value": number_lists(*of_types("dq"), np.float64),
        "int_value": number_lists(*of_types("q"), np.int64),
        "text_value": from_lists(from_strings([s for row in texts for s in row]), text_lengths),
        "shape": number_lists(shapes, [len(shape) for shape in shapes], np.int64),
    }
    return Rows(series, keys, values)


def _read_images(layout: Layout, body: memoryview) -> list[Any]:
    records = []
    for *key, payload in layouts.sized_records(body):
        (height, width, channels), pixels = layouts.split_array_payload(payload)
        records.append((*key, (_encode_png(bytes(pixels), height, width, channels), height, width)))
    return records


def _encode_png(pixels: bytes, height: int, width: int, channels: int) -> bytes:
    """Encode 8-bit pixels, which takes too few lines to justify an imaging library."""
    stride = width * channels
    fills_image = min(height, width) >= 1 and len(pixels) == height * stride
    if channels not in _PNG_COLOUR_TYPES or not fills_image:
        raise ValueError("the pixels do not fill the image")
    rows = b"".join(b"\0" + pixels[at : at + stride] for at in range(0, len(pixels), stride))
    header = struct.pack(">IIBBBBB", width, height, 8, _PNG_COLOUR_TYPES[channels], 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows, 3), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def _image_rows(blocks: Blocks, index: SeriesIndex) -> Rows:
    series, keys, images = _split_records(blocks, index)
    files, heights, widths = zip(*images, strict=True)
    height, width = from_numpy(np.array(heights, np.int64)), from_numpy(np.array(widths, np.int64))
    return Rows(series, keys, {"value": from_bytes(files), "height": height, "width": width})


def _read_phases(layout: Layout, body: memoryview) -> list[Any]:
    return _read_fixed_width(body, layouts.PHASE_RECORD.size)


def _phase_rows(blocks: Blocks, index: SeriesIndex) -> Rows:
    bodies = [b"".join(records) for _, records in blocks]
    counts = [len(body) // layouts.PHASE_RECORD.size for body in bodies]
    words = np.frombuffer(b"".join(bodies), "<i8").reshape(sum(counts), -1).T
    series = np.repeat([index.numbers_of(layout)[0] for layout, _ in blocks], counts)
    host_s, device_s = words[KEY_WORDS:].view(np.float64)
    device = from_numpy(device_s, ~np.isnan(device_s))
    values = {"duration_s": from_numpy(host_s), "device_duration_s": device}
    return Rows(series, words[:KEY_WORDS].copy(), values)


def _read_samples(layout: Layout, body: memoryview) -> list[Any]:
    records = []
    n_columns = 0 if _has_only_ids(layout) else len(layout.names)
    for *key, payload in layouts.sized_records(body):
        count = int.from_bytes(payload[:8], "little")
        values_bytes = 8 * n_columns * count
        values, data = payload[8 : 8 + values_bytes], payload[8 + values_bytes :]
        ids = _read_strings(data) if layout.dtype == "str" else np.frombuffer(data, "<i8")
        if len(ids) != count or len(values) != values_bytes:
            raise ValueError("the samples and their values differ in number")
        if count:
            records.append((*key, (ids, np.frombuffer(values, "<f8").reshape(n_columns, count))))
    return records


def _sample_rows(blocks: Blocks, index: SeriesIndex) -> Rows:
    parts = []
    texts: list[str] = []
    for layout, records in blocks:
        ids, columns = zip(*(record[KEY_WORDS] for record in records), strict=True)
        keys = np.array([record[:KEY_WORDS] for record in records], np.int64).T
        keys = np.repeat(keys, list(map(len, ids)), axis=1)
        size, is_text, has_values = keys.shape[1], layout.dtype == "str", not _has_only_ids(layout)
        if is_text:  # a text id is held as its place in `texts` until the rows are joined
            sample = np.arange(size, dtype=np.int64) + len(texts)
            texts += [text for call in ids for text in call]
        else:
            sample = np.concatenate(ids)
        values = np.concatenate(columns, axis=1) if has_values else np.zeros((1, size))
        for number, column in zip(index.numbers_of(layout), values, strict=True):
            constants = [np.full(size, value) for value in (np.int32(number), is_text, has_values)]
            parts.append((*constants, keys, sample, column))
    series, is_text, has_values, keys, sample, value = _concatenate_columns(parts)
    text = from_strings(texts).take(from_numpy(sample, is_text))
    id_columns = {"sample": from_numpy(sample, ~is_text), "sample_text": text}
    return Rows(series, keys, {**id_columns, "value": from_numpy(value, has_values)})


def _has_only_ids(layout: Layout) -> bool:
    return layout.table == "samples" and layout.names == [""]


def _has_one_name(layout: Layout) -> bool:
    return len(layout.names) == 1


def _has_name_and_dtype(layout: Layout) -> bool:
    return _has_one_name(layout) and bool(layout.dtype)


def _read_fixed_width(body: memoryview, record_bytes: int) -> list[Any]:
    if len(body) % record_bytes:
        raise ValueError("a block ends inside a record")
    return [body] if body else []


def _read_strings(data: memoryview) -> list[str]:
    strings = json.loads(bytes(data))
    if not isinstance(strings, list) or not all(isinstance(text, str) for text in strings):
        raise ValueError("a list of strings holds something else")
    "".join(strings).encode()  # raises for a lone surrogate, which JSON can spell and Arrow cannot
    return strings


def _split_records(blocks: Blocks, index: SeriesIndex) -> tuple[Ints, Ints, list[Any]]:
    """Split records that are tuples into their series numbers, their keys and their values."""
    series, keys, values = [], [], []
    for layout, records in blocks:
        series += index.numbers_of(layout) * len(records)
        keys += [record[:KEY_WORDS] for record in records]
        values += [record[KEY_WORDS] for record in records]
    return np.array(series, np.int64), np.array(keys, np.int64).T.copy(), values


def _concatenate_columns(parts: list[Any]) -> list[Any]:
    """Join parts that are each a tuple of the same columns. A single part is not copied."""
    if len(parts) == 1:
        return list(parts[0])
    return [np.concatenate(column, axis=-1) for column in zip(*parts, strict=True)]


_CODECS: dict[Encoding, Codec] = {
    "scalars": Codec(lambda layout: "s" not in layout.types, _read_scalars, _scalar_rows),
    "text": Codec(_has_one_name, _read_texts, _text_rows),
    "array": Codec(_has_name_and_dtype, _read_arrays, _array_rows),
    "image": Codec(_has_one_name, _read_images, _image_rows),
    "phase": Codec(_has_one_name, _read_phases, _phase_rows),
    "samples": Codec(lambda layout: True, _read_samples, _sample_rows),
}
