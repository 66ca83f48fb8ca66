"""Logs the inputs and outputs that were found, unless the program has logged them itself."""

import bisect
import contextlib
import functools
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from provtrack._autolog.files.access import READ_BY_STEP, FileAccess, state_at
from provtrack._autolog.files.folding import ancestors
from provtrack._autolog.files.pending import PendingFile
from provtrack._format.events import Artifact, Digest, Event, KeptText
from provtrack._format.paths import RunPaths, WriterId
from provtrack._format.text import unescape
from provtrack._recorder.lifecycle.roster import read_log
from provtrack._recorder.threads import Tasks
from provtrack._recorder.writer import Writer

MAX_PATHS = 2000  # of inputs, and again of outputs other than checkpoints
LAST_OUTPUTS = 100  # so many of the newest are recorded at the end, even past that limit
_PLACES = 2 * MAX_PATHS
_MAX_KEPT_PLACES = 10_000
_MAX_AWAITED_BYTES = 32 << 20
Role = Literal["input", "output"]


class _Place(NamedTuple):
    """Values of `seq` that lie just before an event, for accesses that were made before it."""

    at_s: float
    time: datetime
    seqs: Iterator[int]


class ArtifactLogger:
    """Only `log_input`, `log_output`, `announce` and `finish` wait for a file or for the store."""

    def __init__(self, writer: Writer, *, copy: bool) -> None:
        self.writer = writer
        self._channel, self._artifacts, self._copy = writer.channel, writer.artifacts, copy
        self._artifacts.waits_for_inputs = True
        self._names: dict[str, str] = {}  # by path
        self._taken: set[str] = set()
        self._counted: dict[Role, set[str]] = {"input": set(), "output": set()}
        self._over_limit: dict[str, tuple[FileAccess, int | None, bool]] = {}  # oldest first
        self._inherited: set[object] = set()
        self._places: deque[_Place] = deque(maxlen=_MAX_KEPT_PLACES)
        self._held_places: dict[str, tuple[float, dict[str, object]]] = {}  # by path
        self._pending: dict[PendingFile, bool] = {}  # in order
        self._threads: dict[str, Tasks] = {}

    def log_input(self, read: FileAccess) -> None:
        self.queue_input(read)
        self.finish()

    def log_output(self, write: FileAccess) -> None:
        self.queue_output(write)
        self.finish()

    def queue_input(self, read: FileAccess) -> None:
        if self._logged_at_s("input", read.path) > self._logged_at_s("output", read.path):
            return
        if read.state is None and not os.path.exists(read.path):
            return
        if not self._has_room("input", read.path):
            return
        event = self._event("input", read)
        self._queue(PendingFile(self.writer, event, copy=self._copy, state=read.state))
        if event.is_directory:  # another process may change a file, and this one read it again
            self._artifacts.note(event)

    def queue_output(
        self, write: FileAccess, step: int | None = None, *, copy: bool = True
    ) -> bool:
        """Return whether the output will be on record, by this call or by the program's own."""
        if self._logged_at_s("output", write.path) > write.at_s:
            return True
        if not (os.path.isfile(write.path) or os.path.isdir(write.path)):
            return False
        if write.kind == "file" and not self._has_room("output", write.path):
            self._over_limit.pop(write.path, None)
            self._over_limit[write.path] = write, step, copy
            if len(self._over_limit) > LAST_OUTPUTS:
                del self._over_limit[next(iter(self._over_limit))]
            return False
        self._queue_output(write, step, copy)
        return True

    def release(self, paths: Iterable[str]) -> None:
        """Stop counting outputs that are about to be removed."""
        for path in paths:
            self._counted["output"].discard(path)
            self._over_limit.pop(path, None)

    def keep_place(self, event: Event) -> None:
        """Let the accesses so far be ordered before this event, however late they are recorded."""
        seqs = self._channel.flusher.reserve(_PLACES)
        self._places.append(_Place(time.monotonic(), event.time, iter(seqs)))

    def hold_place(self, write: FileAccess) -> None:
        """Give a write its place among the events now. It loses it if it is made again."""
        if self._held_places.get(write.path, (None,))[0] != write.at_s:
            if len(self._held_places) >= _MAX_KEPT_PLACES:
                del self._held_places[next(iter(self._held_places))]
            self._held_places[write.path] = write.at_s, self._next_place(write.at_s)

    def announce(self) -> None:
        """Return once every queued file is on disk as a reference, and the small ones in full."""
        files = self._announce_all()
        budget_bytes = _MAX_AWAITED_BYTES
        for file in files:
            if file.is_quick and budget_bytes > 0:
                budget_bytes -= file.size_bytes
                file.read()

    def finish(self) -> None:
        """Return once the queued files are hashed or copied, except those that have a deadline."""
        while self._over_limit:
            write, step, copy = self._over_limit.pop(next(iter(self._over_limit)))
            if os.path.exists(write.path):
                self._queue_output(write, step, copy)
        for file in sorted(self._announce_all(), key=lambda file: file.size_bytes):
            if not file.has_deadline:
                file.read()
            else:
                self._leave_to_deadline(file)
        # The first hands files to the others, and so is stopped first.
        for thread in ("announce", "small", "input", "output"):
            if thread in self._threads:
                self._threads.pop(thread).stop(0.1, drain=True)

    def inherit_inputs(
        self,
        run: RunPaths,
        writer: WriterId,
        select: Callable[[Artifact], Artifact | None] = lambda event: event,
    ) -> None:
        """Log another process's inputs, since it may have handed what it read to this one.

        `select` is given each input, and returns the event to log for it, or None to skip it.
        """
        log = read_log(run, writer)
        late_digests = {digest.ticket: digest.content for digest in log.of(Digest)}
        texts = {text.sha256: text for text in log.of(KeptText)}
        inputs = (event for event in log.of(Artifact) if event.role == "input")
        inputs = (event for event in inputs if READ_BY_STEP not in event.metadata)
        for event in filter(None, map(select, inputs)):
            content = event.content or late_digests.get(event.ticket or "")
            identity = event.path, content and content.sha256
            if identity in self._inherited:
                continue
            self._inherited.add(identity)
            fields = {"name": unescape(event.name), "path": event.path and unescape(event.path)}
            seq = self._channel.flusher.reserve(1)[0]
            inherited = event.model_copy(update={**fields, "content": content, "seq": seq})
            self._artifacts.note(inherited)
            is_other_run = run != self._channel.paths
            if is_other_run and content is not None and content.sha256 in texts:
                self._channel.flusher.add_event(texts[content.sha256])
            if is_other_run and content is None and event.ticket:
                self._hash_again(inherited)
            else:
                self._channel.flusher.add_event(inherited, seq=inherited.seq)
        self._channel.flusher.write()

    def _hash_again(self, event: Artifact) -> None:
        """Record an input whose digest will go to another run, out of this one's reach."""
        state = state_at(event.path or "")
        if state is not None and state[1] / 1e9 <= event.time.timestamp():
            self._queue(PendingFile(self.writer, event, copy=self._copy))
        else:
            self._channel.flusher.add_event(event, seq=event.seq)
            self._artifacts.no_digest(event, "it changed after it was read")

    def _queue_output(self, write: FileAccess, step: int | None, copy: bool) -> None:
        self._over_limit.pop(write.path, None)
        event = self._event("output", write, step)
        self._queue(PendingFile(self.writer, event, copy=self._copy and copy))
        self._artifacts.note(event, at_s=write.at_s)  # the next write may be under way

    def _queue(self, file: PendingFile) -> None:
        self._pending[file] = True
        self._submit("announce", functools.partial(self._start, file))

    def _start(self, file: PendingFile) -> None:
        """Record the reference, and pass the file on. A small one waits for no large one."""
        file.announce()
        if not file.has_deadline:
            thread = "small" if file.is_quick else file.event.role
            self._submit(thread, functools.partial(self._read, file))
        else:
            self._leave_to_deadline(file)

    def _leave_to_deadline(self, file: PendingFile) -> None:
        if self._pending.pop(file, False):  # atomic, so one thread wins
            self._artifacts.in_background(file.event, file.read)

    def _read(self, file: PendingFile) -> None:
        file.read()
        self._pending.pop(file, None)

    def _submit(self, thread: str, task: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # Python is shutting down, and `finish` does it
            tasks = self._threads.get(thread) or Tasks(
                f"files-{thread}", self._channel.failed_on_files
            )
            self._threads[thread] = tasks
            tasks.submit(task)

    def _announce_all(self) -> list[PendingFile]:
        files = list(self._pending.copy())
        for file in files:
            file.announce()
        if files:
            self._channel.flusher.write()
        return files

    def _logged_at_s(self, role: Role, path: str) -> float:
        """Return when the path, or a folder above it, was last logged in this role, or -1."""
        return max(self._artifacts.recorded.get((role, above), -1) for above in ancestors(path))

    def _has_room(self, role: Role, path: str) -> bool:
        counted = self._counted[role]
        if path in counted or len(counted) < MAX_PATHS:
            counted.add(path)
            return True
        kept = f", except checkpoints and the last {LAST_OUTPUTS}" if role == "output" else ""
        self._channel.gap(
            "limit_reached",
            f"The run has over {MAX_PATHS:,} single files as {role}s, and further ones are not "
            f"recorded{kept}. A folder of their own would count as one.",
            affects=["inputs" if role == "input" else "outputs"],
        )
        return False

    def _event(self, role: Role, access: FileAccess, step: int | None = None) -> Artifact:
        appended = {"appended_to_bytes": access.kept_bytes} if access.kept_bytes else {}
        event = Artifact(
            role=role,
            name=access.name or self._name(access.path),
            kind=access.kind,
            step=step,
            path=access.path,
            is_directory=os.path.isdir(access.path),
            metadata={**(access.metadata or {}), **appended},
        )
        held = self._held_places.pop(access.path, None) if role == "output" else None
        place = held[1] if held and held[0] == access.at_s else self._next_place(access.at_s)
        return event.model_copy(update=place)

    def _next_place(self, at_s: float) -> dict[str, object]:
        """Return the `seq` and the time of the next event for an access of that moment."""
        first = bisect.bisect(self._places, at_s, key=lambda place: place.at_s)
        for index in range(first, len(self._places)):
            place = self._places[index]
            seq = next(place.seqs, None)
            if seq is not None:
                return {"seq": seq, "time": place.time}
        return {"seq": self._channel.flusher.reserve(1)[0], "time": datetime.now(UTC)}

    def _name(self, path: str) -> str:
        """Return the base name, with as many folders before it as tell it from another file's."""
        if path not in self._names:
            parts = path.split(os.sep)
            endings = (os.sep.join(parts[-count:]) for count in range(1, len(parts) + 1))
            self._names[path] = next((name for name in endings if name not in self._taken), path)
            self._taken.add(self._names[path])
        return self._names[path]
