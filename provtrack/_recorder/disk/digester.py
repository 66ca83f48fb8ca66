"""Hashes a stream on a second thread, so that its reader can go on reading and writing."""

import contextlib
import hashlib
from typing import Self

from provtrack._recorder.threads import start_thread
from provtrack._unpatched import SimpleQueue

_MIN_BYTES_FOR_A_THREAD = 4 << 20
_MAX_WAITING_BLOCKS = 8


class Digester:
    """Works out the SHA-256 of the blocks that it is given. Leaving its `with` ends its thread."""

    def __init__(self) -> None:
        self._sha256 = hashlib.sha256()
        self._size_bytes = self._n_waiting = 0
        self._has_thread = False
        self._blocks: SimpleQueue[bytes | None] = SimpleQueue()
        self._hashed: SimpleQueue[None] = SimpleQueue()  # an item for each block

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._blocks.put(None)

    def add(self, block: bytes) -> None:
        if not self._has_thread and self._size_bytes >= _MIN_BYTES_FOR_A_THREAD:
            with contextlib.suppress(RuntimeError):  # the interpreter is shutting down
                start_thread("sha256", self._hash_blocks)
                self._has_thread = True
        self._size_bytes += len(block)
        if self._has_thread:
            self._blocks.put(block)
            self._n_waiting += 1
            self._wait_until_at_most(_MAX_WAITING_BLOCKS)
        else:
            self._sha256.update(block)

    def result(self) -> tuple[str, int]:
        """Return the digest and size of all the blocks so far."""
        self._wait_until_at_most(0)
        return self._sha256.hexdigest(), self._size_bytes

    def _wait_until_at_most(self, n_waiting: int) -> None:
        while self._n_waiting > n_waiting:
            self._hashed.get()
            self._n_waiting -= 1

    def _hash_blocks(self) -> None:
        for block in iter(self._blocks.get, None):
            self._sha256.update(block)
            self._hashed.put(None)
