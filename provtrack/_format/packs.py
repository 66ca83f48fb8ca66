"""Reads a run's files whether they lie loose in its folders or in its packs.

A pack is an uncompressed zip archive in `packs/`, whose members are named by their place in the
run. So a packed file keeps its path, and the functions here take that path. A pack is published
before its files are unlinked, so looking at the loose file first and the packs second misses none.
"""

import contextlib
import errno
import functools
import io
import os
import re
import struct
import time
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from provtrack._errors import StoreError

if TYPE_CHECKING:
    from zipfile import ZipInfo

PACKS = "packs"
_PACK_NAME = re.compile(r"[0-9]{8}-[0-9a-f]{16}\.zip")
_MEMBER_NAME = re.compile(r"([a-z_]+)/([a-z0-9][a-z0-9.-]*)")
_LOCAL_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of two fields that follow it
_MAX_BYTES_READ_AT_ONCE = 1 << 16
_MAX_TRIES = 10
# On NFS, a file that another machine has unlinked is stale.
_GONE = (errno.ENOENT, errno.ESTALE)


class DamagedPackError(StoreError):
    """A pack's index cannot be trusted."""


class Member(NamedTuple):
    """Where a packed file is."""

    pack: str
    header_offset: int
    size_bytes: int


Contents = dict[str, dict[str, Member]]  # by folder and by name


def pack_names(root: str | Path) -> list[str]:
    """List a run's packs, oldest first."""
    try:
        return sorted(filter(_PACK_NAME.fullmatch, os.listdir(f"{root}/{PACKS}")))
    except (FileNotFoundError, NotADirectoryError):
        return []


def contents(root: str | Path) -> Contents:
    """List what a run's packs hold now. Of two files with one name, the later pack's counts."""
    for _ in range(_MAX_TRIES):
        names = pack_names(root)
        if not names:
            _last_contents(str(root)).clear()
            return {}
        with contextlib.suppress(FileNotFoundError):  # it was merged into a new one
            packs = [f"{root}/{PACKS}/{name}" for name in names]
            found = _merged(tuple((pack, _version(pack)) for pack in packs))
            if pack_names(root) == names:
                _last_contents(str(root))[:] = [found]
                return found
    raise StoreError(f"The packs in {root} keep changing. Try again once `compact` has ended.")


def can_hold(name: str) -> bool:
    """Tell whether readers would find a file in a pack under this `folder/name`."""
    return _MEMBER_NAME.fullmatch(name) is not None


def index_checksum(members: Iterable["ZipInfo"]) -> bytes:
    """Make a pack's comment. Zip has no checksum of its index, where damage could hide a file."""
    lines = "".join(f"{m.filename} {m.header_offset} {m.file_size}\n" for m in members)
    return b"provtrack.crc %08x" % zlib.crc32(lines.encode())


def read_index(pack: str) -> Contents:
    """List one pack. A damaged one raises, so that it never passes for empty."""
    import zipfile

    try:
        with zipfile.ZipFile(pack) as archive:
            members, comment = archive.infolist(), archive.comment
    except (zipfile.BadZipFile, ValueError, NotImplementedError, struct.error):
        members, comment = [], b""
    if comment != index_checksum(members):
        raise DamagedPackError(
            f"{pack} is damaged. Restore it from a copy, or move it out of the store. The rest of "
            "the run then reads, and `provtrack sync` from an intact store brings the records back."
        )
    found: Contents = {}
    for member in members:
        match = _MEMBER_NAME.fullmatch(member.filename)
        if match is not None:
            place = Member(pack, member.header_offset, member.file_size)
            found.setdefault(match[1], {})[match[2]] = place
    return found


def size(path: str | Path) -> int:
    """Return the size of one of a run's files, or raise `FileNotFoundError`."""
    try:
        return os.stat(path).st_size
    except OSError as error:
        member = _member(path, afresh=False) if error.errno in _GONE else None
        if member is None:
            raise
        return member.size_bytes


def written_s(path: str | Path) -> float:
    """Return a time at or after the file's last change: its own, or that of its pack."""
    try:
        return os.stat(path).st_mtime
    except FileNotFoundError:
        member = _member(path, afresh=False)
        if member is None:
            raise
    try:
        return os.stat(member.pack).st_mtime
    except FileNotFoundError:  # it has just been merged into a new one
        return time.time()


def exists(path: str | Path) -> bool:
    return os.path.exists(path) or _member(path, afresh=False) is not None


def read_bytes(path: str | Path, start: int = 0) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            if start:
                file.seek(start)
            return file.readall()
    except OSError as error:
        with _open_packed(path, error) as packed:
            packed.seek(start)
            return packed.read()


def open_file(path: str | Path) -> BinaryIO:
    """Open one of a run's files to read, or raise `FileNotFoundError`."""
    try:
        return open(path, "rb")
    except OSError as error:
        return _open_packed(path, error)


def _open_packed(path: str | Path, error: OSError) -> BinaryIO:
    """Open a file from its pack, or else raise the error that the loose file gave."""
    for tries in range(_MAX_TRIES if error.errno in _GONE else 0):
        member = _member(path, afresh=tries > 0)
        if member is None:
            break
        try:
            return _open_member(member)
        except OSError as failure:
            if failure.errno not in _GONE:
                raise
    raise error


def _open_member(member: Member) -> BinaryIO:
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(io.FileIO(member.pack))
        file.seek(member.header_offset)
        header = file.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size, b"\0")
        start = file.seek(sum(_LOCAL_HEADER.unpack(header)), os.SEEK_CUR)
        if member.size_bytes <= _MAX_BYTES_READ_AT_ONCE:
            return io.BytesIO(file.read(member.size_bytes))
        stack.pop_all()
        return io.BufferedReader(_Window(file, start, member.size_bytes))


class _Window(io.RawIOBase):
    """A range of a file, as a file. zipfile's own would read all that a seek passes over."""

    def __init__(self, file: io.FileIO, start: int, size_bytes: int) -> None:
        self._file, self._start, self._size_bytes = file, start, size_bytes

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = self._file.tell() - self._start
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: position, os.SEEK_END: self._size_bytes}[whence]
        return self._file.seek(self._start + max(origin + offset, 0)) - self._start

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(memoryview(buffer)[: self._bytes_left()])

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._file.read(self._bytes_left()), b""))

    def close(self) -> None:
        self._file.close()
        super().close()

    def _bytes_left(self) -> int:
        return max(self._start + self._size_bytes - self._file.tell(), 0)


def _member(path: str | Path, *, afresh: bool) -> Member | None:
    """Look in the packs as they were last listed, and list them again if the file is not there."""
    parent, name = os.path.split(path)
    root, folder = os.path.split(parent)
    for known in [] if afresh else _last_contents(root):
        if name in known.get(folder, ()):
            return known[folder][name]
    return contents(root).get(folder, {}).get(name)


@functools.lru_cache(8)
def _last_contents(root: str) -> list[Contents]:
    """Give the place in which a run's last listing is kept. It is empty until there is one."""
    return []


@functools.lru_cache(8)
def _merged(packs: tuple[tuple[str, object], ...]) -> Contents:
    found: Contents = {}
    for pack, _ in packs:
        for folder, members in read_index(pack).items():
            found.setdefault(folder, {}).update(members)
    return found


def _version(pack: str) -> object:
    status = os.stat(pack)
    return status.st_ino, status.st_size, status.st_ctime_ns
