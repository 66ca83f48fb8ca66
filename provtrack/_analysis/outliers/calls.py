"""Reads the calls that logged ids, a bounded number at a time, and numbers the ids from 0."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from provtrack._analysis.outliers.source import LossSource
from provtrack._errors import BadValueError, NotFoundError
from provtrack._storage.run import RunRecord
from provtrack._storage.series.read_ahead import read_ahead
from provtrack._storage.series.samples import array_batches, sample_batches, sample_ids
from provtrack._storage.tables import columns
from provtrack._storage.tables.columns import Floats, Ints, from_numpy, to_numpy

Numbers = NDArray[np.int32]
_CHUNK_ROWS = 1 << 22


class Keys(NamedTuple):
    attempt: Ints
    rank: Ints
    step: Ints
    seq: Ints

    @classmethod
    def of(cls, rows: pa.Table) -> "Keys":
        return cls(*(to_numpy(rows[name]) for name in cls._fields))

    @classmethod
    def joined(cls, parts: list["Keys"]) -> "Keys":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Chunk(NamedTuple):
    """Some calls: the keys and size of each, and their samples and losses, end to end."""

    keys: Keys
    sizes: Ints  # No size is 0.
    samples: Numbers
    values: Floats  # It is empty where the source has no per-sample losses.


class _Part(NamedTuple):
    keys: Keys
    sizes: Ints
    ids: pa.ChunkedArray
    values: Floats


class Calls:
    """The calls, to be iterated once. `ids[n]` is then the id of the sample numbered n."""

    def __init__(self, record: RunRecord, source: LossSource) -> None:
        self._record, self._source = record, source
        self.ids = from_numpy(np.empty(0, np.int64))
        self._known = self.ids  # It runs ahead of `ids`, on the thread that hashes.

    def __iter__(self) -> Iterator[Chunk]:
        # One thread hashes while the caller sums. More cannot, since a chunk needs the last's ids.
        for ids, chunk in read_ahead(self._numbered, self._groups(), threads=1, ahead=1):
            self.ids = ids
            yield chunk
        if len(self.ids) == 0:
            raise NotFoundError(
                f"Run {self._record.paths.id} has no sample ids in its current history: they are "
                'empty, or were rewound. Add run.log_samples(ids, {"loss": losses}, step=step).'
            )

    def _groups(self) -> Iterator[list[_Part]]:
        pending: list[_Part] = []
        size = 0
        for part in self._from_samples() if self._source.array is None else self._from_arrays():
            pending.append(part)
            size += len(part.ids)
            # Each chunk hashes the known ids again, so it must not be much smaller than they are.
            if size >= max(_CHUNK_ROWS, len(self._known) // 2):
                yield pending
                pending, size = [], 0
        if pending:
            yield pending

    def _numbered(self, parts: list[_Part]) -> tuple[pa.Array, Chunk]:
        """Return the ids that are known after these parts, and the parts as one chunk."""
        pieces = [self._known, *(piece for part in parts for piece in part.ids.chunks)]
        if any(piece.type != pa.int64() for piece in pieces):
            pieces = [piece.cast(pa.string()) for piece in pieces]
        # Numbers go by first appearance, so with the known ids in front, those keep theirs.
        encoded = pc.dictionary_encode(pa.chunked_array(pieces))
        numbers = [to_numpy(piece.indices) for piece in encoded.slice(len(self._known)).chunks]
        self._known = encoded.chunks[-1].dictionary
        return self._known, Chunk(
            Keys.joined([part.keys for part in parts]),
            np.concatenate([part.sizes for part in parts]),
            np.concatenate(numbers),
            np.concatenate([part.values for part in parts]),
        )

    def _from_samples(self) -> Iterator[_Part]:
        source = self._source
        names = [source.loss] if source.is_per_sample else []
        needed = ["context", "sample", "sample_text", "value" if names else "name"]
        for rows in self._in_context(sample_batches(self._record, names, columns=needed)):
            seq = to_numpy(rows["seq"])
            has_one_name = bool(names) or columns.is_constant(rows["name"])
            starts = columns.run_starts(
                seq, *([] if has_one_name else [columns.codes(rows["name"])])
            )
            sizes = np.diff(starts, append=len(seq))
            keys = Keys.of(rows.select(Keys._fields).take(from_numpy(starts)))
            # A call with several values repeats its ids for each.
            is_first = columns.positions(keys.seq) == 0
            if not is_first.all():
                rows = rows.filter(from_numpy(np.repeat(is_first, sizes)))
                keys, sizes = Keys(*(key[is_first] for key in keys)), sizes[is_first]
            values = to_numpy(rows["value"]) if names else np.empty(0)
            yield _Part(keys, sizes, sample_ids(rows), values)

    def _from_arrays(self) -> Iterator[_Part]:
        name = self._source.array or ""
        for rows in self._in_context(array_batches(self._record, name)):
            for column in ("text_value", "int_value", "value"):  # Ints are in the last two.
                of_type = rows.filter(rows[column].is_valid())
                rows = rows.filter(rows[column].is_null())
                sizes = to_numpy(pc.list_value_length(of_type[column])).astype(np.int64)
                if sizes.any():
                    ids = pc.list_flatten(of_type[column])
                    keys = Keys(*(key[sizes > 0] for key in Keys.of(of_type)))
                    ids = _whole_numbers(name, ids) if column == "value" else ids
                    yield _Part(keys, sizes[sizes > 0], ids, np.empty(0))

    def _in_context(self, tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
        for rows in tables:
            if rows.num_rows and columns.is_constant(rows["context"]):
                if rows["context"][0].as_py() == self._source.context:
                    yield rows
                continue
            is_wanted = columns.is_in(rows["context"], [self._source.context])
            count = is_wanted.combine_chunks().true_count
            if count > 0:
                yield rows if count == rows.num_rows else rows.filter(is_wanted)


def _whole_numbers(name: str, ids: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        return ids.cast(pa.int64())
    except pa.ArrowInvalid:
        raise BadValueError(
            f"{name!r} holds numbers that are not whole, so they are not sample ids. "
            "Name the series of each batch's dataset indices."
        ) from None
