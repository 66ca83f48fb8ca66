"""Moved to `lookup.py`."""

from provtrack._storage.catalog.lookup import cached_summary as cached_summary
from provtrack._storage.catalog.lookup import is_final as is_final
