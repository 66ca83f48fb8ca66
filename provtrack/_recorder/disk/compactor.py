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
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from provtrack._forks import no_fork
from provtrack._format.events import Compacted
from provtrack._format.paths import RunPaths, SegmentId
from provtrack._probes.children import NO_SIGPIPE, socket_pair, start_program
from provtrack._probes.redaction import KnownSecrets, Redactor
from provtrack._storage.run import RunRecord

OnCompacted = Callable[[Compacted], object]

IDLE_S = 20.0
_MAX_ROLLUP_S = 5.0  # at a time, since the next segment and the end of the run wait for it
# A smaller segment takes less time than starting a process does.
_MIN_BYTES_FOR_A_PROCESS = 1 << 20
_MAIN = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from provtrack._recorder.disk.compactor import serve; serve()"
)


class _ChildGoneError(Exception):
    """The compacting process has stopped answering."""


class Compactor:
    """Compacts a run's segments. Its methods raise OSError if the store fails.

    Only `close` may be called from a second thread.
    """

    def __init__(self, paths: RunPaths, on_compacted: OnCompacted) -> None:
        self._paths, self._on_compacted = paths, on_compacted
        self._child: _ChildProcess | None = None
        self._next_rollup_s = 0.0
        self.may_start_process = os.name == "posix" and not getattr(sys, "frozen", False)

    def compact(self, segment: SegmentId) -> None:
        if self._child is None and self.may_start_process:
            with contextlib.suppress(OSError):
                if self._paths.segment(segment).stat().st_size >= _MIN_BYTES_FOR_A_PROCESS:
                    self._child = _ChildProcess()
        self._run("segment", str(segment))

    def roll_up(self) -> None:
        """Add to the run's rollup what all ranks have logged since the last time.

        Only the process does that, and for at most a third of the time. Readers do the rest.
        """
        began_s = time.monotonic()
        if self._child is not None and began_s >= self._next_rollup_s:
            self._run("roll up", None)
            self._next_rollup_s = began_s + 3 * (time.monotonic() - began_s)

    def finish(self, max_rows: int) -> None:
        """Compact what other writers left, and write the derived files."""
        self._run("finish", max_rows)

    def close(self) -> None:
        """End the process and free its memory. The next segment starts another."""
        child, self._child = self._child, None
        if child is not None:
            child.close()

    def _run(self, task: str, argument: Any) -> None:
        child, secrets = self._child, list(Redactor().known)
        if child is not None:
            try:
                request = [task, str(self._paths.root), argument, secrets]
                child.request(request, self._on_compacted)
                return
            except _ChildGoneError:
                if not child.has_answered:  # Python cannot be started here
                    self.may_start_process = False
                self.close()
        if task != "roll up":
            _perform(task, self._paths, argument, secrets, self._on_compacted)


class _ChildProcess:
    """The parent's end of the process that runs `serve`. They exchange lines of JSON."""

    def __init__(self) -> None:
        self.has_answered = False
        search_path = [*filter(None, map(str, sys.path)), str(Path(__file__).parents[3])]
        self._socket, child_socket = socket_pair()
        with child_socket, no_fork():
            self._process = start_program(
                [sys.executable, "-I", "-S", "-c", _MAIN, json.dumps(search_path)],
                os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                stdin=child_socket.fileno(),
            )
        self._lines = self._socket.makefile("rb")

    def request(self, task: list[Any], on_compacted: OnCompacted) -> None:
        kind, content = self._exchange(task)
        self.has_answered = True
        while kind == "compacted":
            on_compacted(Compacted.model_validate_json(content))
            kind, content = self._exchange("recorded")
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
            self._socket.sendall(json.dumps(message).encode() + b"\n", NO_SIGPIPE)
            return json.loads(self._lines.readline())
        except (OSError, ValueError):
            raise _ChildGoneError from None


def serve() -> None:
    """Run the child process. It ends with its parent, even if a fork of that holds the socket."""
    parent = socket.socket(fileno=0)
    parent.settimeout(3 * IDLE_S)
    lines = parent.makefile("rb")

    def send(kind: str, content: str | None = None) -> None:
        parent.sendall(json.dumps([kind, content]).encode() + b"\n")

    def on_compacted(event: Compacted) -> None:
        send("compacted", event.model_dump_json())
        if not lines.readline():
            raise SystemExit  # the event may not be recorded, so the segment must stay

    for line in lines:
        task, root, argument, secrets = json.loads(line)
        try:
            _perform(task, RunPaths(Path(root)), argument, secrets, on_compacted)
        except OSError as error:
            send("error", str(error))
        else:
            send("done")


def _perform(
    task: str, paths: RunPaths, argument: Any, secrets: list[str], on_compacted: OnCompacted
) -> None:
    """Do a task here. pyarrow and prov are imported late, to keep them out of `start_run`."""
    with no_fork():
        from provtrack._storage.rollups.access import advance_rollup
        from provtrack._storage.tables import compaction
    redact = KnownSecrets(secrets).redact if secrets else None
    if task == "roll up":
        advance_rollup(RunRecord(paths), _MAX_ROLLUP_S)
    elif task == "finish":
        with no_fork():
            from provtrack._prov.derived_files import write_derived
        record = RunRecord(paths)
        # Journals are rolled up faster than tables, so those that were left are read first.
        advance_rollup(record, _MAX_ROLLUP_S)
        compaction.compact_leftovers(record, on_compacted, redact)
        write_derived(paths, max_rows=argument)
    else:
        segment = SegmentId.of(argument)
        assert segment is not None
        compaction.compact_segment(
            paths, segment, writer_is_done=True, note=on_compacted, redact=redact
        )
