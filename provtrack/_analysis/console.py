"""A run's console output as lines, each with the rank that printed it if that is known."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from provtrack._format.tables import CONSOLE_CONTEXT, CONSOLE_STREAMS, RANK_STREAMS
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import read_rows
from provtrack._storage.tables.schemas import TIME

_RANK_PREFIX = re.compile(r"\[rank(\d{1,9})\]:")  # as torch begins the lines of a traceback
_TEE_PREFIX = re.compile(r"\[[A-Za-z_]+\d+\]:")  # as `torchrun --tee` begins every line
_MAX_JOINED_CHARACTERS = 4000
_SCHEMA = pa.schema(
    {"stream": pa.string(), "rank": pa.int32(), "attempt": pa.int32(), "time": TIME}
    | {"text": pa.large_string()}
)


def read_console(record: RunRecord) -> pa.Table:
    """Return `stream`, `rank`, `attempt`, `time` and `text` for each line, in the order of time.

    Where several ranks share a stream, their own copies of their lines stand in for it. What only
    the stream has, such as the output of a launcher or of native code, has no rank.
    """
    lines = _lines(record, CONSOLE_STREAMS)
    parts = []
    for attempt in record.attempts:
        of_attempt = lines.filter(pc.equal(lines["attempt"], attempt.number))
        if 0 < len(attempt.supervisors) < len(attempt.ranks):
            own = _lines(record, RANK_STREAMS, attempt.number)
            joined = pa.concat_tables([own, _only_in_stream(of_attempt, own["text"].to_pylist())])
            of_attempt = joined.sort_by("time")
        parts.append(of_attempt)
    return pa.concat_tables(parts) if parts else lines


def _lines(record: RunRecord, names: tuple[str, ...], attempt: int | None = None) -> pa.Table:
    rows = read_rows(record, "texts", names, context=CONSOLE_CONTEXT)
    if attempt is not None:
        rows = rows.filter(pc.equal(rows["attempt"], attempt))
    rows = rows.sort_by([("time", "ascending"), ("seq", "ascending")])
    split = pc.split_pattern(rows["value"].cast(pa.large_string()), "\n")
    sizes = pc.list_value_length(split).to_numpy()
    streams = pc.if_else(pc.equal(rows["name"], names[0]), *CONSOLE_STREAMS)
    labels = rows.select(["rank", "attempt", "time"]).add_column(0, "stream", streams)
    each_line = labels.take(np.arange(len(sizes)).repeat(sizes))
    return each_line.append_column("text", pc.list_flatten(split)).cast(_SCHEMA)


def _only_in_stream(lines: pa.Table, own: list[str]) -> pa.Table:
    """Leave out the lines that the ranks have too, one by one or run together."""
    unclaimed = Counter(own)
    lengths = sorted({len(text) for text in unclaimed} - {0})
    kept, ranks, n_line_ends = [], [], 0
    for index, text in enumerate(lines["text"].to_pylist()):
        tee = _TEE_PREFIX.match(text)
        parts = _as_own_lines(text, unclaimed, lengths)
        if parts is None and tee:
            parts = _as_own_lines(text[tee.end() :], unclaimed, lengths)
        if parts is not None:
            unclaimed.subtract(parts)
            n_line_ends += len(parts) - 1  # They follow as empty lines.
        elif not text and n_line_ends:
            n_line_ends -= 1
        else:
            named = _RANK_PREFIX.match(text)
            kept.append(index)
            ranks.append(int(named[1]) if named else None)
    left = lines.take(pa.array(kept, pa.int64()))
    return left.set_column(_SCHEMA.get_field_index("rank"), "rank", pa.array(ranks, pa.int32()))


def _as_own_lines(text: str, unclaimed: Counter[str], lengths: list[int]) -> list[str] | None:
    """Split the text into lines that ranks have printed, or return None if it is not only those."""
    if unclaimed[text] > 0:
        return [text]
    if not 0 < len(text) <= _MAX_JOINED_CHARACTERS:
        return None
    ways: dict[int, list[str]] = {0: []}  # to make each start of the text
    starts = [0]
    for start in starts:
        for end in (start + length for length in lengths if start + length <= len(text)):
            if end not in ways and unclaimed[text[start:end]] > ways[start].count(text[start:end]):
                ways[end] = [*ways[start], text[start:end]]
                starts.append(end)
    return ways.get(len(text))
