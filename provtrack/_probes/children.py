"""Starts provtrack's own programs, such as git, so that they are no children of the user's.

A child would be returned by the program's `os.wait`, keep that waiting, and raise its SIGCHLD. So a
run begins by leaving a small spawner to init, which starts the programs for as long as this process
lives. Where that cannot be done, as in process 1 or on Windows, they are ordinary children.
"""

import array
import contextlib
import marshal
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from provtrack._forks import no_fork
from provtrack._unpatched import unpatched

NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)
_ANSWER_TIMEOUT_S = 10.0
_DETACH = 'exec 3<&0; "$@" <&3 3<&- & echo $! >&3'
# Each request brings a socket, and the program's stdin and stdout. The socket holds the command and
# its environment, and is answered with the program's pid and later with its exit status.
_SPAWNER = """
import _thread, marshal, os, signal, socket

def report(pid, reply):
    with reply:
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        reply.send(status.to_bytes(4, signed=True))

os.setsid()  # Ctrl-C is for the training loop
os.chdir("/")
os.closerange(3, 65536)
signal.signal(signal.SIGCHLD, signal.SIG_DFL)
requests = socket.socket(fileno=0)
requests.setblocking(True)
while descriptors := socket.recv_fds(requests, 1, 3)[1]:
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    reply, streams = socket.socket(fileno=descriptors[0]), descriptors[1:]
    reply.setblocking(True)
    try:
        with reply.makefile("rb") as request:
            command, environment = marshal.load(request)
        actions = [(os.POSIX_SPAWN_DUP2, stream, to) for to, stream in enumerate(streams)]
        pid = os.posix_spawn(command[0], command, environment, file_actions=actions, setsigmask=())
        reply.send(pid.to_bytes(4))
        _thread.start_new_thread(report, (pid, reply))
    except (OSError, EOFError):
        reply.close()
    for stream in streams:
        os.close(stream)
"""


class Child(Protocol):
    """The part of `subprocess.Popen` that every started program offers."""

    def wait(self, timeout: float) -> int: ...
    def kill(self) -> None: ...


class _SpawnedChild:
    def __init__(self, reply: socket.socket) -> None:
        self._reply = reply
        self._status: int | None = None
        self._pid = int.from_bytes(reply.recv(4))
        if not self._pid:
            raise ChildProcessError("The spawner did not start the program.")

    def wait(self, timeout: float) -> int:
        if self._status is None:
            self._reply.settimeout(timeout)
            try:
                answer = self._reply.recv(4)
            except (TimeoutError, BlockingIOError):
                raise subprocess.TimeoutExpired(str(self._pid), timeout) from None
            self._status = int.from_bytes(answer, signed=True) if answer else -1
            self._reply.close()
        return self._status

    def kill(self) -> None:
        try:
            self.wait(0)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)


class _Spawner:
    def __init__(self) -> None:
        self._requests: socket.socket | None = None
        self._was_started = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def start(self) -> None:
        """Start it, once. Call this on the program's own thread, which then is not in `os.wait`."""
        was_started, self._was_started = self._was_started, True
        is_python = os.path.basename(sys.executable or "").startswith("python")
        if was_started or not is_python or not hasattr(os, "posix_spawn"):
            return
        with contextlib.suppress(OSError, ValueError), contextlib.ExitStack() as cleanup:
            ours, theirs = socket_pair()
            cleanup.enter_context(ours)
            with _hidden_sigchld():
                pid = _leave_to_init(ours, theirs)
                # gevent starts programs only from the main thread, so there a child is kept too.
                is_usable = "gevent" in sys.modules or not _end_if_child(pid)
            if is_usable:
                cleanup.pop_all()
                self._requests, self._user = ours, _user_id()

    def spawn(
        self, command: list[str], environment: dict[str, str], streams: list[int]
    ) -> Child | None:
        """Return None if there is no spawner, or if it fails."""
        if self._requests is None or self._user != _user_id():
            return None
        with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
            with no_fork():
                reply, theirs = socket_pair()
                cleanup.enter_context(reply)
                with theirs:
                    descriptors = array.array("i", [theirs.fileno(), *streams])
                    rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors
                    self._requests.sendmsg([b"."], [rights], NO_SIGPIPE)
            reply.settimeout(_ANSWER_TIMEOUT_S)
            reply.sendall(marshal.dumps((command, environment)), NO_SIGPIPE)
            child = _SpawnedChild(reply)
            cleanup.pop_all()
            return child
        return None

    def _forget(self) -> None:
        if self._requests is not None:
            self._requests.close()
        self._requests, self._was_started = None, False


def _user_id() -> int:
    return os.geteuid() if hasattr(os, "geteuid") else 0


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """Return two connected, blocking sockets, which any thread may use even under gevent."""
    plain = unpatched("socket", "socket")
    first, second = (plain(fileno=end.detach()) for end in socket.socketpair())
    first.setblocking(True)
    second.setblocking(True)
    return first, second


def _leave_to_init(ours: socket.socket, theirs: socket.socket) -> int:
    """Start the spawner through a shell that ends at once, and return the spawner's pid."""
    command = ["/bin/sh", "-c", _DETACH, "sh", sys.executable, "-I", "-S", "-c", _SPAWNER]
    with theirs:
        streams = [
            (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
            (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ]
        shell = unpatched("os", "posix_spawn")(
            command[0], command, os.environ, file_actions=streams
        )
    with contextlib.suppress(ChildProcessError):  # the program ignores SIGCHLD
        unpatched("os", "waitpid")(shell, 0)
    return int(ours.recv(32))


def _end_if_child(pid: int) -> bool:
    """End the spawner if it has come back to this process, as orphans do to process 1."""
    try:
        os.waitpid(pid, os.WNOHANG)
    except ChildProcessError:
        return False
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    return True


@contextlib.contextmanager
def _hidden_sigchld() -> Iterator[None]:
    """Call the program's SIGCHLD handler only if one of its own children ends meanwhile."""
    handler = unpatched("signal", "getsignal")(signal.SIGCHLD)
    is_main = threading.current_thread() is threading.main_thread()
    if not (callable(handler) and is_main and hasattr(os, "waitid")):
        yield
        return
    set_handler = unpatched("signal", "signal")
    set_handler(signal.SIGCHLD, signal.SIG_DFL)
    try:
        yield
    finally:
        set_handler(signal.SIGCHLD, handler)
        with contextlib.suppress(ChildProcessError):
            if os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                signal.raise_signal(signal.SIGCHLD)


SPAWNER = _Spawner()


def start_program(
    command: Sequence[str],
    environment: Mapping[str, str],
    *,
    stdin: int | None = None,
    stdout: int | None = None,
) -> Child:
    """Start a program in the background, or raise OSError. Streams that are not given are null."""
    program = shutil.which(command[0])
    if program is None:
        raise FileNotFoundError(f"There is no program {command[0]!r}.")
    words = [os.path.abspath(program), *command[1:]]
    with open(os.devnull, "r+b", buffering=0) as null:
        streams = [null.fileno() if stream is None else stream for stream in (stdin, stdout)]
        child = SPAWNER.spawn(words, dict(environment), streams)
        if child is not None:
            return child
        with no_fork():
            return subprocess.Popen(
                words,
                env=environment,
                stdin=streams[0],
                stdout=streams[1],
                stderr=null,
                start_new_session=True,
            )
