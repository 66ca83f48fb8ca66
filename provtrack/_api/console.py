"""Searches a run's console output, and cuts it into pages."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from provtrack._analysis.console import read_console
from provtrack._api.run_view import RunView


def console_lines(view: RunView) -> pa.Table:
    """Return each line's `stream`, `rank`, `attempt`, `text`, and its `number` from 1."""
    with view._record() as record:
        lines = read_console(record).drop_columns("time")
    return lines.append_column("number", pa.array(np.arange(1, lines.num_rows + 1)))


def matching_lines(lines: pa.Table, *, find: str, stream: str | None, rank: int | None) -> pa.Table:
    """Keep the lines of this stream and rank that contain the text, in any case."""
    if stream is not None:
        lines = lines.filter(pc.equal(lines["stream"], stream))
    if rank is not None:
        lines = lines.filter(pc.equal(lines["rank"], rank))
    if find:
        lines = lines.filter(pc.match_substring(lines["text"], find, ignore_case=True))
    return lines
