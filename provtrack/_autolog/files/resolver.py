"""Turns a process's file accesses into inputs and outputs, once it is clear what each one was.

An access waits here for a moment, since a file may yet be renamed, removed as scratch, or turn out
to be one of a great many. It is recorded before anything that this process does can change it.

The program's own calls take the resolver's lock, so what is done under it is only to decide. Files
are listed, hashed and copied, and the store is waited for, after it has been released.
"""

import bisect
import os
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from provtrack._autolog.files import pending
from provtrack._autolog.files.access import (
    FileAccess,
    Spool,
    flush_open_files,
    open_for_writing,
    state_at,
)
from provtrack._autolog.files.artifacts import ArtifactLogger
from provtrack._autolog.files.folding import MANY_FILES, ancestors, fold
from provtrack._autolog.files.paths import PathClassifier, is_checkpoint, is_within, looks_temporary
from provtrack._format.events import Artifact, Event, Params
from provtrack._recorder.disk.hashing import MTIME_RESOLUTION_S
from provtrack._unpatched import RLock

Urgency = Literal["ready", "inputs", "closed", "all"]

_QUIET_S = 1.0  # a burst of reads or writes is over after this long without one
_MAX_WAIT_S = 60.0
_MAX_COPIED_FILES = 1000
_MIN_LOADER_FILES = 4  # a folder is the dataset once a DataLoader has read this many of its files
_MAX_LINKS = 100_000
_MAX_REMEMBERED_STEPS = 50_000
_WEIGHTS = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".pth.tar")


@dataclass
class _Write:
    access: FileAccess
    step: int
    n_folded: int = 0  # how many files it stands for, if it is a folder

    @property
    def holds_weights(self) -> bool:
        return self.access.kind == "model" or self.access.path.endswith(_WEIGHTS)


class _Saved(NamedTuple):
    step: int
    at_s: float


