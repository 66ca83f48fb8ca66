"""Moved to `liveness.py`."""

from provtrack._storage import liveness

encode, holds = liveness.encode_lease, liveness.has_lease
