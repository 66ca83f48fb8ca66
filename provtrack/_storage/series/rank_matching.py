"""Moved to `reduce.py`."""

from provtrack._storage.series.reduce import MatchedPoints as MatchedPoints
from provtrack._storage.series.reduce import match_points as match_points
