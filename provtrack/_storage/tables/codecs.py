"""How each table's journal records become columns."""

import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from provtrack._format import layouts
from provtrack._format.layouts import KEY_WORDS, Layout
from provtrack._format.png import encode_png
from provtrack._format.tables import TABLES, Encoding
from provtrack._storage.tables.columns import Ints, from_bytes, from_lists, from_numpy, from_strings

LABELS = ("context", "dtype", "host", "device", "scope", "parent")
# Each layout with its records: the bytes of fixed-width ones, else (seq, time, step, value) each.
Blocks = list[tuple[Layout, list[Any]]]


class Rows(NamedTuple):
    series: Ints
    keys: Ints  # one row each of seq, time and step
    values: dict[str, pa.Array]


class Series:
    """Numbers a table's series in the order in which they first appear."""

    def __init__(self) -> None:
        self.labels: dict[tuple[str | None, ...], int] = {}

    def of(self, layout: Layout) -> list[int]:
        rest = [getattr(layout, label) for label in LABELS]
        names = [None] if layout.table == "samples" and layout.names == [""] else layout.names
        return [self.labels.setdefault((name, *rest), len(self.labels)) for name in names]


def _scalar_records(layout: Layout, body: memoryview) -> list[Any]:
    return _fixed_records(body, 8 * (KEY_WORDS + len(layout.names)))


def _fixed_records(body: memoryview, size_bytes: int) -> list[Any]:
    if len(body) % size_bytes:
        raise ValueError("a block ends inside a record")
    return [body] if body else []


def _strings(data: memoryview) -> list[str]:
    strings = json.loads(bytes(data))
    if not isinstance(strings, list) or not all(isinstance(each, str) for each in strings):
        raise ValueError("a list of strings holds something else")
    "".join(strings).encode()  # JSON can spell a lone surrogate, and Arrow cannot
    return strings


def _text_records(layout: Layout, body: memoryview) -> list[Any]:
    return [(*key, str(payload, "utf-8")) for *key, payload in layouts.sized_records(body)]


def _array_records(layout: Layout, body: memoryview) -> list[Any]:
    records = []
    for *key, payload in layouts.sized_records(body):
        shape, data = layouts.split_array_payload(payload)
        number_type = "<f8" if layout.types == "d" else "<i8"
        elements = _strings(data) if layout.types == "s" else np.frombuffer(data, number_type)
        if min(shape, default=0) < 0 or len(elements) != math.prod(shape):
            raise ValueError("an array does not fill its shape")
        records.append((*key, (shape, layout.types, elements)))
    return records


