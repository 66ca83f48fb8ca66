"""Remembers the digests of files in the store's `cache/digests/`, for other ranks and later runs.

A digest is kept under the file's stamp, which any later change to the file alters. A large file has
an entry of its own, written as soon as it is hashed. The small files of a directory share one.
"""

import contextlib
import functools
import json
import os
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self, TypeVar

from provtrack._format.atomic import write_unsynced
from provtrack._format.paths import stable_hex
from provtrack._format.sharing import make_folder
from provtrack._probes.filesystems import Filesystem, filesystem_of, inodes_in_shared_maps
from provtrack._probes.tree import FileState, FileTree, file_state
from provtrack._recorder.disk.channel import Channel
from provtrack._recorder.disk.objects import QUICKLY_HASHED_BYTES
from provtrack._recorder.threads import Latch, Once, start_thread

T = TypeVar("T")
Rows = dict[str, str]  # digests, by the key of a stamp

# By this age the filesystem's clock has moved on, even one that lags behind this machine's, and the
# kernel has written the pages of a memory map, so that the next write to one sets the times.
_SETTLED_AGE_S = 120.0
_CLOCK_TICK_S = 0.02
# A younger file is waited for no longer than its bytes take at this rate: a fraction of hashing.
_PATIENCE_BYTES_PER_S = 5e9
_TIMEOUT_S = 2.0


class Stamp(NamedTuple):
    """Identifies a file and its present state."""

    filesystem: str
    state: FileState
    changed_ns: int

    @property
    def size_bytes(self) -> int:
        return self.state[0]

    @property
    def inode(self) -> int:
        return self.state[2]

    @property
    def is_large(self) -> bool:
        return self.size_bytes > QUICKLY_HASHED_BYTES

    @property
    def key(self) -> str:
        return stable_hex(32, *self)


class DigestCache:
    """The cache, for one pass over a listed file or directory, on any number of threads.

    A cache that is damaged, read-only or not answering only makes it know less.
    """

    def __init__(self, channel: Channel, tree: FileTree) -> None:
        self._folder = channel.paths.store.cache / "digests"
        self._tree, self._size_bytes = tree, tree.size_bytes
        self._is_answering = not channel.flusher.is_unhealthy
        self._listed_by_ns = time.time_ns()
        self._filesystems: dict[int, Filesystem | None] = {}  # by device
        # The rows of small files, by their filesystem: as they were saved, and those in use.
        self._saved: dict[str, Rows] = {}
        self._current: dict[str, Rows] = {}
        self._wait_for_young_files = Once(self._find_settled_states)
        self._settled_states: set[FileState] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *error: object) -> None:
        """Save the rows of small files. A pass that was cut short drops none of the older ones."""
        for filesystem, current in self._current.copy().items():
            saved = self._saved.get(filesystem, {})
            rows = current.copy() if error_type is None else saved | current
            if rows != saved:
                self._save(self._shared_entry(filesystem), rows)

    def stamp(self, file: BinaryIO) -> Stamp | None:
        """Return an open file's stamp, or None if that proves nothing or would save no time."""
        if self._size_bytes <= QUICKLY_HASHED_BYTES:
            return None
        status = os.fstat(file.fileno())
        if status.st_dev not in self._filesystems:
            self._filesystems[status.st_dev] = filesystem_of(file.fileno())
        filesystem = self._filesystems[status.st_dev]
        # Where times are finer, a whole second was set by the tool that made an image.
        if filesystem is None or not (filesystem.has_whole_seconds or status.st_ctime_ns % 10**9):
            return None
        return Stamp(filesystem.name, file_state(status), status.st_ctime_ns)

    def get(self, stamp: Stamp) -> str | None:
        if stamp.is_large:
            return self._load(self._own_entry(stamp)).get(stamp.key)
        if stamp.filesystem not in self._saved:
            self._saved[stamp.filesystem] = self._load(self._shared_entry(stamp.filesystem))
        sha256 = self._saved[stamp.filesystem].get(stamp.key)
        if sha256 is not None:
            self.put(stamp, sha256)
        return sha256

    def put(self, stamp: Stamp, sha256: str) -> None:
        """Keep the digest of a file that was read after `settle`, and still has this stamp."""
        if stamp.is_large:
            self._save(self._own_entry(stamp), {stamp.key: sha256})
        else:
            self._current.setdefault(stamp.filesystem, {})[stamp.key] = sha256

    def settle(self, file: BinaryIO, stamp: Stamp) -> bool:
        """Rewind the file, and return whether every change from now on will alter its stamp."""
        is_settled = time.time() - stamp.changed_ns / 1e9 > _SETTLED_AGE_S
        if not is_settled and stamp.changed_ns % 10**9 and stamp.changed_ns <= self._listed_by_ns:
            self._wait_for_young_files()
            is_settled = stamp.state in self._settled_states
            # A write sets the times as it begins. This waits for the end of one that is under way.
            with contextlib.suppress(OSError):  # the file is one hole
                file.seek(0, os.SEEK_DATA)
        file.seek(0, os.SEEK_END)  # drops what was buffered
        file.seek(0)
        return is_settled

    def _find_settled_states(self) -> None:
        """Let the clock tick past the listed files' times, and rule out those in a memory map."""
        patience_s = self._size_bytes / _PATIENCE_BYTES_PER_S
        if patience_s < _CLOCK_TICK_S:
            return
        time.sleep(_CLOCK_TICK_S)
        with contextlib.suppress(OSError):
            mapped = _in_time(inodes_in_shared_maps, min(patience_s, _TIMEOUT_S))
            states = self._tree.files.values()
            self._settled_states = {state for state in states if state[2] not in mapped}

    def _own_entry(self, stamp: Stamp) -> Path:
        return self._folder / stable_hex(32, stamp.filesystem, stamp.inode)

    def _shared_entry(self, filesystem: str) -> Path:
        return self._folder / stable_hex(32, filesystem, str(self._tree.root))

    def _load(self, entry: Path) -> Rows:
        header, _, body = (self._in_store(entry.read_bytes) or b"").partition(b"\n")
        return json.loads(body) if body and header == _header(body) else {}

    def _save(self, entry: Path, rows: Rows) -> None:
        body = json.dumps(rows, separators=(",", ":")).encode()
        self._in_store(functools.partial(_write, entry, _header(body) + b"\n" + body))

    def _in_store(self, action: Callable[[], T]) -> T | None:
        if self._is_answering:
            try:
                return _in_time(action, _TIMEOUT_S)
            except TimeoutError:
                self._is_answering = False
            except OSError:
                return None
        return None


def _header(body: bytes) -> bytes:
    return b"provtrack digests layout 1 crc %08x" % zlib.crc32(body)


def _write(entry: Path, data: bytes) -> None:
    """Write by rename. A sync could wait for a checkpoint's bytes, and the checksum needs none."""
    make_folder(entry.parent.parent)
    make_folder(entry.parent)
    write_unsynced(entry, data)


def _in_time(action: Callable[[], T], timeout_s: float) -> T:
    """Do I/O that may hang on another thread, and raise `TimeoutError` if it is not done."""
    outcome: list[T | OSError] = []
    done = Latch()

    def work() -> None:
        try:
            outcome.append(action())
        except OSError as error:
            outcome.append(error)
        done.open()

    with contextlib.suppress(RuntimeError):  # the interpreter is shutting down
        start_thread("digests", work)
        done.wait(timeout_s)
    if not outcome:
        raise TimeoutError
    if isinstance(outcome[0], OSError):
        raise outcome[0]
    return outcome[0]
