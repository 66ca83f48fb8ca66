"""Computes a run's digest, by the permanent method of docs/reference/store-format.md."""

import hashlib
import json
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from provtrack._format.events import Member
from provtrack._format.manifest import directory_content
from provtrack._format.paths import WriterId

# Looking after a run must not change its digest.
_MAINTENANCE_EVENTS = ("tags", "compacted", "renamed", "noted", "pruned")


def run_digest(digests: Mapping[str, str]) -> str:
    """Return the digest of a directory that held files with these paths and digests."""
    members = [Member(path=path, sha256=sha256) for path, sha256 in digests.items()]
    return directory_content(members).sha256


def events_digest(writer: WriterId, data: bytes) -> str | None:
    """Return the digest of an event file, or None if nothing in it counts."""
    if writer.role == "e":
        data = b"".join(
            line for line in data.splitlines(keepends=True) if not _is_maintenance(line)
        )
    return hashlib.sha256(data).hexdigest() if data else None


def _is_maintenance(line: bytes) -> bool:
    try:
        return json.loads(line)["type"] in _MAINTENANCE_EVENTS
    except (ValueError, LookupError, TypeError, RecursionError):
        return False


def rows_digest(rows: pa.Table) -> str:
    """Return a digest that is the same for a journal segment and for its Parquet file."""
    rows = rows.sort_by([("seq", "ascending"), ("name", "ascending")])
    digest = hashlib.sha256()
    for column in rows.columns:
        for chunk in _encode_column(column.combine_chunks()):
            digest.update(chunk)
    return digest.hexdigest()


def _encode_column(column: pa.Array) -> Iterator[bytes]:
    yield np.asarray(column.is_valid()).astype("u1").tobytes()
    values = column.drop_null()
    if len(values) == 0:
        return
    if pa.types.is_list(values.type):
        yield np.asarray(values.value_lengths()).astype("<i8").tobytes()
        yield from _encode_column(values.flatten())
    elif pa.types.is_string(values.type) or pa.types.is_binary(values.type):
        _, offsets, data = values.buffers()
        ends = np.frombuffer(offsets, np.int32, len(values) + 1, 4 * values.offset)
        yield np.diff(ends).astype("<i8").tobytes()
        yield data[int(ends[0]) : int(ends[-1])].to_pybytes() if data else b""
    elif pa.types.is_floating(values.type):
        yield np.asarray(values).astype("<f8").tobytes()
    else:
        yield np.asarray(values.cast(pa.int64())).astype("<i8").tobytes()
