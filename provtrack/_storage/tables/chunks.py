"""Moved to `columns.py`."""

from provtrack._storage.tables.columns import names_among as names_among
