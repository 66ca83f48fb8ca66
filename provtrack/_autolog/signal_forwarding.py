"""Gives the command each signal exactly once, as if no supervisor stood in between.

A signal that is sent to the supervisor alone must be passed on. One that is sent to its whole
process group, as by Ctrl-C or Slurm, has reached the command already. A monitor process in the
same group tells the two apart. It also kills the command if the supervisor is killed.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from typing import NoReturn

_FORWARDED = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "XCPU")
_MONITOR_DELAY_S = 0.2
# It prints each signal that it gets as a byte. It reads the command's pid, and later "ended".
_MONITOR = """
import os, signal, sys
numbers = [int(number) for number in sys.argv[1:]]
for number in numbers:
    signal.signal(number, lambda number, frame: os.write(1, bytes([number])))
signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
os.write(1, b"\\0")
words = sys.stdin.read().split()
if len(words) == 1:
    os.kill(int(words[0]), signal.SIGKILL)
"""


class SignalForwarder:
    """Handles this process's signals until it is closed. Only the main thread can use it."""

    def __init__(self) -> None:
        numbers = [signal.Signals[f"SIG{name}"] for name in _FORWARDED]
        # A signal that is ignored, as under nohup, stays so for the command too. A handler that
        # Python did not install, which shows as None, could not be put back.
        numbers = [n for n in numbers if signal.getsignal(n) not in (signal.SIG_IGN, None)]
        self.received: set[int] = set()
        self._pending: list[int] = []
        self._seen_at_s: dict[int, float] = {}  # when the monitor last got each signal
        self._previous = {number: signal.signal(number, self._handle) for number in numbers}
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        try:
            self._monitor = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _MONITOR, *(str(n.value) for n in numbers)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
            )
        except OSError:
            self._restore_handlers()
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
        self._read_monitor(10)

    def wait(self, command: subprocess.Popen[bytes], on_signal: Callable[[int], None]) -> int:
        """Return the command's exit status, which is negative if a signal killed it."""
        early, self._pending = self._pending, []
        self._write_monitor(str(command.pid))
        for number in early:
            command.send_signal(number)
        # The command has inherited the mask, and decides for itself when a signal reaches it.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, self._previous)
        while command.poll() is None or self._pending:
            if not self._pending:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    command.wait(0.05)
                continue
            number = self._pending.pop(0)
            if not self._has_reached(command, number):
                command.send_signal(number)
            on_signal(number)
        self._write_monitor("ended")
        return command.returncode

    def close(self) -> None:
        self._monitor.communicate()
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
        self._restore_handlers()

    def _restore_handlers(self) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _handle(self, number: int, frame: object) -> None:
        self.received.add(number)
        self._pending.append(number)

    def _has_reached(self, command: subprocess.Popen[bytes], number: int) -> bool:
        """Whether the signal went to the whole process group, and the command is still in that."""
        until = time.monotonic() + _MONITOR_DELAY_S
        self._read_monitor(0)
        while self._seen_at_s.get(number, 0) < until - 2 * _MONITOR_DELAY_S:
            if not self._read_monitor(until - time.monotonic()):
                return False
        with contextlib.suppress(ProcessLookupError):
            return os.getpgid(command.pid) == os.getpgrp()
        return True

    def _read_monitor(self, timeout_s: float) -> bool:
        assert self._monitor.stdout is not None
        if not select.select([self._monitor.stdout], [], [], max(timeout_s, 0))[0]:
            return False
        numbers = self._monitor.stdout.read(256)
        self._seen_at_s |= dict.fromkeys(numbers, time.monotonic())
        return bool(numbers)

    def _write_monitor(self, word: str) -> None:
        assert self._monitor.stdin is not None
        with contextlib.suppress(OSError):
            self._monitor.stdin.write(f"{word}\n".encode())


def exit_by_signal(number: int) -> NoReturn:
    """End as the command did, so that a shell or a scheduler sees the same."""
    import resource  # POSIX only

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    os._exit(128 + number)  # process 1 cannot be killed