def _scalars(blocks: Blocks, series: Series) -> Rows:
    """Records of one width are one matrix, however many layouts there are: no loop over rows."""
    by_width: dict[int, list[tuple[list[int], str, bytes]]] = {}
    for layout, records in blocks:
        body = b"".join(records)
        by_width.setdefault(len(layout.names), []).append((series.of(layout), layout.types, body))
    parts = []
    for width, same in by_width.items():
        numbers, types, bodies = zip(*same, strict=True)
        words = np.frombuffer(b"".join(bodies), "<i8").reshape(-1, KEY_WORDS + width).T
        counts = [len(body) // (8 * (KEY_WORDS + width)) for body in bodies]
        is_int = np.frombuffer("".join(types).encode(), "S1").reshape(-1, width) == b"q"
        parts.append(
            (
                np.repeat(np.array(numbers, np.int32).T, counts, axis=1).ravel(),
                np.tile(words[:KEY_WORDS], width),
                words[KEY_WORDS:].ravel(),
                np.repeat(is_int.T, counts, axis=1).ravel(),
            )
        )
    number, keys, raw, is_int = _joined(parts)
    value = np.where(is_int, raw, raw.view(np.float64)) if is_int.any() else raw.view(np.float64)
    return Rows(number, keys, {"value": from_numpy(value), "int_value": from_numpy(raw, is_int)})


def _sized(blocks: Blocks, series: Series) -> tuple[Ints, Ints, list[Any]]:
    numbers, keys, values = [], [], []
    for layout, records in blocks:
        numbers += series.of(layout) * len(records)
        keys += [record[:KEY_WORDS] for record in records]
        values += [record[KEY_WORDS] for record in records]
    return np.array(numbers, np.int64), np.array(keys, np.int64).T.copy(), values


def _texts(blocks: Blocks, series: Series) -> Rows:
    numbers, keys, texts = _sized(blocks, series)
    return Rows(numbers, keys, {"value": from_strings(texts)})


def _arrays(blocks: Blocks, series: Series) -> Rows:
    numbers, keys, arrays = _sized(blocks, series)
    shapes = [shape for shape, _, _ in arrays]
    cells = [(letter, elements) for _, letter, elements in arrays]

    def lists(letters: str, join: Callable[[list[Any]], pa.Array]) -> pa.Array:
        lengths = [len(elements) if letter in letters else None for letter, elements in cells]
        return from_lists(join([row for letter, row in cells if letter in letters]), lengths)

    dimensions = np.array([length for shape in shapes for length in shape], np.int64)
    values = {
        "value": lists("dq", lambda rows: from_numpy(np.concatenate([np.empty(0), *rows]))),
        "int_value": lists("q", lambda rows: from_numpy(np.concatenate([dimensions[:0], *rows]))),
        "text_value": lists("s", lambda rows: from_strings([s for row in rows for s in row])),
        "shape": from_lists(from_numpy(dimensions), [len(shape) for shape in shapes]),
    }
    return Rows(numbers, keys, values)


def _image_records(layout: Layout, body: memoryview) -> list[Any]:
    records = []
    for *key, payload in layouts.sized_records(body):
        (height, width, channels), pixels = layouts.split_array_payload(payload)
        records.append((*key, (encode_png(bytes(pixels), height, width, channels), height, width)))
    return records


def _images(blocks: Blocks, series: Series) -> Rows:
    numbers, keys, images = _sized(blocks, series)
    files, heights, widths = zip(*images, strict=True)
    sizes = {"height": from_numpy(np.array(heights)), "width": from_numpy(np.array(widths))}
    return Rows(numbers, keys, {"value": from_bytes(files), **sizes})


def _phase_records(layout: Layout, body: memoryview) -> list[Any]:
    return _fixed_records(body, layouts.PHASE_RECORD.size)


def _phases(blocks: Blocks, series: Series) -> Rows:
    bodies = [b"".join(records) for _, records in blocks]
    counts = [len(body) // layouts.PHASE_RECORD.size for body in bodies]
    words = np.frombuffer(b"".join(bodies), "<i8").reshape(sum(counts), -1).T
    host, device = words[KEY_WORDS:].view(np.float64)
    return Rows(
        np.repeat([series.of(layout)[0] for layout, _ in blocks], counts),
        words[:KEY_WORDS].copy(),
        {
            "duration_s": from_numpy(host),
            "device_duration_s": from_numpy(device, ~np.isnan(device)),
        },
    )


def _sample_records(layout: Layout, body: memoryview) -> list[Any]:
    records, columns = [], len(layout.names) - (layout.names == [""])
    for *key, payload in layouts.sized_records(body):
        count = int.from_bytes(payload[:8], "little")
        values, data = payload[8 : 8 + 8 * columns * count], payload[8 + 8 * columns * count :]
        ids = _strings(data) if layout.dtype == "str" else np.frombuffer(data, "<i8")
        if len(ids) != count or len(values) != 8 * columns * count:
            raise ValueError("the samples and their values differ in number")
        if count:
            records.append((*key, (ids, np.frombuffer(values, "<f8").reshape(columns, count))))
    return records


def _samples(blocks: Blocks, series: Series) -> Rows:
    parts = []
    texts: list[str] = []
    for layout, records in blocks:
        ids, columns = zip(*(record[KEY_WORDS] for record in records), strict=True)
        keys = np.array([record[:KEY_WORDS] for record in records], np.int64).T
        keys = np.repeat(keys, list(map(len, ids)), axis=1)
        size, is_text = keys.shape[1], layout.dtype == "str"
        # A text id is held as its place in `texts` until the rows are joined.
        numbers = np.arange(size) + len(texts) if is_text else np.concatenate(ids)
        texts += [text for call in ids for text in call] if is_text else []
        has_values = layout.names != [""]
        values = np.concatenate(columns, axis=1) if has_values else np.zeros((1, size))
        for number, column in zip(series.of(layout), values, strict=True):
            flags = (np.full(size, each) for each in (np.int32(number), is_text, has_values))
            parts.append((*flags, keys, numbers, column))
    number, is_text, has_values, keys, sample, value = _joined(parts)
    text = from_strings(texts).take(from_numpy(sample, is_text))
    own = {"sample": from_numpy(sample, ~is_text), "sample_text": text}
    return Rows(number, keys, {**own, "value": from_numpy(value, has_values)})


def _joined(parts: list[Any]) -> list[Any]:
    return [
        part[0] if len(part) == 1 else np.concatenate(part, axis=-1)
        for part in zip(*parts, strict=True)
    ]


class Codec(NamedTuple):
    fits: Callable[[Layout], bool]
    read: Callable[[Layout, memoryview], list[Any]]  # raises ValueError for a block that is unfit
    join: Callable[[Blocks, Series], Rows]


def _has_one_name(layout: Layout) -> bool:
    return len(layout.names) == 1


_CODECS: dict[Encoding, Codec] = {
    "scalars": Codec(lambda layout: "s" not in layout.types, _scalar_records, _scalars),
    "text": Codec(_has_one_name, _text_records, _texts),
    "array": Codec(lambda each: _has_one_name(each) and bool(each.dtype), _array_records, _arrays),
    "image": Codec(_has_one_name, _image_records, _images),
    "phase": Codec(_has_one_name, _phase_records, _phases),
    "samples": Codec(lambda layout: True, _sample_records, _samples),
}


def codec_of(table: str) -> Codec:
    return _CODECS[TABLES[table].encoding]
