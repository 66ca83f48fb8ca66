"""Keeps what was read, so that a zoom or a second chart does not read it again."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")
_MOST_BYTES = 1 << 30
_LEAST_BYTES_EACH = 100_000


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

    def get(self, key: Hashable, version: str, make: Callable[[], T]) -> T:
        """Threads that ask for one key at once wait for a single `make`."""
        with self._lock:
            slot = self._slots.setdefault(key, _Slot())
            self._slots.move_to_end(key)
        with slot.lock:
            if slot.version != version:
                slot.version = slot.value = None  # never two versions in memory
                slot.value, slot.version = make(), version
                slot.size_bytes = max(_size_bytes(slot.value), _LEAST_BYTES_EACH)
                self._trim()
            value: T = slot.value
            return value

    def _trim(self) -> None:
        with self._lock:
            total = sum(slot.size_bytes for slot in self._slots.values())
            while total > _MOST_BYTES and len(self._slots) > 1:
                total -= self._slots.popitem(last=False)[1].size_bytes


def _size_bytes(value: object) -> int:
    """Of the arrays and tables in it."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return sum(map(_size_bytes, value))
    return int(getattr(value, "nbytes", 0))
