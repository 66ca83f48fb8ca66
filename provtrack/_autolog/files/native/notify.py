"""The kernel's two sources of file events, fanotify and inotify, as an ordinary user has them."""

import ctypes
import functools
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

# Both interfaces give these bits the same meaning.
ACCESSED, MODIFIED, CLOSED_WRITABLE, CLOSED_READ_ONLY, OPENED = 0x1, 0x2, 0x8, 0x10, 0x20
MOVED_FROM, MOVED_TO, CREATED, DELETED = 0x40, 0x80, 0x100, 0x200
OVERFLOWED, IS_FOLDER = 0x4000, 0x40000000
_READS = OPENED | CLOSED_READ_ONLY
_WRITES = MODIFIED | CLOSED_WRITABLE | MOVED_FROM | MOVED_TO | CREATED | DELETED

ANOTHER_PROCESS = 0  # what fanotify tells an ordinary user in place of another process's id
ANY_PROCESS = -1  # inotify tells nothing, so it may have been this process too

_BUFFER_BYTES = 1 << 16
_MAX_EVENT_BYTES = 1024
_MAX_BUFFERS = 32  # in one reading, so that a flood of events cannot keep the reader for ever
_AT_FDCWD = -100
_POLLIN = 1


class Event(NamedTuple):
    mask: int  # fanotify joins what one process did to one file since the last reading
    folder: str
    name: str
    pid: int


class Source(Protocol):
    """A queue of events. Its constructor and `watch` raise OSError if the kernel refuses."""

    descriptor: int

    def watch(self, folder: str, *, reads: bool) -> None: ...
    def events(self) -> Iterator[Event]: ...


class Fanotify:
    """Says which events this process caused. It needs Linux 5.13, and containers may deny it."""

    _INIT_FLAGS = 0x1 | 0x2 | 0xC00  # FAN_CLOEXEC, FAN_NONBLOCK and FAN_REPORT_DFID_NAME
    _ADD, _REMOVE, _ON_CHILD = 0x1, 0x2, 0x08000000
    _MAX_HANDLE_BYTES, _AT_HANDLE_FID = 128, 0x200
    _HEADER = struct.Struct("IxxHQ4xi")  # the event's length, the header's, the mask and the pid
    _INFO = struct.Struct("4xI4xI")  # the filesystem's id and the length of the folder's handle

    def __init__(self) -> None:
        self.descriptor = _call("fanotify_init", self._INIT_FLAGS, os.O_RDONLY)
        self._folders: dict[tuple[int, bytes], str] = {}  # by filesystem and handle

    def watch(self, folder: str, *, reads: bool) -> None:
        path = os.fsencode(folder)
        if reads:
            self._folders[os.statvfs(path).f_fsid & 0xFFFFFFFF, self._handle(path)] = folder
            self._mark(self._ADD, _READS | ACCESSED | _WRITES | IS_FOLDER | self._ON_CHILD, path)
        else:
            self._mark(self._REMOVE, _READS | ACCESSED, path)

    def events(self) -> Iterator[Event]:
        for buffer in _buffers(self.descriptor):
            start = 0
            while start < len(buffer):
                length, header_length, mask, pid = self._HEADER.unpack_from(buffer, start)
                info, start = start + header_length, start + length
                if mask & OVERFLOWED:
                    yield Event(mask, "", "", pid)
                    continue
                filesystem, handle_length = self._INFO.unpack_from(buffer, info)
                handle = info + self._INFO.size
                name = handle + 4 + handle_length  # the handle begins with its type
                folder = self._folders.get((filesystem, buffer[handle:name]))
                if folder is not None:
                    yield Event(mask, folder, _name(buffer[name:start]), pid)

    def _mark(self, action: int, mask: int, path: bytes) -> None:
        _call("fanotify_mark", self.descriptor, action, ctypes.c_uint64(mask), _AT_FDCWD, path)

    def _handle(self, path: bytes) -> bytes:
        """Return the bytes by which events name this folder."""
        size = self._MAX_HANDLE_BYTES
        handle = ctypes.create_string_buffer(struct.pack("I", size), 8 + size)
        mount = ctypes.byref(ctypes.c_int())
        try:
            _call("name_to_handle_at", _AT_FDCWD, path, handle, mount, self._AT_HANDLE_FID)
        except OSError:  # the flag came with Linux 6.5
            struct.pack_into("I", handle, 0, size)
            _call("name_to_handle_at", _AT_FDCWD, path, handle, mount, 0)
        (length,) = struct.unpack_from("I", handle)
        return handle.raw[4 : 8 + length]


