"""A run's digest. Its method is a permanent promise, set out in docs/store-format.md."""

import hashlib
import json
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from provtrack._format.events import Member
from provtrack._format.manifest import directory_content
from provtrack._format.paths import WriterId

_UPKEEP = ("tags", "compacted")


def run_digest(digests: Mapping[str, str]) -> str:
    """That of a directory which held these files."""
    members = [Member(path=path, sha256=sha256) for path, sha256 in digests.items()]
    return directory_content(members).sha256


def events_digest(writer: WriterId, data: bytes) -> str | None:
    """None if the file has nothing that counts."""
    if writer.role == "e":
        data = b"".join(line for line in data.splitlines(keepends=True) if not _is_upkeep(line))
    return hashlib.sha256(data).hexdigest() if data else None


def _is_upkeep(line: bytes) -> bool:
    try:
        return json.loads(line)["type"] in _UPKEEP
    except (ValueError, LookupError, TypeError, RecursionError):
        return False


def rows_digest(rows: pa.Table) -> str:
    """The same for a journal segment and for the Parquet file that it becomes."""
    rows = rows.sort_by([("seq", "ascending"), ("name", "ascending")])
    digest = hashlib.sha256()
    for column in rows.columns:
        for piece in _pieces(column.combine_chunks()):
            digest.update(piece)
    return digest.hexdigest()


def _pieces(column: pa.Array) -> Iterator[bytes]:
    yield np.asarray(column.is_valid()).astype("u1").tobytes()
    values = column.drop_null()
    if len(values) == 0:
        return
    if pa.types.is_list(values.type):
        yield np.asarray(values.value_lengths()).astype("<i8").tobytes()
        yield from _pieces(values.flatten())
    elif pa.types.is_string(values.type) or pa.types.is_binary(values.type):
        _, offsets, data = values.buffers()
        ends = np.frombuffer(offsets, np.int32, len(values) + 1, 4 * values.offset)
        yield np.diff(ends).astype("<i8").tobytes()
        yield data[int(ends[0]) : int(ends[-1])].to_pybytes() if data else b""
    elif pa.types.is_floating(values.type):
        yield np.asarray(values).astype("<f8").tobytes()
    else:
        yield np.asarray(values.cast(pa.int64())).astype("<i8").tobytes()
