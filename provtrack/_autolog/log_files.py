"""Keeps a copy of a command's output where that goes to a file, such as a batch job's log.

The command must see a file there too, since it may sync it, or ask for its size or position.
"""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable

import psutil

from provtrack._recorder.threads import Latch, start_thread

with contextlib.suppress(ImportError):  # without it, `require_posix` refuses to run a command
    import fcntl

_POLL_S = 0.05
_LOOK_FOR_WRITERS_S = 2.0


class LogFile:
    """Lets the command write to one of this process's descriptors itself, and reads along.

    If other programs write to that file, their lines could not be told from the command's. The
    command then gets a temporary file of its own, which is passed on.

    Args:
        on_data: Is given what the command writes.
        pass_on: Writes to the target.
        on_other_writer: Is called if another program turns up later.
    """

    def __init__(
        self,
        target: int,
        on_data: Callable[[bytes], None],
        pass_on: Callable[[bytes], None],
        on_other_writer: Callable[[], None],
    ) -> None:
        self._target, self._on_data, self._pass_on = target, on_data, pass_on
        self._on_other_writer = on_other_writer
        self._has_ended = Latch()
        self._ours = {process.pid for process in psutil.Process().parents()} | {os.getpid()}
        reader = None if _writers(target) - self._ours else _reader_at_end(target)
        self._is_direct = reader is not None
        if reader is not None:
            self._reader, self.write_end = reader, os.dup(target)
        else:
            with tempfile.TemporaryFile("a+b") as file:
                self._reader, self.write_end = os.dup(file.fileno()), os.dup(file.fileno())
        self._offset = os.fstat(self._reader).st_size

    def resize(self) -> None:
        """Do nothing: only a terminal has a size."""

    def start(self) -> None:
        """Begin to read. Call it once the command holds `write_end`, or has failed to."""
        os.close(self.write_end)
        self._thread = start_thread("console", self._follow)

    def finish(self) -> None:
        """Return once all that the command wrote has been read."""
        self._has_ended.open()
        self._thread.join()
        with contextlib.suppress(OSError):
            self._read()
            left_running = set() if self._is_direct else _writers(self._reader)
            if left_running:  # they go on writing, as they would have without provtrack
                os.posix_spawnp(
                    "tail",
                    ["tail", "-f", "-c", f"+{self._offset + 1}", f"--pid={min(left_running)}"],
                    os.environ,
                    file_actions=[
                        (os.POSIX_SPAWN_OPEN, 0, f"/proc/self/fd/{self._reader}", os.O_RDONLY, 0),
                        (os.POSIX_SPAWN_DUP2, self._target, 1),
                        (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
                    ],
                )
        os.close(self._reader)

    def _follow(self) -> None:
        looked_at_s, strangers = time.monotonic(), set[int]()
        while not self._has_ended.wait(_POLL_S):
            with contextlib.suppress(OSError):  # a full disk may recover
                self._read()
            if self._is_direct and time.monotonic() - looked_at_s > _LOOK_FOR_WRITERS_S:
                looked_at_s, before = time.monotonic(), strangers
                strangers = self._other_writers()
                if strangers & before:  # twice, since one that has just ended leaves orphans
                    self._on_other_writer()

    def _read(self) -> None:
        size_bytes = os.fstat(self._reader).st_size
        if size_bytes < self._offset:  # it was emptied
            self._offset = 0
        while self._offset < size_bytes:
            data = os.pread(self._reader, 1 << 16, self._offset)
            if not data:
                return
            self._offset += len(data)
            self._on_data(data.replace(b"\0", b""))  # a file that was emptied may have a hole
            if not self._is_direct:
                self._pass_on(data)

    def _other_writers(self) -> set[int]:
        writers = _writers(self._target)
        if writers - self._ours:
            self._ours |= {child.pid for child in psutil.Process().children(recursive=True)}
        return writers - self._ours


def _reader_at_end(target: int) -> int | None:
    """Open the target's file for reading, if that can be done and writes go to its end."""
    is_appending = fcntl.fcntl(target, fcntl.F_GETFL) & os.O_APPEND
    if is_appending or os.lseek(target, 0, os.SEEK_CUR) == os.fstat(target).st_size:
        with contextlib.suppress(OSError):
            return os.open(f"/proc/self/fd/{target}", os.O_RDONLY)
    return None


def _writers(descriptor: int) -> set[int]:
    """Find the processes whose stdout or stderr is the descriptor's file. It needs /proc."""
    name, found = f"/proc/self/fd/{descriptor}", set()
    for pid in psutil.pids():
        for stream in (f"/proc/{pid}/fd/1", f"/proc/{pid}/fd/2"):
            # Names are compared first, since `stat` would hang on another program's dead mount.
            with contextlib.suppress(OSError):
                if os.readlink(stream) == os.readlink(name) and os.path.samefile(stream, name):
                    found.add(pid)
    return found
