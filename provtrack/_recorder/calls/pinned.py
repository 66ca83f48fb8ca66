"""Slots of pinned memory, from which any thread can read a device's values with no CUDA call.

A free slot is filled with a pattern that no computation gives, such as a signalling NaN. Its copy
has arrived when no element has that pattern any more. So one transfer brings both the values and
the news of them, on whatever stream it was queued.

The memory is never given back, and all runs of a process share it. A late copy may still write to
it, and freeing it is a CUDA call, which aborts the process if the device has failed.
"""

import ctypes
import math
import struct
import sys
from typing import Any, NamedTuple

from provtrack._unpatched import RLock

MAX_ELEMENTS = 1024
_MAX_POOLS = 256
_BLOCK_BYTES = 1 << 20
_CACHE_LINE_BYTES = 64


class _Encoding(NamedTuple):
    word: str  # the struct code of an unsigned integer of an element's size
    blank: int
    value: str  # the struct code of the element itself


# Narrower integers are left out, since every pattern of theirs is a likely value.
_ENCODINGS = {
    "torch.float64": _Encoding("Q", 0xFFF5_A5A5_5A5A_A5A5, "d"),
    "torch.float32": _Encoding("I", 0xFFA5_5AA5, "f"),
    "torch.float16": _Encoding("H", 0xFDA5, "e"),
    "torch.bfloat16": _Encoding("H", 0xFFA5, "H"),
    "torch.int64": _Encoding("Q", 0x8A5A_A5A5_5A5A_A5A5, "q"),
    "torch.bool": _Encoding("B", 0xA5, "?"),
}


class Slot(NamedTuple):
    """One piece of memory, as a tensor for the device's copy and as bytes for the reader."""

    tensor: Any
    memory: memoryview
    pool: "SlotPool"


class SlotPool:
    """The slots of one type and shape. It needs no lock, since a list's `pop` is atomic."""

    def __init__(self, dtype: Any, shape: tuple[int, ...]) -> None:
        self._dtype, self._shape = dtype, shape
        encoding, count = _ENCODINGS[str(dtype)], math.prod(shape)
        self._blank_word = encoding.blank
        self._words = struct.Struct(f"={count}{encoding.word}")
        self._blank = self._words.pack(*[encoding.blank] * count)
        self._values = struct.Struct(f"={count}{encoding.value}")
        self._is_bfloat16 = encoding.value == "H"
        self._free: list[Slot] = []

    def send(self, tensor: Any) -> Slot:
        """Queue a copy that does not block. Gradients must be off, or the tensor detached."""
        try:
            slot = self._free.pop()
        except IndexError:
            slot = self._new_slot()
        try:
            # torch would apply a lazy negation on the host, before the copy has arrived.
            slot.tensor.copy_(tensor.resolve_neg() if tensor.is_neg() else tensor, True)
        except RuntimeError:
            self._free.append(slot)
            raise
        return slot

    def has_arrived(self, slot: Slot) -> bool:
        return self._blank_word not in self._words.unpack(slot.memory)

    def take_values(self, slot: Slot) -> tuple[Any, ...]:
        """Return the elements of a slot that has arrived, and free it."""
        values = self._values.unpack(slot.memory)
        slot.memory[:] = self._blank
        self._free.append(slot)
        if self._is_bfloat16:  # it is the upper half of a float32
            widened = struct.pack(f"={len(values)}I", *[bits << 16 for bits in values])
            return struct.unpack(f"={len(values)}f", widened)
        return values

    def _new_slot(self) -> Slot:
        piece = _MEMORY.take(len(self._blank))
        tensor = _viewed_as(piece, self._dtype, self._shape)
        memory = memoryview(piece.numpy())
        memory[:] = self._blank
        return Slot(tensor, memory, self)


class Staged:
    """A copy of a tensor of any type and size. Only a later slot can tell that it has arrived."""

    def __init__(self, tensor: Any) -> None:
        size_bytes = tensor.numel() * tensor.element_size()
        capacity = max(1 << (size_bytes - 1).bit_length(), _CACHE_LINE_BYTES)
        self._pool = _MEMORY.free_pieces.setdefault(capacity, [])
        try:
            self._piece = self._pool.pop()
        except IndexError:
            self._piece = _MEMORY.take(capacity)
        self.tensor = _viewed_as(self._piece[:size_bytes], tensor.dtype, tensor.shape)
        self.tensor.copy_(tensor.resolve_conj().resolve_neg(), True)

    def release(self) -> None:
        self._pool.append(self._piece)


def _viewed_as(piece: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
    # A tensor that is made in inference mode could not be written to outside it.
    with sys.modules["torch"].inference_mode(False):
        return piece.view(dtype).view(shape)


class _Memory:
    """Cuts pieces from large blocks, since pinning memory takes milliseconds."""

    def __init__(self) -> None:
        self.pools: dict[tuple[Any, tuple[int, ...]], SlotPool] = {}
        self.free_pieces: dict[int, list[Any]] = {}  # by their size, which is a power of two
        self._block: Any = None
        self._used_bytes = _BLOCK_BYTES
        self._lock = RLock()

    def take(self, size_bytes: int) -> Any:
        if size_bytes > _BLOCK_BYTES // 4:
            return _pin(size_bytes)
        with self._lock:
            if self._used_bytes + size_bytes > _BLOCK_BYTES:
                self._block, self._used_bytes = _pin(_BLOCK_BYTES), 0
            start = self._used_bytes
            self._used_bytes += size_bytes + -size_bytes % _CACHE_LINE_BYTES
            return self._block[start : start + size_bytes]


def _pin(size_bytes: int) -> Any:
    torch = sys.modules["torch"]
    with torch.inference_mode(False):
        block = torch.empty(size_bytes, dtype=torch.uint8, device="cpu", pin_memory=True)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(block))  # so that not even the exit frees it
    return block


_MEMORY = _Memory()


def pool_for(dtype: Any, shape: tuple[int, ...]) -> SlotPool | None:
    """Return the pool for such tensors, or None if they are too large or of another type."""
    pools, shape = _MEMORY.pools, tuple(shape)
    if (dtype, shape) not in pools:
        count = math.prod(shape)
        # A program's batches may be of any number of sizes, but there is always room for a scalar.
        is_full = len(pools) >= _MAX_POOLS and count > 1
        if is_full or str(dtype) not in _ENCODINGS or not 0 < count <= MAX_ELEMENTS:
            return None
        pools.setdefault((dtype, shape), SlotPool(dtype, shape))
    return pools[dtype, shape]