class Inotify:
    """Works on every Linux and filesystem, but does not say who caused an event."""

    _HEADER = struct.Struct("iI4xI")  # the watch, the mask and the length of the name

    def __init__(self) -> None:
        self.descriptor = _call("inotify_init1", os.O_CLOEXEC | os.O_NONBLOCK)
        self._folders: dict[int, str] = {}

    def watch(self, folder: str, *, reads: bool) -> None:
        # inotify would queue an event for every call of read(), so ACCESSED is not asked for.
        mask = _READS | _WRITES if reads else _WRITES
        number = _call("inotify_add_watch", self.descriptor, os.fsencode(folder), mask)
        self._folders[number] = folder

    def events(self) -> Iterator[Event]:
        for buffer in _buffers(self.descriptor):
            start = 0
            while start < len(buffer):
                number, mask, length = self._HEADER.unpack_from(buffer, start)
                name = start + self._HEADER.size
                start = name + length
                if length or mask & OVERFLOWED:
                    folder = self._folders.get(number, "")
                    yield Event(mask, folder, _name(buffer[name:start]), ANY_PROCESS)


def in_order(events: Iterable[Event]) -> Iterator[Event]:
    """Put each finished write after the reads that may have fed it.

    A joined event has the place of its first part, so a file's closing may be listed at its
    opening. It is put off until the file is next opened or moved, or to the end.
    """
    closings: dict[tuple[str, str], Event] = {}
    for event in events:
        file = event.folder, event.name
        if event.mask & IS_FOLDER and event.mask & (CREATED | DELETED | MOVED_FROM | MOVED_TO):
            yield from closings.values()
            closings = {}
        elif file in closings and event.mask & ~(MODIFIED | ACCESSED):
            yield closings.pop(file)
        if event.mask & CLOSED_WRITABLE:
            closings[file] = event
        else:
            yield event
    yield from closings.values()


def wait(descriptors: Sequence[int], timeout_s: float) -> None:
    """Wait until one of the descriptors has events. gevent does not patch this, unlike `select`."""
    table = b"".join(struct.pack("ihh", number, _POLLIN, 0) for number in descriptors)
    count = ctypes.c_ulong(len(descriptors))
    _libc().poll(ctypes.create_string_buffer(table), count, round(timeout_s * 1000))


def memory_file() -> int:
    """Open a file with no name. Some builds of Python lack `os.memfd_create`."""
    return _call("memfd_create", b"provtrack", 1)  # MFD_CLOEXEC


def _buffers(descriptor: int) -> Iterator[bytes]:
    for _ in range(_MAX_BUFFERS):
        try:
            buffer = os.read(descriptor, _BUFFER_BYTES)
        except BlockingIOError:
            return
        yield buffer
        if len(buffer) < _BUFFER_BYTES - _MAX_EVENT_BYTES:
            return


def _name(padded: bytes) -> str:
    return os.fsdecode(padded.partition(b"\0")[0])


@functools.cache
def _libc() -> Any:
    return ctypes.CDLL(None, use_errno=True)


def _call(name: str, *arguments: object) -> int:
    try:
        result: int = getattr(_libc(), name)(*arguments)
    except AttributeError:
        raise OSError(f"The C library has no {name}") from None
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result
