"""Rollups: a large run's metrics, reduced over ranks once and then kept up to date in cache/.

A rollup is derived, so any of its files may be deleted at any time. Its parts, from the bottom:

- `blocks` turns a segment into matrices, each of series that were logged by the same calls.
- A `chunk` adds up, over ranks, a stretch of such a matrix. `chunk_files` keeps chunks on disk.
- A `group` is the series that have always been logged together, with all their chunks.
- A `rollup` has a run's groups, and how far each segment has been read.
- `current` leaves out what later attempts replaced, and `lines` and `summaries` answer from that.
- `access` says which runs have a rollup, and hands one out up to date.
- `owners` tells a reader of the records which segments it can skip.
"""

MAX_NARROW_SERIES = 256  # With up to this many, one writer's segments are read fast as they are.
