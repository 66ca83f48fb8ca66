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
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    version: str | None = None
    value: Any = None
    size_bytes: int = 0


class Cache:
    """Holds one version for each key, and drops the least recently used past a gigabyte."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._slots: OrderedDict[Hashable, _Slot] = OrderedDict()
        self._total_bytes = 0

    def get(self, key: Hashable, version: str, make: Callable[[], T]) -> T:
        """Threads that ask for one key at once wait for a single `make`."""
        with self._lock:
            slot = self._slots.setdefault(key, _Slot())
            self._slots.move_to_end(key)
        with slot.lock:
            if slot.version != version:
                slot.version = slot.value = None  # never two versions in memory
                slot.value, slot.version = make(), version
                self._count(key, slot, max(_size_bytes(slot.value), _MIN_BYTES_EACH))
            value: T = slot.value
            return value

    def _count(self, key: Hashable, slot: _Slot, size_bytes: int) -> None:
        with self._lock:
            if self._slots.get(key) is slot:  # else it was dropped while it was being made
                self._total_bytes += size_bytes - slot.size_bytes
                slot.size_bytes = size_bytes
                self._slots.move_to_end(key)
            while self._total_bytes > _MAX_BYTES and len(self._slots) > 1:
                self._total_bytes -= self._slots.popitem(last=False)[1].size_bytes


def _size_bytes(value: object) -> int:
    """Of the arrays and tables in it."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return sum(map(_size_bytes, value))
    return int(getattr(value, "nbytes", 0))
