"""Keeps what was read, so that a zoom or a second chart does not read it again."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")
_MAX_BYTES = 1 << 30
_MIN_BYTES_EACH = 100_000


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    version: str | None = None
    value: Any = None
    size_bytes: int = 0


class Cache:
    """Holds one version for each key, and drops the least recently used past a gigabyte."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._total_bytes = 0

    def get(self, key: Hashable, version: str, make: Callable[[], T]) -> T:
        """Threads that ask for one key at once wait for a single `make`."""
        with self._lock:
            entry = self._entries.setdefault(key, _Entry())
            self._entries.move_to_end(key)
        with entry.lock:
            if entry.version != version:
                entry.version = entry.value = None  # Two versions are never in memory at once.
                entry.value, entry.version = make(), version
                self._account_for(key, entry, max(_size_bytes(entry.value), _MIN_BYTES_EACH))
            value: T = entry.value
            return value

    def _account_for(self, key: Hashable, entry: _Entry, size_bytes: int) -> None:
        with self._lock:
            if self._entries.get(key) is entry:  # It may have been dropped while it was being made.
                self._total_bytes += size_bytes - entry.size_bytes
                entry.size_bytes = size_bytes
                self._entries.move_to_end(key)
            while self._total_bytes > _MAX_BYTES and len(self._entries) > 1:
                self._total_bytes -= self._entries.popitem(last=False)[1].size_bytes


def _size_bytes(value: object) -> int:
    """Add up the arrays and tables in the value."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        distinct = {id(item): item for item in value}
        return sum(map(_size_bytes, distinct.values()))
    return int(getattr(value, "nbytes", 0))
