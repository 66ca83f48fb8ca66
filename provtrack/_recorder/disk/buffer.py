"""Records that are not on disk yet, within a fixed amount of memory."""

from collections.abc import Callable
from typing import NamedTuple

from provtrack._format.frames import encode_frame
from provtrack._format.layouts import is_progress, logged_values

CAPACITY_BYTES = 128 << 20
# What Python spends on a record beyond its bytes: the object's header and two list slots.
OVERHEAD_BYTES = 64
# Damage to one byte costs one frame, so frames are small.
_FRAME_RECORDS = 256
_FRAME_BYTES = 1 << 20
_RECENT_RECORDS = 256


class Frame(NamedTuple):
    data: bytes
    n_values: int


class Buffer:
    """A queue that any thread or signal handler fills, and that the flusher alone empties.

    It takes no lock: `list.extend` and slicing are atomic. Layouts and records alternate in one
    list, since a tuple for each would keep waking the garbage collector.
    """

    def __init__(self, on_pressure: Callable[[bytes, bytes], bool]) -> None:
        """Past the threshold, each record is offered to `on_pressure`, which may take it."""
        self._items: list[bytes] = []
        self.extend = self._items.extend
        self._on_pressure = on_pressure
        self.threshold = CAPACITY_BYTES // 8
        self.used_bytes = 0
        self.dropped_values = 0
        self._newest_seq = -1

    def offer_every_record(self) -> None:
        self.threshold = -1

    def put(self, layout: bytes, record: bytes) -> None:
        size = len(layout) + len(record) + OVERHEAD_BYTES
        if self.used_bytes + size > self.threshold:
            if self._on_pressure(layout, record):
                return
            if self.used_bytes + size > CAPACITY_BYTES:
                self.dropped_values += logged_values(layout, record)
                return
        self.used_bytes += size
        self._items.extend((layout, record))

    def newest_seq(self) -> int:
        """Return the `seq` of the last record that the script itself logged, or -1."""
        items = self._items[-2 * _RECENT_RECORDS :]
        for at in range(len(items) - 2, -1, -2):
            if is_progress(items[at]):
                seq = int.from_bytes(items[at + 1][:8], "little")
                self._newest_seq = max(self._newest_seq, seq)
                break
        return self._newest_seq

    def take_frames(self) -> list[Frame]:
        """Frame what is there. It counts against the capacity until it is `release`d."""
        self.newest_seq()
        count = len(self._items)
        items = self._items[:count]
        del self._items[:count]
        frames: list[Frame] = []
        while items:  # from the end, which frees the records as it goes
            chunk = items[-2 * _FRAME_RECORDS :]
            del items[-2 * _FRAME_RECORDS :]
            size = sum(map(len, chunk))
            width = len(chunk) if size <= _FRAME_BYTES else 2  # large records get a frame each
            new_frames = [_frame(chunk[at : at + width]) for at in range(0, len(chunk), width)]
            change = sum(len(frame.data) for frame in new_frames) - size
            self.used_bytes += change - OVERHEAD_BYTES * (len(chunk) // 2)
            frames += reversed(new_frames)
        return frames[::-1]

    def release(self, size_bytes: int) -> None:
        self.used_bytes -= size_bytes


def _frame(items: list[bytes]) -> Frame:
    layouts, records = items[::2], items[1::2]
    blocks: dict[bytes, list[bytes]] = {}
    if layouts.count(layouts[0]) == len(layouts):
        blocks[layouts[0]] = records
    else:
        for layout, record in zip(layouts, records, strict=True):
            blocks.setdefault(layout, []).append(record)
    data = encode_frame((layout, b"".join(rows)) for layout, rows in blocks.items())
    return Frame(data, sum(len(rows) * logged_values(key, rows[0]) for key, rows in blocks.items()))
