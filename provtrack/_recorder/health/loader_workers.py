"""Asks a DataLoader's workers where they are, with no signal.

Each worker gets a thread that sleeps on a socket, which all the workers of a process share. A
spawned worker imports this module to start it, so the module must stay light.
"""

import contextlib
import json
import multiprocessing
import os
import socket
import sys
import threading
from types import FrameType
from typing import Any

from provtrack._probes.program.stacks import read_stacks
from provtrack._recorder.threads import Deadline, start_thread
from provtrack._unpatched import unpatched

_CONFIG_KEY = "provtrack_stacks"
_ANSWER_S = 0.5
_MAX_ANSWER_BYTES = 1 << 16
_MAX_WORKERS = 64


class LoaderWorkers:
    """The rank's end of the socket. It is made when the first worker starts."""

    def __init__(self) -> None:
        self._n_runs = 0
        self._sockets: tuple[socket.socket, socket.socket] | None = None
        self._forking = threading.local()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._before_fork, after_in_child=self._after_fork)

    def follow(self) -> None:
        """Reach the workers that start from now on, until `release` is called as often."""
        if hasattr(socket, "AF_UNIX"):
            self._n_runs += 1
            _config()[_CONFIG_KEY] = self

    def release(self) -> None:
        self._n_runs = max(self._n_runs - 1, 0)
        if not self._n_runs:
            _config().pop(_CONFIG_KEY, None)
            sockets, self._sockets = self._sockets, None
            for end in sockets or ():
                end.close()

    def read_stacks(self) -> list[tuple[str, list[Any]]]:
        """Return the name and the frames of each worker that answers in time."""
        sockets, answers = self._sockets, {}
        children = getattr(sys.modules.get("multiprocessing.process"), "_children", ())
        n_children = min(len(children), _MAX_WORKERS)
        if sockets is None or not n_children:
            return []
        ours, theirs = sockets
        with contextlib.suppress(OSError, ValueError):  # the time is up, or the run has ended
            _discard_messages(theirs)
            _discard_messages(ours)
            deadline = Deadline(_ANSWER_S)
            for _ in range(n_children):  # one at a time, since a socket queues few messages
                ours.settimeout(deadline.left_s)
                ours.send(b"?")
                name, frames = json.loads(ours.recv(_MAX_ANSWER_BYTES))
                answers[name] = frames
        return sorted(answers.items())

    def __reduce__(self) -> tuple[object, ...]:
        """Have a spawned worker start its thread as it unpickles the config of its process."""
        from multiprocessing.reduction import DupFd

        theirs = self._end_for_a_worker()
        return (bool, ()) if theirs is None else (_serve_spawned, (DupFd(theirs.fileno()),))

    def _end_for_a_worker(self) -> socket.socket | None:
        """Return the workers' end, if the process that this thread is starting is a worker."""
        if not self._n_runs or not _is_starting_a_worker():
            return None
        if self._sockets is None:
            try:
                ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
            except OSError:
                return None
            self._sockets = _plain(ours.detach()), _plain(theirs.detach())
        return self._sockets[1]

    def _before_fork(self) -> None:
        self._forking.end = self._end_for_a_worker()

    def _after_fork(self) -> None:
        theirs = getattr(self._forking, "end", None)
        descriptor = None if theirs is None else theirs.detach()
        self._n_runs = 0
        self.release()
        if descriptor is not None:
            _serve(descriptor)


def _config() -> dict[str, Any]:
    """Return the dict that multiprocessing copies to each child, however that is started."""
    return multiprocessing.current_process()._config  # type: ignore[attr-defined, no-any-return]


def _plain(descriptor: int) -> socket.socket:
    end: socket.socket = unpatched("socket", "socket")(fileno=descriptor)
    end.setblocking(True)
    return end


def _discard_messages(end: socket.socket) -> None:
    if end.gettimeout() is not None:  # never true of the workers' end, whose mode they share
        end.settimeout(None)
    with contextlib.suppress(BlockingIOError):
        while True:
            end.recv(1, socket.MSG_DONTWAIT)


def _is_starting_a_worker() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        name = frame.f_code.co_qualname
        if name.startswith("_") and name.endswith("MultiProcessingDataLoaderIter.__init__"):
            return True
        frame = frame.f_back
    return False


def _serve_spawned(descriptor: Any) -> None:
    _serve(descriptor.detach())


def _serve(descriptor: int) -> None:
    worker_thread = unpatched("_thread", "get_ident")()

    def answer() -> None:
        with contextlib.suppress(OSError), _plain(descriptor) as end:
            while end.recv(1):
                frames = [call.as_fields() for call in _own_calls(worker_thread)]
                end.send(json.dumps([f"pid {os.getpid()}", frames]).encode())
                unpatched("time", "sleep")(2 * _ANSWER_S)  # the next request is for another

    with contextlib.suppress(RuntimeError):  # no thread can be started
        start_thread("stacks", answer)


def _own_calls(thread: int) -> list[Any]:
    """Leave out the frames that a forked worker has kept of its parent."""
    calls = read_stacks().get(thread, [])
    starts = [index for index, call in enumerate(calls) if call.function == "_worker_loop"]
    return calls[starts[-1] if starts else 0 :]


LOADER_WORKERS = LoaderWorkers()
