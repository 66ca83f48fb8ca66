"""Passes secrets between the processes of one command on one machine, and never through the store.

They share a file that has no name and lives in memory, so it is gone when the last of them ends,
however that happens. The others open it through the /proc entry of the process that made it, which
only the same user can do. Without /proc, as on macOS, it is a private temporary file.
"""

import atexit
import contextlib
import json
import mmap
import os
import tempfile
from collections.abc import Callable
from typing import Self

VARIABLE = "PROVTRACK_KNOWN_SECRETS"  # it holds the file's address, and no secret
_PREFIX = "provtrack-secrets-"
# The file begins with a stamp that every write changes, so that a check needs no system call.
_STAMP_BYTES = 8


class SharedSecrets:
    """One process's view of the shared file, which holds a JSON string on each line."""

    def __init__(self, descriptor: int, address: str) -> None:
        self.address = address
        self._descriptor = descriptor
        self._status = os.fstat(descriptor)
        self._stamp = mmap.mmap(descriptor, _STAMP_BYTES)
        self._seen_stamp = bytes(_STAMP_BYTES)
        self._read_bytes = _STAMP_BYTES

    @classmethod
    def create(cls) -> Self | None:
        """Make an empty file. Return None if the system cannot."""
        if os.name != "posix":
            return None
        name = _PREFIX + os.urandom(8).hex()
        try:
            if hasattr(os, "memfd_create") and os.path.isdir(f"/proc/{os.getpid()}/fd"):
                original = os.memfd_create(name)
                os.fchmod(original, 0o600)
                path = f"/proc/{os.getpid()}/fd/{original}"
            else:
                original, path = tempfile.mkstemp(prefix=name)
                atexit.register(_remove, path, os.getpid())
            os.write(original, bytes(_STAMP_BYTES))
        except OSError:
            return None
        return cls.open(f"{name} {path}")

    @classmethod
    def open(cls, address: str) -> Self | None:
        """Open another process's file. Return None if it has ended, or is on another machine."""
        name, _, path = address.partition(" ")
        try:
            # On another machine the same path may lead to any other file.
            is_ours = name.startswith(_PREFIX) and name in os.path.realpath(path)
            if not is_ours or os.stat(path).st_uid != os.getuid():
                return None
            return cls(os.open(path, os.O_RDWR | os.O_APPEND), address)
        except (OSError, ValueError):
            return None

    def send(self, secret: str) -> None:
        with contextlib.suppress(OSError):
            if self._is_open():
                os.write(self._descriptor, json.dumps(secret).encode() + b"\n")
                self._stamp[:] = os.urandom(_STAMP_BYTES)

    @property
    def has_news(self) -> bool:
        return self._stamp[:] != self._seen_stamp

    def receive_into(self, add: Callable[[str], object]) -> None:
        """Pass on what was sent since the last call. Two threads may both pass on one secret."""
        stamp, start = self._stamp[:], self._read_bytes
        with contextlib.suppress(OSError, ValueError):
            if self._is_open():
                size = os.fstat(self._descriptor).st_size
                data = os.pread(self._descriptor, size - start, start)
                for line in data.split(b"\n")[:-1]:
                    add(json.loads(line))
                self._read_bytes = start + data.rfind(b"\n") + 1
        self._seen_stamp = stamp

    def _is_open(self) -> bool:
        """A script may close every descriptor, and then get this number for a file of its own."""
        return os.path.samestat(os.fstat(self._descriptor), self._status)


def _remove(path: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # and not a fork of it
        with contextlib.suppress(OSError):
            os.unlink(path)
