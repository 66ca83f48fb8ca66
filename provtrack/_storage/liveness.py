"""Whether a writer still exists: for certain on its own machine, else by its heartbeat.

A heartbeat is good for a minute, but syncs to a bucket may be much further apart. So a sync that
finds a writer running adds its own time to the heartbeat, as a lease: readers of the bucket count
the writer as running until the next sync, or for `LEASE_S`.
"""

import os
import socket
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from provtrack._format import packs
from provtrack._format.events import Process

HEARTBEAT_INTERVAL_S = 5.0
HEARTBEAT_TIMEOUT_S = 60.0
LEASE_S = 2 * 3600


def this_process() -> Process:
    return identify(os.getpid())


def identify(pid: int) -> Process:
    try:
        started = _start_time(pid)
    except OSError:
        started = None
    return Process(pid=pid, pid_space=_pid_space(), started=started or "")


def is_alive(process: Process) -> bool | None:
    """Tell whether the process exists. Return None if that cannot be proved either way."""
    if process.pid_space != _pid_space() or not process.started:
        return None
    try:
        started = _start_time(process.pid)
        if started is None and sys.platform == "linux":
            os.kill(process.pid, 0)  # /proc may hide another user's process; this does not
            return False if Path(f"/proc/{process.pid}").exists() else None
    except ProcessLookupError:
        return False
    except OSError:
        return None
    return started == process.started


def uptime_s() -> float | None:
    """Read a clock that is never set, where `pid_space` names the boot that it counts from."""
    if sys.platform == "linux" and hasattr(time, "clock_gettime") and "/" in _pid_space():
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    return None


def write_heartbeat(path: Path, *, padding: int = 0) -> None:
    # It is rewritten in place at one length, so it is never empty and a full disk cannot stop it.
    # The time is in the content because `cp` does not keep a file's own.
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o666)
    try:
        os.write(descriptor, b"%012d\n" % time.time() + b"\n" * padding)
    finally:
        os.close(descriptor)


def last_heartbeat(path: Path) -> datetime | None:
    try:
        with packs.open_file(path) as file:
            return datetime.fromtimestamp(int(file.read(12)), UTC)
    except (OSError, ValueError, OverflowError):
        return None


def encode_lease(beat: datetime, *, is_running: bool) -> bytes:
    times = [beat.timestamp(), time.time()] if is_running else [beat.timestamp()]
    return b"".join(b"%012d\n" % seconds for seconds in times)


def has_lease(heartbeat: Path) -> bool:
    try:
        return time.time() - int(heartbeat.read_bytes().split()[1]) < LEASE_S
    except (OSError, ValueError, IndexError, OverflowError):
        return False


def _pid_space() -> str:
    """Name the boot and PID namespace, or else the host, within which a pid has a meaning."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return socket.gethostname()


def _start_time(pid: int) -> str | None:
    """Return the process's start time, or None if there is no such process or only its zombie."""
    if sys.platform == "linux":
        try:
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except (FileNotFoundError, ProcessLookupError):
            return None
        state, threads, started = fields[0], int(fields[17]), fields[19]
        # The main thread is a zombie a moment before the last thread has finished its write.
        return None if state in b"ZX" and threads <= 1 else started.decode()
    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else str(process.create_time())
    except psutil.NoSuchProcess:
        return None
    except psutil.Error as error:
        raise OSError(error) from error
