"""The records inside journal blocks, and the layout that says how to read them.

Every record starts with three int64: seq, time in nanoseconds, and step. What follows
depends on the encoding that `tables.py` gives the table:

- `scalars`: one float64 (`d`) or int64 (`q`) for each name.
- `text`: a length (u32) and UTF-8.
- `array`: a length (u32), the number of dimensions and each dimension (int64), and the
  elements in row-major order: float64 (`d`), int64 (`q`), or a JSON list of strings (`s`).
- `image`: as `array`, of bytes, with the dimensions height, width and channels.
- `phase`: the host's seconds and the device's (float64; NaN for none).
- `samples`: a length (u32), the number of samples (int64), that many float64 for each name,
  and the ids: int64, or a JSON list of strings. The name `""` stands for no values.
"""

import json
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, model_validator

from provtrack._format.record import Record
from provtrack._format.tables import CONSOLE_CONTEXT, TABLES, Table
from provtrack._format.text import escape

NO_STEP = -(2**63)
KEY_WORDS = 3  # seq, time and step
_MAX_DIMENSIONS = 128
PHASE_RECORD = struct.Struct("<qqqdd")
_SIZED = struct.Struct("<qqqI")

if TYPE_CHECKING:
    _TableName = str
else:
    _TableName = Literal[*TABLES]


class Layout(Record):
    """Describes the records of one journal block."""

    table: _TableName
    names: list[str] = Field(min_length=1)
    types: str = Field(pattern="^[dqs]+$", description="One letter for each name.")
    context: str | None = None
    dtype: str | None = Field(default=None, description="An array's type as it was logged.")
    host: str | None = None
    device: str | None = None
    scope: str | None = None
    parent: str | None = Field(default=None, description="The phase that encloses this one.")

    @model_validator(mode="after")
    def _check_one_type_per_name(self) -> Self:
        if len(self.names) != len(self.types):
            raise ValueError("names and types differ in length")
        return self


def encode_layout(table: str, names: Sequence[str], types: str, **labels: str | None) -> bytes:
    fields = {key: escape(text) for key, text in labels.items() if text is not None}
    layout = {"table": table, "names": [escape(name) for name in names], "types": types, **fields}
    return json.dumps(layout, separators=(",", ":")).encode()


def _layout_prefixes(is_wanted: Callable[[Table], bool]) -> tuple[bytes, ...]:
    return tuple(b'{"table":"%s"' % name.encode() for name in TABLES if is_wanted(TABLES[name]))


_USER_SCALARS = _layout_prefixes(lambda t: t.is_logged_by_user and t.encoding == "scalars")
_SAMPLED = _layout_prefixes(lambda t: not t.is_logged_by_user)
_CONSOLE = b'"context":"%s"' % CONSOLE_CONTEXT.encode()


def logged_values(layout: bytes, record: bytes) -> int:
    """Count the user's values in a record, so that a loss can be reported."""
    # A logging call may come here, so the layout is told by its first bytes and is not parsed.
    if layout.startswith(_USER_SCALARS):
        return len(record) // 8 - KEY_WORDS
    return 0 if layout.startswith(_SAMPLED) else 1


def is_progress(layout: bytes) -> bool:
    """Tell whether a record shows that the script is working, as a stat or a print does not."""
    return not layout.startswith(_SAMPLED) and _CONSOLE not in layout


def scalar_record(types: str) -> struct.Struct:
    return struct.Struct("<qqq" + types)


def samples_record(count: int, columns: int) -> struct.Struct:
    """Make the struct of samples with integer ids: the key, length, count, values and ids."""
    return struct.Struct(f"{_SIZED.format}q{columns * count}d{count}q")


def sized_record(seq: int, time_ns: int, step: int, payload: bytes) -> bytes:
    return _SIZED.pack(seq, time_ns, step, len(payload)) + payload


def sized_records(body: memoryview) -> Iterator[tuple[int, int, int, memoryview]]:
    """Yield the seq, time, step and payload of each record that `sized_record` made."""
    position = 0
    while position < len(body):
        seq, time_ns, step, length = _SIZED.unpack_from(body, position)
        position += _SIZED.size + length
        if position > len(body):
            raise ValueError("the record runs past its block")
        yield seq, time_ns, step, body[position - length : position]


def array_payload(shape: Sequence[int], elements: bytes) -> bytes:
    return struct.pack(f"<{len(shape) + 1}q", len(shape), *shape) + elements


def split_array_payload(payload: memoryview) -> tuple[tuple[int, ...], memoryview]:
    (dimensions,) = struct.unpack_from("<q", payload)
    if not 0 <= dimensions <= _MAX_DIMENSIONS:
        raise ValueError("no array has that many dimensions")
    return struct.unpack_from(f"<{dimensions}q", payload, 8), payload[8 * (dimensions + 1) :]
