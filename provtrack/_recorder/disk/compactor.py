"""Turns sealed segments into Parquet, in a process of its own while the run is under way.

On a thread that work would share the GIL with the training loop, and each would hold up the other.
The process is only a convenience: the journal stays until its tables are recorded, and whatever
the process cannot do is done here instead.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from provtrack._forks import no_fork
from provtrack._format.events import Compacted
from provtrack._format.paths import RunPaths, SegmentId
from provtrack._storage.run import RunRecord

Note = Callable[[Compacted], object]

IDLE_S = 20.0
# A smaller segment takes less time than starting a process does.
_MIN_BYTES_FOR_A_PROCESS = 1 << 20
_MAIN = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from provtrack._recorder.disk.compactor import serve; serve()"
)
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


class _GoneError(Exception):
    pass


class Compactor:
    """For one thread, but for `close`. Its methods raise OSError if the store fails."""

    def __init__(self, paths: RunPaths, note: Note) -> None:
        self._paths, self._note = paths, note
        self._child: _Child | None = None
        self.may_start_process = os.name == "posix" and not getattr(sys, "frozen", False)

    def compact(self, segment: SegmentId) -> None:
        if self._child is None and self.may_start_process:
            with contextlib.suppress(OSError):
                if self._paths.segment(segment).stat().st_size >= _MIN_BYTES_FOR_A_PROCESS:
                    self._child = _Child()
        self._do("segment", str(segment))

    def finish(self, max_rows: int) -> None:
        """Compact what other writers left, and write the derived files."""
        self._do("finish", max_rows)

    def close(self) -> None:
        """End the process and free its memory. The next segment starts another."""
        child, self._child = self._child, None
        if child is not None:
            child.close()

    def _do(self, task: str, argument: Any) -> None:
        if (child := self._child) is not None:
            try:
                return child.ask([task, str(self._paths.root), argument], self._note)
            except _GoneError:
                self.may_start_process &= child.has_answered  # else Python cannot run here
                self.close()
        return _perform(task, self._paths, argument, self._note)


class _Child:
    def __init__(self) -> None:
        self.has_answered = False
        search = [*filter(None, map(str, sys.path)), str(Path(__file__).parents[3])]
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(None)
        with theirs, no_fork():
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _MAIN, json.dumps(search)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the training loop
            )
        self._lines = self._socket.makefile("rb")

    def ask(self, request: list[Any], note: Note) -> None:
        kind, content = self._exchange(request)
        self.has_answered = True
        while kind == "note":
            note(Compacted.model_validate_json(content))
            kind, content = self._exchange("noted")
        if kind == "error":
            raise OSError(content)

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # it is stuck on a stalled disk
            self._process.wait(0.5)
            self._lines.close()
        self._socket.close()

    def _exchange(self, message: object) -> Any:
        try:
            self._socket.sendall(json.dumps(message).encode() + b"\n", _NO_SIGPIPE)
            return json.loads(self._lines.readline())
        except (OSError, ValueError):
            raise _GoneError from None


def serve() -> None:
    """The process. It ends when its parent does, even if a fork of that still holds the socket."""
    parent = socket.socket(fileno=0)
    parent.settimeout(3 * IDLE_S)
    lines = parent.makefile("rb")

    def tell(kind: str, content: str | None = None) -> None:
        parent.sendall(json.dumps([kind, content]).encode() + b"\n")

    def note(event: Compacted) -> None:
        tell("note", event.model_dump_json())
        if not lines.readline():
            raise SystemExit  # the event may not be recorded, so the segment must stay

    for line in lines:
        task, root, argument = json.loads(line)
        try:
            _perform(task, RunPaths(Path(root)), argument, note)
        except OSError as error:
            tell("error", str(error))
        else:
            tell("done")


def _perform(task: str, paths: RunPaths, argument: Any, note: Note) -> None:
    """pyarrow and prov are imported when first needed, which keeps them out of `start_run`."""
    with no_fork():
        from provtrack._storage.tables import compaction
    if task == "finish":
        with no_fork():
            from provtrack._prov.derived_files import write_derived
        compaction.compact_leftovers(RunRecord(paths), note)
        write_derived(paths, max_rows=argument)
    elif segment := SegmentId.of(argument):
        compaction.compact_segment(paths, segment, writer_is_done=True, note=note)
