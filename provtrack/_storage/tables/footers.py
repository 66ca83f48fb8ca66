"""What a segment may hold, as its footer tells without a point being read or fetched."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from provtrack._format.paths import RunPaths
from provtrack._storage.tables import parquet
from provtrack._storage.tables.stats import decode_stats


class RowGroup(NamedTuple):
    """Describes some rows of a segment. It may allow more than they hold, and never less."""

    rows: int
    names: frozenset[str] | None  # None if they are not known
    steps: tuple[int, int] | None  # the lowest and highest; None if some row has no step
    is_mixed: bool = False  # whether some rows have a step, and others have none


def row_groups(metadata: pq.FileMetaData, names: Sequence[str]) -> list[RowGroup]:
    """Describe the row groups that may hold one of the names, or all of them if none is given."""
    columns = metadata.schema.names
    stats = decode_stats((metadata.metadata or {}).get(parquet.STATS_KEY))
    # The footer lists the series in the order of their rows, which tells each group's names.
    series, series_end, group_end = iter(stats or ()), 0, 0
    groups = []
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        group_end += group.num_rows
        if stats is None:
            held = _names_in_range(group, names)
        else:
            listed = set()
            while series_end < group_end:
                each = next(series)
                listed.add(each.name)
                series_end += each.size
            held = frozenset(listed.intersection(names) if names else listed)
        if held is None or held:
            steps = group.column(columns.index("step")).statistics if "step" in columns else None
            has_steps = steps is not None and steps.has_min_max
            if steps is not None and has_steps and not steps.null_count:
                groups.append(RowGroup(group.num_rows, held, (steps.min, steps.max)))
            else:
                groups.append(RowGroup(group.num_rows, held, None, is_mixed=has_steps))
    return groups


def _names_in_range(group: pq.RowGroupMetaData, names: Sequence[str]) -> frozenset[str] | None:
    statistics = group.column(0).statistics
    if statistics is None or not statistics.has_min_max:
        return frozenset(names) or None
    low, high = statistics.min_raw, statistics.max_raw
    if names:
        return frozenset(name for name in names if low <= name.encode() <= high)
    return frozenset([low.decode()]) if low == high and not statistics.null_count else None


def need_not_fetch(paths: RunPaths, path: Path, names: Sequence[str]) -> bool:
    """Tell whether a file is still in a bucket, and its footer shows that it lacks the names."""
    if not names:
        return False
    footer = paths.fetch_footer(path)
    metadata = None if footer == path else parquet.read_metadata(footer)
    return metadata is not None and not row_groups(metadata, names)
