"""Explains that a run does not have a name, and suggests what was meant."""

import difflib
from collections.abc import Iterable

from provtrack._errors import short_repr
from provtrack._format.tables import TABLES
from provtrack._format.text import escape
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import read_rows
from provtrack._storage.tables.columns import distinct_names
from provtrack._storage.tables.segments import read_segment, segments_by_writer


def explain_missing_name(
    record: RunRecord, table: str, name: str, known: Iterable[str] | None = None
) -> str:
    problem = f"Run {record.paths.id} has no {TABLES[table].noun} {short_repr(name)}."
    if table == "metrics":
        for other in ("arrays", "texts", "images"):
            if read_rows(record, other, [escape(name)]).num_rows:
                return f"{problem} It is among its {other}(): only a 0-d number is a metric."
    names = sorted(set(_first_names(record, table) if known is None else known))
    if not names:
        return f"{problem} {TABLES[table].how_to_record}"
    closest = difflib.get_close_matches(name[:200], names[:5000], n=3)
    return f"{problem} Try one of {closest or names[:10]}."


def _first_names(record: RunRecord, table: str) -> list[str]:
    """List the names in one segment, since a hint is not worth reading a whole table for."""
    for segments in segments_by_writer(record, table).values():
        for segment in segments:
            rows = read_segment(record, table, segment)
            if rows.num_rows:
                return [name for name in distinct_names(rows) if name]
    return []
