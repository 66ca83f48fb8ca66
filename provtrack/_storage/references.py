"""Moved to `objects.py`."""

from provtrack._storage.objects import lacks_a_manifest as lacks_a_manifest
from provtrack._storage.objects import read_event_files as read_event_files
from provtrack._storage.objects import referenced_digests as referenced_digests
