"""Gives the command each signal exactly once, as if no supervisor stood in between.

A signal that is sent to the supervisor alone must be passed on. One that is sent to its whole
process group, as by Ctrl-C or Slurm, has reached the command already. A witness in the same group
tells the two apart. It also kills the command if the supervisor is killed.
"""

import contextlib
import os
import resource
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from typing import NoReturn

_NAMES = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "XCPU")
_WITNESS_S = 0.2
_WITNESS = """
import os, signal, sys
numbers = [int(number) for number in sys.argv[1:]]
for number in numbers:
    signal.signal(number, lambda number, frame: os.write(1, bytes([number])))
signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
os.write(1, b"\\0")
told = sys.stdin.read().split()
if len(told) == 1:
    os.kill(int(told[0]), signal.SIGKILL)
"""


class SignalForwarder:
    """Made and used on the main thread."""

    def __init__(self) -> None:
        numbers = [signal.Signals[f"SIG{name}"] for name in _NAMES]
        # One that is ignored, as under nohup, stays so for the command too.
        numbers = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
        self._received: list[int] = []
        self._witnessed: dict[int, float] = {}
        self._previous = {number: signal.signal(number, self._note) for number in numbers}
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        try:
            self._witness = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _WITNESS, *map(str, map(int, numbers))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._hear(10)

    def wait(self, command: subprocess.Popen[bytes], on_signal: Callable[[int], None]) -> int:
        """Return the command's exit status, which is negative if a signal killed it."""
        early, self._received = self._received, []
        self._tell(str(command.pid))
        for number in early:
            command.send_signal(number)
        while command.poll() is None or self._received:
            if not self._received:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    command.wait(0.05)
                continue
            if not self._has_reached(command, number := self._received.pop(0)):
                command.send_signal(number)
            on_signal(number)
        self._tell("ended")
        return command.returncode

    def close(self) -> None:
        self._witness.communicate()
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: object) -> None:
        self._received.append(number)

    def _has_reached(self, command: subprocess.Popen[bytes], number: int) -> bool:
        until = time.monotonic() + _WITNESS_S
        self._hear(0)
        while self._witnessed.get(number, 0) < until - 2 * _WITNESS_S:
            if not self._hear(until - time.monotonic()):
                return False
        with contextlib.suppress(ProcessLookupError):
            return os.getpgid(command.pid) == os.getpgrp()
        return True

    def _hear(self, timeout_s: float) -> bool:
        assert self._witness.stdout is not None
        if not select.select([self._witness.stdout], [], [], max(timeout_s, 0))[0]:
            return False
        numbers = self._witness.stdout.read(256)
        self._witnessed |= dict.fromkeys(numbers, time.monotonic())
        return bool(numbers)

    def _tell(self, word: str) -> None:
        assert self._witness.stdin is not None
        with contextlib.suppress(OSError):
            self._witness.stdin.write(f"{word}\n".encode())


def exit_by_signal(number: int) -> NoReturn:
    """End as the command did, so that a shell or a scheduler sees the same."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    os._exit(128 + number)  # process 1 cannot be killed
