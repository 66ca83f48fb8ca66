"""What /proc says about a process: its parent, its command, its activity and its open files."""

import contextlib
import os
import re
import stat
import time
from typing import NamedTuple

# A line of /proc/PID/maps that is about a file. It gives the permissions and the path.
_MAPPING = re.compile(rb"^\S+ (....) \S+ \S+ \d+ +(/.*)$", re.MULTILINE)


class Status(NamedTuple):
    parent: int
    session: int
    is_running: bool


class Hold(NamedTuple):
    """The way in which a process has a file open."""

    can_read: bool
    can_write: bool


def all_pids() -> frozenset[int]:
    return frozenset(int(name) for name in os.listdir("/proc") if name.isdigit())


def newest_pid() -> bytes:
    """Return a value that changes whenever a process or a thread starts."""
    return _read("/proc/loadavg").rpartition(b" ")[2]


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # this reaps none of them
    except ChildProcessError:
        return False
    return True


def status_of(pid: int) -> Status | None:
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if not fields:
        return None
    return Status(int(fields[1]), int(fields[3]), fields[0] in (b"R", b"D"))


def is_running(pid: int) -> bool:
    status = status_of(pid)
    return status is not None and status.is_running


def command_of(pid: int) -> list[str]:
    words = _read(f"/proc/{pid}/cmdline").removesuffix(b"\0")
    return [os.fsdecode(word) for word in words.split(b"\0")] if words else []


def folder_of(pid: int) -> str | None:
    try:
        return os.readlink(f"/proc/{pid}/cwd")
    except OSError:
        return None


def cpu_time_ns(pid: int) -> int | None:
    """Return the processor time of all of a process's threads, which /proc gives only in ticks."""
    try:
        return time.clock_gettime_ns(~pid << 3 | 2)  # the clock that clock_getcpuclockid() names
    except OSError:
        return None


def open_files(pid: int) -> dict[str, Hold]:
    files: dict[str, Hold] = {}
    folder = f"/proc/{pid}/fd"
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            with contextlib.suppress(OSError):  # closed meanwhile
                path = os.readlink(f"{folder}/{name}")
                if path.startswith("/") and not path.startswith(("/dev/n", "/dev/pts", "/proc/")):
                    mode = os.lstat(f"{folder}/{name}").st_mode  # the link has the access mode
                    files[path] = Hold(bool(mode & stat.S_IRUSR), bool(mode & stat.S_IWUSR))
    return files


def mapped_files(pid: int) -> dict[str, Hold]:
    """Return the files other than code that are mapped, whose descriptors may be long closed."""
    mappings = set(_MAPPING.findall(_read(f"/proc/{pid}/maps")))
    code = {path for permissions, path in mappings if b"x" in permissions}
    return {
        os.fsdecode(path): Hold(True, permissions == b"rw-s")
        for permissions, path in mappings
        if path not in code
    }


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""
