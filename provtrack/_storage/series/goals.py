"""Moved to `summaries.py`."""

from provtrack._storage.series.summaries import phase_rows as phase_rows
