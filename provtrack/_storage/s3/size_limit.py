"""Keeps the mirrors under one size limit, by giving up the content that was used longest ago.

A file's access time is its last use. A reader is given a path and opens it later, so it holds a
shared lock on the file that each of its threads fetched last, and a locked file stays. An access
time in the future keeps a file until then.
"""

import contextlib
import os
import re
import shutil
import threading
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from provtrack._errors import BadValueError, short_repr
from provtrack._format.atomic import temporary_in
from provtrack._storage.s3.placeholders import (
    COPIED,
    is_placeholder,
    locked,
    save,
    status_of,
    version_of,
)

SETTING = "PROVTRACK_S3_CACHE_SIZE"
# An artifact's path goes to the user, who may open it at any time.
KEEP_ARTIFACTS_S = 3600.0
_DEFAULT = "10GiB"
_SIZE = re.compile(r"(?i)([0-9]{1,18}(?:\.[0-9]+)?) *(?:([kmgt])(i?))?b?")
# A process measures the mirrors again once it has added this share of the limit.
_SHARE_BETWEEN_SCANS = 0.1
# Without locks, nothing else tells that a file is about to be opened.
_KEEP_WITHOUT_LOCKS_S = 60.0


def limit_bytes() -> int:
    given = os.environ.get(SETTING, "").strip() or _DEFAULT
    match = _SIZE.fullmatch(given)
    if match is None:
        raise BadValueError(
            f"{SETTING}={short_repr(given)} is not a size. Give one such as 500MB or 20GiB."
        )
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


class _Pin:
    """An open file, which is closed when the thread ends or pins another."""

    def __init__(self, path: Path) -> None:
        self.descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)


_THREAD = threading.local()


def pin(path: Path, keep_s: float = 0.0) -> bool:
    """Keep a file until this thread pins another, and for `keep_s`. False if it has no content."""
    try:
        new = _Pin(path)
    except (FileNotFoundError, PermissionError):
        return False
    has_lock = False
    with contextlib.suppress(ImportError, OSError):
        import fcntl

        fcntl.flock(new.descriptor, fcntl.LOCK_SH)
        has_lock = True
    status, present = os.fstat(new.descriptor), status_of(path)
    if is_placeholder(status) or present is None or not os.path.samestat(status, present):
        return False
    keep_s = keep_s if has_lock else max(keep_s, _KEEP_WITHOUT_LOCKS_S)
    used_ns = max(time.time_ns() + int(keep_s * 1e9), status.st_atime_ns)
    target = new.descriptor if os.utime in os.supports_fd else path
    os.utime(target, ns=(used_ns, status.st_mtime_ns))
    _THREAD.pin = new if has_lock else None
    return True


def unpin() -> None:
    _THREAD.pin = None


class _Entry(NamedTuple):
    """Something that can be given up. Entries sort by their last use."""

    used_s: float
    size_bytes: int
    path: Path
    is_derived: bool  # so that it is deleted, and leaves no placeholder


class SizeLimit:
    """The limit on the folder that holds all of a user's mirrors."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._limit_bytes = folder, limit_bytes()
        self._room_bytes = 0.0
        self._lock = threading.Lock()

    def changing(self) -> contextlib.AbstractContextManager[None]:
        """Lock the mirrors, to give a file its content or to take that away."""
        return locked(self._folder / ".lock")

    def make_room(self, size_bytes: int) -> None:
        """Make room for so many more bytes, as far as the files in use allow."""
        with self._lock:
            if size_bytes > self._room_bytes:
                step_bytes = self._limit_bytes * _SHARE_BETWEEN_SCANS
                self._room_bytes = size_bytes + step_bytes
                with self.changing():
                    self._shrink_to(self._limit_bytes - self._room_bytes)
            self._room_bytes -= size_bytes

    def _shrink_to(self, target_bytes: float) -> None:
        entries: list[_Entry] = []
        total_bytes = 0
        for mirror in self._folder.glob("[!.]*"):
            for entry, can_go in _entries(mirror):
                total_bytes += entry.size_bytes
                if can_go:
                    entries.append(entry)
        now_s = time.time()
        for entry in sorted(entries):
            if total_bytes <= target_bytes or entry.used_s > now_s:
                return
            with contextlib.suppress(OSError):  # it is in use, or has gone
                self._give_up(entry)
                total_bytes -= entry.size_bytes

    def _give_up(self, entry: _Entry) -> None:
        if entry.path.is_dir():
            shutil.rmtree(entry.path)
            return
        with _unless_pinned(entry.path):
            status = entry.path.stat()
            if status.st_atime > time.time():
                raise BlockingIOError
            if entry.is_derived:
                entry.path.unlink()
                return
            placeholder = temporary_in(self._folder)
            try:
                save(placeholder, None, version_of(status))
                os.replace(placeholder, entry.path)
            finally:
                placeholder.unlink(missing_ok=True)


@contextlib.contextmanager
def _unless_pinned(path: Path) -> Iterator[None]:
    """Raise `BlockingIOError` if a reader has pinned the file, and let none do so meanwhile."""
    try:
        import fcntl
    except ImportError:
        yield
        return
    # NFS gives this lock only on a file that is open for writing.
    with open(path, "r+b" if os.access(path, os.W_OK) else "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            pass  # There are no locks here, so readers keep their files by time.
        yield


def _entries(mirror: Path) -> Iterator[tuple[_Entry, bool]]:
    """List a mirror's content, and say of each entry whether it may be given up."""
    checkouts = mirror / "cache" / "directories"
    for path, status in _files(mirror):
        if not path.is_relative_to(checkouts):
            top, *below = path.relative_to(mirror).parts
            is_derived = top == "cache"
            if is_derived or not is_placeholder(status):
                used_s = max(status.st_atime, status.st_mtime) if is_derived else status.st_atime
                is_copied = top == "runs" and len(below) > 1 and below[1] in COPIED
                yield _Entry(used_s, status.st_size, path, is_derived), not is_copied
    # A directory that `artifact_path` has put together goes whole, or not at all.
    for checkout in checkouts.glob("[!.]*"):
        statuses = [status for _, status in _files(checkout, hidden=True)]
        made = status_of(checkout)
        if made is not None:
            used_s = max([made.st_mtime, *(each.st_atime for each in statuses)])
            size_bytes = sum(each.st_size for each in statuses)
            yield _Entry(used_s + KEEP_ARTIFACTS_S, size_bytes, checkout, True), True


def _files(folder: Path, *, hidden: bool = False) -> Iterator[tuple[Path, os.stat_result]]:
    """Walk a folder. A name that starts with a dot is work in progress, unless `hidden` is set."""
    for top, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if hidden or not name.startswith(".")]
        for name in names:
            status = status_of(f"{top}/{name}") if hidden or not name.startswith(".") else None
            if status is not None:
                yield Path(top, name), status
