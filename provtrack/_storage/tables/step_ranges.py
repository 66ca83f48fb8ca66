"""The first and last step of each writer's metrics, which help to order attempts in doubt."""

import numpy as np

from provtrack._format.paths import WriterId
from provtrack._storage.run import RunRecord
from provtrack._storage.tables.columns import to_numpy, validity
from provtrack._storage.tables.segments import read_segment, segments_by_writer


def step_ranges(record: RunRecord) -> dict[WriterId, tuple[int, int]]:
    """Read only each writer's first and last segment. Points with no step are left out."""
    ranges = {}
    for writer, segments in segments_by_writer(record, "metrics").items():
        ends = {segments[0], segments[-1]}
        columns = [read_segment(record, "metrics", segment)["step"] for segment in ends]
        steps = np.concatenate([to_numpy(column)[validity(column)] for column in columns])
        if len(steps):
            ranges[writer] = int(steps.min()), int(steps.max())
    return ranges
