"""Passes a command's output on unchanged, and keeps a copy."""

import contextlib
import fcntl
import os
import pty
import select
import termios
import tty
from collections.abc import Callable

from provtrack._recorder.threads import Deadline, start_thread

# For what the command left running in the background, which may hold the stream open for ever.
_LAST_OUTPUT_S = 0.3


class Stream:
    """A pipe in front of one of our descriptors; or a terminal, if that is what it is."""

    def __init__(self, target: int, keep: Callable[[bytes], None]) -> None:
        self._target, self._keep = target, keep
        self._is_terminal = os.isatty(target)
        self._reader, self.inlet = pty.openpty() if self._is_terminal else os.pipe()
        self._deadline: Deadline | None = None
        self._unread = 0
        if self._is_terminal:
            tty.setraw(self.inlet)  # the real terminal does the translating
            self.resize()

    def resize(self) -> None:
        if self._is_terminal:
            with contextlib.suppress(OSError, termios.error):
                termios.tcsetwinsize(self._reader, termios.tcgetwinsize(self._target))

    def start(self) -> None:
        """Once the command holds the inlet."""
        os.close(self.inlet)
        self._thread = start_thread("console", self._pump)

    def finish(self) -> None:
        """Return once all that the command wrote has been passed on, however slow its reader is."""
        with contextlib.suppress(OSError):
            size = fcntl.ioctl(self._reader, termios.FIONREAD, bytes(4))
            self._unread = memoryview(size).cast("i")[0]
        self._deadline = Deadline(_LAST_OUTPUT_S)
        self._thread.join()

    def _pump(self) -> None:
        try:
            while self._deadline is None or self._deadline.left_s or self._unread > 0:
                if not select.select([self._reader], [], [], 0.1)[0]:
                    self._unread = 0
                elif data := os.read(self._reader, 1 << 16):
                    self._unread -= len(data)
                    self._keep(data)
                    self._pass_on(data)
                else:
                    return
            # What it left running goes on writing, as it would have.
            os.posix_spawnp(
                "cat",
                ["cat"],
                os.environ,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, self._reader, 0),
                    (os.POSIX_SPAWN_DUP2, self._target, 1),
                    (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
                ],
            )
        except OSError:
            pass  # the terminal has closed; or our reader has, and the command must find that out
        finally:
            os.close(self._reader)

    def _pass_on(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._target, data) :]
            except BlockingIOError:
                select.select([], [self._target], [])


def are_one(first: int, second: int) -> bool:
    """Whether two descriptors lead to one place, where the order between them must be kept."""
    return os.path.sameopenfile(first, second) and not os.path.samestat(
        os.fstat(first), os.stat(os.devnull)
    )
