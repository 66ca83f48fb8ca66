"""Passes a command's output on unchanged, and keeps a copy."""

import contextlib
import functools
import os
import select
import stat
from collections.abc import Callable

from provtrack._autolog.log_files import LogFile
from provtrack._recorder.disk.channel import Channel
from provtrack._recorder.threads import Deadline, start_thread

with contextlib.suppress(ImportError):  # without these, `require_posix` refuses to run a command
    import fcntl
    import termios
    import tty

# The wait is limited, since what the command left running may hold the stream open for ever.
_LAST_OUTPUT_S = 0.3


class Stream:
    """A pipe in front of one of this process's descriptors, or a pseudo-terminal for a terminal."""

    def __init__(self, target: int, on_data: Callable[[bytes], None]) -> None:
        self._target, self._on_data = target, on_data
        self._is_terminal = os.isatty(target)
        self._read_end, self.write_end = os.openpty() if self._is_terminal else os.pipe()
        self._deadline: Deadline | None = None
        self._unread_bytes = 0
        if self._is_terminal:
            tty.setraw(self.write_end)  # the real terminal does the translating
            self.resize()

    def resize(self) -> None:
        if self._is_terminal:
            with contextlib.suppress(OSError, termios.error):
                termios.tcsetwinsize(self._read_end, termios.tcgetwinsize(self._target))

    def start(self) -> None:
        """Begin to pass output on. Call it once the command holds `write_end`, or has failed to."""
        os.close(self.write_end)
        self._thread = start_thread("console", self._pump)

    def finish(self) -> None:
        """Return once all that the command wrote has been passed on, however slow its reader is."""
        with contextlib.suppress(OSError):
            size = fcntl.ioctl(self._read_end, termios.FIONREAD, bytes(4))
            self._unread_bytes = memoryview(size).cast("i")[0]
        self._deadline = Deadline(_LAST_OUTPUT_S)
        self._thread.join()

    def _pump(self) -> None:
        try:
            while self._deadline is None or self._deadline.left_s or self._unread_bytes > 0:
                if not select.select([self._read_end], [], [], 0.1)[0]:
                    self._unread_bytes = 0
                    continue
                data = os.read(self._read_end, 1 << 16)
                if not data:
                    return
                self._unread_bytes -= len(data)
                self._on_data(data)
                _pass_on(self._target, data)
            # What the command left running goes on writing, as it would have without provtrack.
            os.posix_spawnp(
                "cat",
                ["cat"],
                os.environ,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, self._read_end, 0),
                    (os.POSIX_SPAWN_DUP2, self._target, 1),
                    (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
                ],
                setsigmask=(),
            )
        except OSError:
            pass  # the terminal or the target has closed, and the command must find that out
        finally:
            os.close(self._read_end)


def open_stream(
    target: int, on_data: Callable[[bytes], None], channel: Channel
) -> Stream | LogFile:
    """Make what the command gets in place of a descriptor: a thing of the same kind."""

    def on_other_writer() -> None:
        channel.gap(
            "shared_log",
            "Another program began to write to the command's log file, so the recorded output "
            "may hold its lines too. Give each command a log of its own.",
            affects=["console"],
            quiet=True,
        )

    if stat.S_ISREG(os.fstat(target).st_mode):
        with contextlib.suppress(OSError):  # there is no room for a temporary file
            return LogFile(target, on_data, functools.partial(_pass_on, target), on_other_writer)
    return Stream(target, on_data)


def _pass_on(target: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(target, data) :]
        except BlockingIOError:
            select.select([], [target], [])


def share_target(first: int, second: int) -> bool:
    """Whether two descriptors lead to one place, where the order between them must be kept."""
    is_discarded = os.path.samestat(os.fstat(first), os.stat(os.devnull))
    return os.path.sameopenfile(first, second) and not is_discarded
