"""Keeps chunks in files that never change, so that one series can be read without the others.

A chunk is a table of its parts' starts and CRCs, and then the parts: its calls, its extremes, the
cells of each series and, if it is long, each series' coarse points. Small chunks share a file.
"""

import contextlib
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from provtrack._format.paths import random_hex
from provtrack._format.sharing import share
from provtrack._storage.rollups.chunk import Calls, Chunk, Extremes, extremes_of
from provtrack._storage.rollups.points import POINT, Points, coarse, points_of
from provtrack._storage.tables.columns import Ints

SUFFIX = ".chunks"
MIN_POSITIONS_FOR_COARSE = 16_384
_MIN_BYTES_FOR_OWN_FILE = 1 << 20
_CALLS, _EXTREMES, _FIRST_SERIES = range(3)
_ENTRY_BYTES = 16


class UnreadableChunkError(Exception):
    """A file of a rollup is gone or damaged. The rollup must be loaded or built again."""


class Bounds(NamedTuple):
    """The least and greatest step or time of a chunk, and whether it never falls."""

    low: int
    high: int
    is_sorted: bool

    @classmethod
    def of(cls, values: Ints) -> "Bounds":
        return cls(int(values.min()), int(values.max()), bool((values[1:] >= values[:-1]).all()))


class StoredChunk(NamedTuple):
    """A chunk on disk. It may hold more series than the group that reads it."""

    file: str
    offset: int
    size: int  # in positions
    series: Ints  # the numbers of the series, in rising order
    steps: Bounds
    times: Bounds

    @property
    def has_coarse_points(self) -> bool:
        return self.size >= MIN_POSITIONS_FOR_COARSE


class ChunkFiles:
    """The folder of one rollup. Reading raises `UnreadableChunkError`, and writing OSError."""

    def __init__(self, saved: Path, folder: Path | None = None) -> None:
        """New chunks go to `folder`, for a reader who may not write to the one in the store."""
        self._saved, self.folder = saved, folder or saved
        self._written: set[str] = set()

    def write(self, chunks: Sequence[tuple[Chunk, int, Ints]]) -> list[StoredChunk]:
        """Store chunks, each given with its first position and the numbers of its series."""
        stored = []
        with contextlib.ExitStack() as stack:
            shared = None
            for chunk, start, series in chunks:
                with contextlib.ExitStack() as own:
                    if chunk.nbytes >= _MIN_BYTES_FOR_OWN_FILE:
                        file = own.enter_context(self._new_file())
                    else:
                        file = shared = shared or stack.enter_context(self._new_file())
                    place = Path(file.name).name, file.tell(), chunk.size, series
                    bounds = Bounds.of(chunk.steps(start)), Bounds.of(chunk.calls.time)
                    stored.append(StoredChunk(*place, *bounds))
                    _write_parts(file, _parts_of(chunk, start))
        return stored

    def calls(self, stored: StoredChunk) -> Calls:
        return Calls(*_as_calls(self._read(stored, [_CALLS])[0]))

    def chunk(self, stored: StoredChunk, series: Ints) -> Chunk:
        rows = np.searchsorted(stored.series, series)
        calls, *cells = self._read(stored, [_CALLS, *(_FIRST_SERIES + rows).tolist()])
        joined = np.frombuffer(bytearray().join(cells)).reshape(len(rows), -1, stored.size)
        return Chunk(_as_calls(calls).copy(), list(joined.swapaxes(0, 1)))

    def extremes(self, stored: StoredChunk, series: Ints) -> Extremes:
        words = np.frombuffer(self._read(stored, [_EXTREMES])[0], "<i8")
        fields = words.reshape(len(Extremes._fields), -1)
        if len(series) < len(stored.series):
            fields = fields[:, np.searchsorted(stored.series, series)]
        low, high, last = fields[:3].view(np.float64)
        return Extremes(low, high, last, fields[3], fields[4])

    def coarse_points(self, stored: StoredChunk, series: int) -> Points:
        part = _FIRST_SERIES + len(stored.series) + int(np.searchsorted(stored.series, series))
        return np.frombuffer(self._read(stored, [part])[0], POINT)

    @contextlib.contextmanager
    def _new_file(self) -> Iterator[BinaryIO]:
        """Nothing names the file until it is whole, and its CRCs make up for the lack of a sync."""
        path = self.folder / f"{random_hex(16)}{SUFFIX}"
        try:
            with open(path, "xb") as file:
                yield file
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        share(path)
        self._written.add(path.name)

    def _read(self, stored: StoredChunk, numbers: list[int]) -> list[bytes]:
        first, last, parts = min(numbers), max(numbers), []
        folder = self.folder if stored.file in self._written else self._saved
        try:
            with open(f"{folder}/{stored.file}", "rb") as file:
                size_bytes = file.seek(0, 2)
                file.seek(stored.offset + first * _ENTRY_BYTES)
                table = np.frombuffer(file.read((last - first + 2) * _ENTRY_BYTES), "<i8")
                for number in numbers:
                    at = 2 * (number - first)
                    start, crc, end = table[at : at + 3].tolist()
                    file.seek(stored.offset + start)
                    parts.append(file.read(min(max(end - start, 0), size_bytes)))
                    if _crc(parts[-1], number) != crc:
                        raise UnreadableChunkError
        except (OSError, ValueError, OverflowError):
            raise UnreadableChunkError from None
        return parts


def _parts_of(chunk: Chunk, start: int) -> list[np.ndarray]:
    extremes = extremes_of(chunk.means(), start + np.arange(chunk.size))
    parts = [np.stack(chunk.calls), np.stack([field.view("<i8") for field in extremes])]
    cells = np.stack(chunk.cells, axis=1)
    parts += list(cells)
    if chunk.size >= MIN_POSITIONS_FOR_COARSE:
        rows = np.arange(len(cells))[:, None]
        parts += [coarse(points_of(chunk.of_rows(row), start)).view(np.uint8) for row in rows]
    return parts


def _write_parts(file: BinaryIO, parts: list[np.ndarray]) -> None:
    """The table has each part's start and CRC, and a last row with the end."""
    starts = np.cumsum([(len(parts) + 1) * _ENTRY_BYTES, *(part.nbytes for part in parts)])
    crcs = [_crc(part.data, number) for number, part in enumerate(parts)]
    file.write(np.column_stack([starts, [*crcs, 0]]).astype("<i8").data)
    file.writelines(part.data for part in parts)


def _crc(data: bytes | memoryview, number: int) -> int:
    """It starts from the part's number, so that neither zeros nor another part can pass."""
    return zlib.crc32(data, number + 1)


def _as_calls(data: bytes) -> Ints:
    return np.frombuffer(data, "<i8").reshape(len(Calls._fields), -1)
