"""Works out which samples of a map-style DataLoader each step trained on.

A loop may fetch ahead, skip a batch or evaluate, and nothing ties a tensor to the batch that it
came from. So ids are recorded only while the batches that were fetched match the passes made.
"""

import struct
import sys
import weakref
from collections import deque
from time import time_ns
from types import FrameType
from typing import TYPE_CHECKING, Any

from provtrack._errors import ProvtrackError
from provtrack._format.tables import AUTOLOG_CONTEXT

if TYPE_CHECKING:
    from provtrack._recorder.writer import Writer

_Entry = tuple[int, int, int, Any]  # a seq, a time, a step and its ids
ATTRIBUTE = "_provtrack_batches"  # on the loader's iterator
_MAX_HELD_BATCHES = 512
_MAX_SAMPLES_A_STEP = 4096
_MAX_WAITING_STEPS = 20_000  # while the disk is stalled


class Batches:
    """The indices that one pass over a loader has asked for, and that no step has claimed."""

    __slots__ = ("dataset", "indices", "is_ahead", "is_known", "n_delivered")

    def __init__(self, iterator: Any) -> None:
        self.indices: deque[Any] = deque()
        self.n_delivered = 0  # workers are asked for batches long before they deliver them
        self.is_ahead = _is_inside_accelerate()
        is_map_style = iterator._dataset_kind == 0 and iterator._auto_collation
        self.is_known = is_map_style and getattr(iterator, "_in_order", True)
        try:
            self.dataset: Any = weakref.ref(iterator._dataset)
        except TypeError:  # a plain list
            self.dataset = id(iterator._dataset)

    def claim(self, n_passes: int, is_exhausted: bool) -> tuple[int, list[Any]]:
        """Take the batches of a step that made so many passes. Return their count and their ids."""
        count = self.n_delivered - (self.is_ahead and not is_exhausted)
        if count > n_passes or count > len(self.indices):
            self.is_known = False
        if not self.is_known or count <= 0:
            return 0, []
        self.n_delivered -= count
        if count == 1:
            return 1, self.indices.popleft()
        return count, [index for _ in range(count) for index in self.indices.popleft()]


def after_next_index(indices: Any, iterator: Any) -> None:
    batches = iterator.__dict__.get(ATTRIBUTE)
    if batches is None:
        batches = iterator.__dict__[ATTRIBUTE] = Batches(iterator)
    if batches.is_known:
        batches.indices.append(indices)
        if len(batches.indices) > _MAX_HELD_BATCHES:  # nothing trains on it
            batches.is_known = False
            batches.indices.clear()


def before_reset(iterator: Any, *_: object, **__: object) -> None:
    """Begin anew, for a loader whose workers persist from one epoch to the next."""
    iterator.__dict__.pop(ATTRIBUTE, None)


def _is_inside_accelerate() -> bool:
    """Accelerate's loader is one batch ahead of the loop, to know which is the last."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_qualname == "DataLoaderShard.__iter__":
            return True
        frame = frame.f_back
    return False


class SampleLogger:
    """Logs the ids of one data set: the first that two steps in a row take alike from."""

    def __init__(self, writer: "Writer") -> None:
        self._samples, self._seq = writer.samples, writer.channel.flusher.seq
        # The caches are cold after a step's arithmetic, so the flusher makes the records.
        self._waiting: deque[_Entry] = deque(maxlen=_MAX_WAITING_STEPS)
        writer.channel.flusher.before_write.append(self._record_waiting)
        self._dataset: Any = None
        self._first: tuple[Any, int, _Entry] | None = None
        self._is_on = True

    def log(self, batches: Batches, n_passes: int, step: int, is_exhausted: bool) -> None:
        count, ids = batches.claim(n_passes, is_exhausted)
        if not (count and self._is_on) or len(ids) > _MAX_SAMPLES_A_STEP:
            return
        entry = next(self._seq), time_ns(), step, ids.copy() if type(ids) is list else ids
        if batches.dataset is self._dataset or _is_same(batches.dataset, self._dataset):
            self._waiting.append(entry)
        elif self._dataset is None:
            self._confirm(batches.dataset, count, entry)

    def _record_waiting(self) -> None:
        while self._waiting:
            seq, at_ns, step, ids = self._waiting.popleft()
            try:
                ids = ids.tolist() if getattr(ids, "is_cpu", False) else ids
                if type(ids) is list or not hasattr(ids, "is_cpu"):  # else it is on a device
                    self._samples.put_columns(AUTOLOG_CONTEXT, (), (seq, at_ns, step), [ids])
            except (ProvtrackError, struct.error):  # they are neither integers nor strings
                self._is_on = False

    def _confirm(self, dataset: Any, count: int, entry: _Entry) -> None:
        first, self._first = self._first, (dataset, count, entry)
        if first is None or not _is_same(first[0], dataset) or first[2][2] != entry[2] - 1:
            return
        # A loop that fetches ahead takes one more batch at first. A script's own ids are better.
        self._is_on = first[1] == count and not self._samples.has_logged
        if self._is_on:
            self._dataset, self._first = dataset, None
            self._waiting += first[2], entry


def _is_same(one: Any, other: Any) -> bool:
    """Compare two weak references or ids, without calling the data set's own `__eq__`."""
    return one is other or (type(one) is int and type(other) is int and one == other)