class AccessResolver:
    """Any thread may call `add`, which never makes a read wait. A timer calls `record`."""

    def __init__(
        self,
        artifacts: ArtifactLogger,
        classifier: PathClassifier,
        spool: Spool,
        being_written: Collection[str] = (),
    ) -> None:
        self.step = 0  # the number of optimiser steps so far
        self._steps = deque([(0.0, 0)], maxlen=_MAX_REMEMBERED_STEPS)  # since when, and which
        self._artifacts, self._classifier, self._spool = artifacts, classifier, spool
        # It may go to another step, and log params.
        self.before_access: Callable[[FileAccess], None] = lambda access: None
        self._being_written = being_written
        self._about_to_change: list[str] = []
        self._lock = RLock()
        self._is_recording = False
        self._began_ns = time.time_ns()
        self._incoming: deque[FileAccess] = deque()
        self._reads: dict[str, FileAccess] = {}
        self._writes: dict[str, _Write] = {}
        self._inputs: set[str] = set()  # every single file that was read
        self._datasets: set[str] = set()
        self._links: dict[str, str] = {}  # the given path, by the real one
        self._saved: dict[str, _Saved] = {}
        self._saved_at: dict[int, set[str]] = {}  # by step
        artifacts.writer.channel.flusher.before_event.append(self._before_event)

    def go_to_step(self, step: int) -> None:
        self._steps.append((time.monotonic(), step))
        self.step = step

    def add(self, access: FileAccess) -> None:
        """Take an access. Unless it `is_observed`, it is made once this returns."""
        self.before_access(access)
        if access.action == "gap":
            self._on_gap(access)
        elif access.is_observed or access.action in ("read", "still open"):
            self._incoming.append(access)
        else:  # it comes after whatever `before_access` has logged
            self._before_change(access._replace(at_s=time.monotonic()))

    def record(self, urgency: Urgency = "ready", *, flush: bool = False) -> None:
        """Record the accesses that are ready, and more as `urgency` asks.

        "inputs" adds every read but a DataLoader's, and "closed" takes all but the files that are
        still open: both return once those are on disk, at least as references. "all" takes the
        open files too, and returns once all are hashed or copied.
        """
        if flush:
            with self._lock:
                self._process_all()
                written = list(self._writes)
            flush_open_files(written)
        with self._lock:
            self._process_all()
            self._fold_writes()
            now, reads, writes = time.monotonic(), set(self._reads), set(self._writes)
            if urgency in ("ready", "inputs"):
                reads, writes = self._ready_reads(now, urgency), self._ready_writes(now)
            elif urgency == "closed":
                writes -= self._unfinished(writes)
            self._record(reads, writes)
        if urgency == "all":
            self._artifacts.finish()
        elif urgency != "ready":
            self._artifacts.announce()

    def record_sources_of(self, output: str) -> None:
        """Record every read that is waiting, except reads of the output itself."""
        with self._lock:
            if self._is_recording:
                return
            self._process_all()
            self._record({path for path in self._reads if not is_within(path, output)}, set())
        self._artifacts.announce()

    def _before_change(self, access: FileAccess) -> None:
        self._about_to_change.append(access.path)
        try:
            with self._lock:
                self._incoming.append(access)
                self._process_incoming()
            pending.before_change(access)
            if time.monotonic() - access.at_s > _QUIET_S / 2:  # the write begins only now
                self._incoming.append(FileAccess("still open", access.path, time.monotonic()))
        finally:
            self._about_to_change.remove(access.path)

    def _before_event(self, event: Event) -> None:
        """Keep a place before these events for the files that were saved before them."""
        if isinstance(event, Params) or (isinstance(event, Artifact) and event.role == "input"):
            self._artifacts.keep_place(event)
            if self._writes:
                now = time.monotonic()
                self._incoming.extend(FileAccess("still open", p, now) for p in open_for_writing())

    def _step_at(self, at_s: float) -> int:
        """Return the step of an access, which a helper may report long after it was made."""
        since_s, step = self._steps[-1]
        if since_s <= at_s:
            return step
        later = bisect.bisect(self._steps, at_s, key=lambda entry: entry[0])
        return self._steps[max(later - 1, 0)][1]

    def _process_all(self) -> None:
        self._incoming.extendleft(reversed(self._spool.take()))
        self._process_incoming()

    def _ready_reads(self, now: float, urgency: Urgency) -> set[str]:
        newest = max((read.at_s for read in self._reads.values()), default=0)
        is_time = urgency == "inputs" or now - newest > _QUIET_S
        return {
            path
            for path, read in self._reads.items()
            if now - read.at_s > _MAX_WAIT_S or (is_time and read.kind != "dataset")
        }

    def _process_incoming(self) -> None:
        # A signal handler can call this in the middle of `_record`, and must then leave the queue.
        while self._incoming and not self._is_recording:
            access = self._incoming.popleft()
            if access.action == "read":
                self._on_read(access)
            elif access.action == "still open":
                write = self._write_of(self._links.get(access.path, access.path))
                if write is not None:
                    write.access = write.access._replace(at_s=access.at_s)
            elif access.action == "gap":
                self._on_gap(access)
            elif access.action == "may change":
                self._record_now(self._reads.keys() & ancestors(access.path), set())
            elif access.action == "remove":
                self._on_remove(access.path)
            elif access.action == "rename":
                self._on_rename(access)
            else:
                self._on_write(access)

    def _on_gap(self, access: FileAccess) -> None:
        self._artifacts.writer.channel.gap(
            access.kind,
            access.name or "",
            affects=access.affects,
            path=access.path or None,
            quiet=access.kind == "unattributed_file",
        )

    def _on_read(self, access: FileAccess) -> None:
        if access.kind == "copy":  # copying a checkpoint to "best" is not learning from it
            if access.path in self._saved or self._write_of(access.path):
                return
            access = access._replace(kind="file")
        if self._datasets.isdisjoint(ancestors(access.path)):
            self._reads.setdefault(access.path, access)

    def _on_write(self, access: FileAccess) -> None:
        path, step, earlier = access.path, self._step_at(access.at_s), self._write_of(access.path)
        real = os.path.realpath(path)
        if real != path and len(self._links) < _MAX_LINKS:
            self._links[real] = path
        was_read = self._reads.keys() & ancestors(path)
        if earlier is not None and earlier.step != step and earlier.holds_weights:
            self._record_now(was_read, {earlier.access.path})
        elif was_read:
            self._record_now(was_read, set())
        earlier = self._write_of(path)
        if earlier is not None:
            earlier.access, earlier.step = earlier.access._replace(at_s=access.at_s), step
            if earlier.n_folded:
                earlier.n_folded += 1
            return
        if access.kind in ("model", "dataset"):  # the files just put in its folder are part of it
            inside = self._writes_within(path)
            apart = {p for p in inside if p != path and is_checkpoint(p)}
            self._record_now(set(), self._of_earlier_steps(inside) | apart)
            for part in self._writes_within(path):
                del self._writes[part]
        if access.action == "append" and access.state is not None and path not in self._saved:
            access = access._replace(kept_bytes=access.state[0])
        if access.state is not None and time.time() - access.state[1] / 1e9 < MTIME_RESOLUTION_S:
            access = access._replace(state=None)  # too fresh for a rewrite to show in its times
        self._writes[path] = _Write(access, step)

    def _on_rename(self, access: FileAccess) -> None:
        source, path = access.source or "", access.path
        moved = {old: self._writes.pop(old) for old in self._writes_within(source)}
        if not moved and source in self._saved and self._saved[source].step == self.step:
            moved[source] = _Write(access, self.step)
        self._record_now(self._reads_within(source) - moved.keys(), set())
        self._on_remove(path)
        if self._write_of(path) is not None:
            self._on_write(access)
            return
        for old, write in moved.items():
            self._reads.pop(old, None)
            new = path + old[len(source) :]
            write.access = write.access._replace(
                path=new, at_s=access.at_s, state=None, is_temporary=access.is_temporary
            )
            self._writes[new] = write

    def _on_remove(self, path: str) -> None:
        """What was written and removed with no training in between was scratch."""
        written = self._writes_within(path)
        kept = {old for old in self._of_earlier_steps(written) if self._writes[old].holds_weights}
        self._record_now(self._reads_within(path) - (written - kept), kept)
        for scratch in written - kept:
            self._writes.pop(scratch, None)
            self._reads.pop(scratch, None)
        gone = [path]
        if os.path.isdir(path):
            gone = [saved for saved in self._saved if is_within(saved, path)]
        self._artifacts.release(gone)

    def _record_now(self, reads: set[str], writes: set[str]) -> None:
        """Record these at once, because the process is about to change them."""
        if reads or writes:
            for access in self._spool.take():
                if access.action == "read":
                    self._on_read(access)
                else:
                    self._incoming.append(access)
            self._record(reads, writes)

    def _of_earlier_steps(self, paths: set[str]) -> set[str]:
        return {path for path in paths if self._writes[path].step != self.step}

    def _write_of(self, path: str) -> _Write | None:
        """Return the waiting write of the path itself, or of a folder above it."""
        return next(filter(None, map(self._writes.get, ancestors(path))), None)

    def _writes_within(self, folder: str) -> set[str]:
        if not os.path.isdir(folder):
            return {folder} & self._writes.keys()
        return {path for path in self._writes if is_within(path, folder)}

    def _reads_within(self, path: str) -> set[str]:
        above = self._reads.keys() & ancestors(path)
        if not os.path.isdir(path):
            return above
        return above | {read for read in self._reads if is_within(read, path)}

    def _fold_writes(self) -> None:
        by_step: dict[int, list[_Write]] = {}
        for write in self._writes.values():
            if not write.access.is_temporary:
                by_step.setdefault(write.step, []).append(write)
        for step, writes in by_step.items():
            self._fold_step(step, writes)

    def _fold_step(self, step: int, writes: list[_Write]) -> None:
        """Replace the many files that one step wrote by their folders."""
        folders = [write.access.path for write in writes if write.n_folded]
        files = {write.access.path for write in writes if not write.n_folded}
        files |= {path for path in self._saved_at.get(step, ()) if self._saved[path].step == step}
        if len(files) < MANY_FILES and len(folders) < 2:
            return
        read = _with_ancestors([*self._inputs, *self._datasets])
        for folder in fold(files, folders, lambda path: self._cannot_be_output(path, files, read)):
            inside = [self._writes.pop(path) for path in self._writes_within(folder)]
            if inside:
                access = FileAccess("write", folder, max(write.access.at_s for write in inside))
                n_files = sum(write.n_folded or 1 for write in inside)
                self._writes[folder] = _Write(access, step, n_files)

    def _cannot_be_output(self, folder: str, written: set[str], read: set[str]) -> bool:
        """A folder is an output only if nothing in it is older than the run."""
        if folder in read or self._classifier.is_too_wide(folder):
            return True
        for parent, _, names in os.walk(folder):
            for path in {os.path.join(parent, name) for name in names} - written:
                state = state_at(path)
                if state is None or state[1] < self._began_ns:
                    return True
        return False

    def _ready_writes(self, now: float) -> set[str]:
        writes = [write for write in self._writes.values() if write.access.action != "append"]
        # Weights are a burst of their own, or a status file could keep them waiting for ever.
        newest_s = {True: 0.0, False: 0.0}
        for write in writes:
            newest_s[write.holds_weights] = max(newest_s[write.holds_weights], write.access.at_s)
        newest_s[False] = max(newest_s.values())
        ready = set()
        for write in writes:
            path, saved = write.access.path, self._saved.get(write.access.path)
            is_quiet = now - newest_s[write.holds_weights] > _QUIET_S
            is_over = write.step != self.step or (is_quiet and not write.n_folded)
            # A file that is rewritten all the time, such as a summary, is kept once a minute.
            is_due = write.holds_weights or saved is None or now - saved.at_s > _MAX_WAIT_S
            if is_over and is_due and not looks_temporary(path):
                ready.add(path)
        return ready - self._unfinished(ready)

    def _unfinished(self, paths: set[str]) -> set[str]:
        if not paths:
            return set()
        busy = _with_ancestors([*self._being_written, *self._about_to_change, *open_for_writing()])
        return {path for path in paths if path in busy or os.path.realpath(path) in busy}

    def _record(self, reads: set[str], writes: set[str]) -> None:
        """Record these, and whatever they came from, in the order in which they happened."""
        self._is_recording = True
        try:
            self._fold_writes()
            writes = {write.access.path for write in map(self._write_of, writes) if write}
            due = [self._reads.pop(path) for path in reads | self._reads_before(writes)]
            # A file that the process wrote and then read back is an output first.
            read_back = set()
            for read in due:
                write = self._write_of(read.path)
                if write is not None and write.access.at_s <= read.at_s:
                    read_back.add(write.access.path)
            unfinished = self._unfinished(read_back - writes)
            read_back -= unfinished
            due = [read for read in due if unfinished.isdisjoint(ancestors(read.path))]
            due += [self._reads.pop(path) for path in self._reads_before(read_back)]
            saves = [self._writes.pop(path) for path in writes | read_back]
            events: list[FileAccess | _Write] = [*self._fold_reads(due, saves), *saves]
            # A write that goes on waiting must still come before the reads that followed it.
            last_s = max((read.at_s for read in due), default=0)
            waiting = [write for write in self._writes.values() if write.access.at_s < last_s]
            for event in sorted([*events, *waiting], key=_time_of):
                if isinstance(event, FileAccess):
                    self._artifacts.queue_input(event)
                elif self._writes.get(event.access.path) is event:
                    self._artifacts.hold_place(event.access)
                else:
                    self._save(event)
        finally:
            self._is_recording = False

    def _reads_before(self, writes: set[str]) -> set[str]:
        last_s = max((self._writes[path].access.at_s for path in writes), default=0)
        return {path for path, read in self._reads.items() if read.at_s <= last_s}

    def _fold_reads(self, due: list[FileAccess], saves: list[_Write]) -> list[FileAccess]:
        """Replace the reads of many files by one read of their folder, as a dataset."""
        files = [read for read in due if read.state is not None]
        if not files:
            return due
        self._inputs.update(read.path for read in files)
        waiting = {path for path, read in self._reads.items() if read.state is not None}
        outputs = [*self._saved, *self._writes, *(write.access.path for write in saves)]
        # A folder that the program filled itself may be read as a dataset, but none above it.
        written = _with_ancestors(map(os.path.dirname, outputs))
        written -= {os.path.dirname(read.path) for read in files}

        def is_excluded(folder: str) -> bool:
            return folder in written or self._classifier.is_too_wide(folder)

        self._datasets = fold(self._inputs | waiting, self._datasets, is_excluded)
        samples = [read.path for read in files if read.kind == "dataset"]
        self._datasets = fold(samples, self._datasets, is_excluded, min_files=_MIN_LOADER_FILES)
        self._inputs = {p for p in self._inputs if self._datasets.isdisjoint(ancestors(p))}
        folded: dict[str, FileAccess] = {}
        for read in sorted(due, key=_time_of):
            folder = next((path for path in ancestors(read.path) if path in self._datasets), None)
            whole = FileAccess("read", folder, read.at_s, kind="dataset") if folder else read
            folded.setdefault(whole.path, whole)
        return list(folded.values())

    def _save(self, write: _Write) -> None:
        access = write.access
        if access.is_temporary or state_at(access.path) in (None, access.state):
            return  # gone, or opened but never changed
        if access.kind == "file" and write.holds_weights and write.step:
            access = access._replace(kind="checkpoint")
        may_copy = write.n_folded <= _MAX_COPIED_FILES
        if self._artifacts.queue_output(access, write.step or None, copy=may_copy):
            self._saved[access.path] = _Saved(write.step, time.monotonic())
            self._saved_at.setdefault(write.step, set()).add(access.path)


def _time_of(event: FileAccess | _Write) -> float:
    return event.at_s if isinstance(event, FileAccess) else event.access.at_s


def _with_ancestors(paths: Iterable[str]) -> set[str]:
    return {ancestor for path in paths for ancestor in ancestors(path)}
