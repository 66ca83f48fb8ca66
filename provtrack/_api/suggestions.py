"""What to say of a name that a run does not have."""

import difflib
from collections.abc import Iterable

from provtrack._errors import short_repr
from provtrack._format.text import escape
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import read_rows
from provtrack._storage.tables.chunks import names_among
from provtrack._storage.tables.segments import read_segment, segments_by_writer

_WORDS = {
    "metrics": ("metric", "Record one with `log`."),
    "phases": ("phase", "Record one with `phase` or `mark`."),
    "samples": ("per-sample value", "Record one with `log_samples(ids, values)`."),
    "system": ("system stat", "Stats are sampled unless `system_interval` is None."),
}


def explain_missing_name(
    record: RunRecord, table: str, name: str, known: Iterable[str] | None = None
) -> str:
    noun, remedy = _WORDS[table]
    problem = f"Run {record.paths.id} has no {noun} {short_repr(name)}."
    for other in ("arrays", "texts", "images") if table == "metrics" else ():
        if read_rows(record, other, [escape(name)]).num_rows:
            return f"{problem} It is among its {other}(): only a 0-d number is a metric."
    names = sorted(set(_first_names(record, table) if known is None else known))
    closest = difflib.get_close_matches(name[:200], names[:5000], n=3) or names[:10]
    return f"{problem} " + (f"Try one of {closest}." if names else remedy)


def _first_names(record: RunRecord, table: str) -> list[str]:
    """From one segment, since a hint is not worth reading a whole table for."""
    for segments in segments_by_writer(record, table).values():
        for segment in segments:
            if (rows := read_segment(record, table, segment)).num_rows:
                return list(filter(None, names_among(rows)))
    return []
