"""Records the step at which each file of weights is saved, and recognises such a file later.

An output's own event comes late, once the file is complete, and a kill may prevent it. So these
events are apart from it: one is on disk before the first byte of the file is.
"""

import contextlib
import hashlib
import os
import stat
from collections.abc import Collection, Sequence
from typing import NamedTuple

from provtrack._autolog.files.paths import is_within
from provtrack._format.events import Checkpoint
from provtrack._format.paths import RunPaths, stable_hex
from provtrack._format.text import unescape
from provtrack._format.weights import may_hold_weights
from provtrack._recorder.disk.channel import Channel
from provtrack._recorder.lifecycle.roster import files_of_ranks
from provtrack._storage.liveness import HEARTBEAT_INTERVAL_S
from provtrack._storage.writers import WriterLog

_MAX_FILES_A_STEP = 16
_N_BLOCKS = 8
_BLOCK_BYTES = 8192
_CLOCK_TICK_S = 0.02  # a file's time comes from a coarser clock than an event's


class Weights(NamedTuple):
    """A file or folder that the process has read, as it was then."""

    path: str
    fingerprint: str
    modified_s: float


def inspect_weights(path: str) -> Weights | None:
    """Read a few blocks of a file, or of a folder's weights. Return None if there are none."""
    with contextlib.suppress(OSError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            return Weights(path, _hash_of_blocks(path, status.st_size), status.st_mtime)
        names = sorted(filter(may_hold_weights, os.listdir(path)))[:_MAX_FILES_A_STEP]
        files = [file for name in names if (file := inspect_weights(os.path.join(path, name)))]
        if files:
            fingerprint = stable_hex(32, [file.fingerprint for file in files])
            return Weights(path, fingerprint, max(file.modified_s for file in files))
    return None


def _hash_of_blocks(path: str, size: int) -> str:
    """Hash blocks from the first to the last, since the whole file would hold up training."""
    digest = hashlib.sha256(str(size).encode())
    with open(path, "rb", buffering=0) as file:
        for number in range(_N_BLOCKS):
            file.seek(max(size - _BLOCK_BYTES, 0) * number // (_N_BLOCKS - 1))
            digest.update(file.read(_BLOCK_BYTES))
    return digest.hexdigest()[:32]


class SaveLogger:
    """Logs each save of weights as it begins, and again with a fingerprint when it is over."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.under_way: dict[str, int] = {}  # the step of each, by its path

    def begin(self, path: str, step: int) -> None:
        if self.under_way.get(path) != step and len(self.under_way) < _MAX_FILES_A_STEP:
            self.under_way[path] = step
            self._channel.emit(Checkpoint(action="saving", step=step, path=path))

    def rename(self, source: str, target: str) -> None:
        for path in [path for path in self.under_way.copy() if is_within(path, source)]:
            self.begin(target + path[len(source) :], self.under_way.pop(path))

    def finish(self) -> None:
        saves, self.under_way = self.under_way, {}
        for path, step in saves.items():
            weights = inspect_weights(path)
            if weights is not None:
                self._channel.flusher.add_event(
                    Checkpoint(
                        action="saved", step=step, path=path, fingerprint=weights.fingerprint
                    )
                )


def read_logs(paths: RunPaths, ranks: Collection[int]) -> list[WriterLog]:
    """Read the events of these ranks in every attempt, oldest attempt first."""
    files = files_of_ranks(paths, ranks)
    logs = [WriterLog(paths, w, names) for w, names in files.items() if w.role == "r"]
    return sorted(logs, key=lambda log: (log.id.generation, _started_s(log)))


def _started_s(log: WriterLog) -> float:
    return log.start.time.timestamp() if log.start else 0.0


def step_of(weights: Weights, logs: Sequence[WriterLog]) -> int | None:
    """Return the step at which one of these writers saved the weights, if one did."""
    saves = [(log, save) for log in logs for save in log.of(Checkpoint) if save.path]
    at_path = [(log, save) for log, save in saves if unescape(save.path or "") == weights.path]
    # Equal files at several steps are copies of the first, unless this very path was saved again.
    for _, save in [*reversed(at_path), *saves]:
        if save.fingerprint == weights.fingerprint:
            return save.step
    if not at_path:
        return None
    # The process ended before it took the fingerprint, or a thread was then still writing.
    log, save = at_path[-1]
    until_s = (log.last_seen or save.time).timestamp()
    if log.end is None and save.fingerprint is None:
        until_s += HEARTBEAT_INTERVAL_S
    began_s = _began_s(log, save)
    return save.step if began_s - _CLOCK_TICK_S <= weights.modified_s <= until_s else None


def _began_s(log: WriterLog, last: Checkpoint) -> float:
    """Return when a save began, which was under another name if the file was then renamed."""
    return min(save.time for save in log.of(Checkpoint) if save.step == last.step).timestamp()
