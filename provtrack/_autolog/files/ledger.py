"""Turns a process's file accesses into inputs and outputs, once it is clear what each one was.

An access waits here for a moment, since a file may yet be renamed, removed as scratch, or turn out
to be one of a great many. It is recorded before anything that this process does can change it.
"""

import functools
import os
import threading
import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from provtrack._autolog.files.access import MANY_FILES, FileAccess, Spool, state_at
from provtrack._autolog.files.descriptors import flush_open_files, open_for_writing
from provtrack._autolog.files.entries import Entries
from provtrack._autolog.files.folding import ancestors, fold
from provtrack._autolog.files.places import PathClassifier, is_within, looks_temporary

Urgency = Literal["ready", "inputs", "closed", "all"]

_QUIET_S = 1.0
_MAX_COPIED_FILES = 1000
_FEW_SAMPLES = 4  # that a DataLoader has read, for their folder to be the dataset
_PATIENT_S = 60.0
_MAX_LINKS = 100_000
_WEIGHTS = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".pth.tar")


@dataclass
class _Write:
    access: FileAccess
    step: int
    n_folded: int = 0  # the files that it stands for

    @property
    def holds_weights(self) -> bool:
        return self.access.kind == "model" or self.access.path.endswith(_WEIGHTS)


class Ledger:
    """`add` is called by any thread, and `settle` by a timer. A read never waits."""

    def __init__(
        self,
        entries: Entries,
        places: PathClassifier,
        spool: Spool,
        being_written: Collection[str] = (),
    ) -> None:
        self.step = 0  # optimiser steps so far
        self._entries, self._places, self._spool = entries, places, spool
        self._being_written = being_written
        self._lock = threading.RLock()
        self._is_settling = False
        self._began_ns = time.time_ns()
        self._incoming: deque[FileAccess] = deque()
        self._reads: dict[str, FileAccess] = {}
        self._writes: dict[str, _Write] = {}
        self._inputs: set[str] = set()  # every single file that was read
        self._datasets: set[str] = set()
        self._links: dict[str, str] = {}  # the given path, by the real one
        self._saved: dict[str, tuple[int, float]] = {}  # the step and the time, by path

    def add(self, access: FileAccess) -> None:
        self._incoming.append(access)
        if access.action not in ("read", "still open"):
            with self._lock:
                self._take_in()

    def settle(self, urgency: Urgency = "ready", *, flush: bool = False) -> None:
        """Record what is ready; or also the inputs, but a DataLoader's; or all but open files."""
        with self._lock:
            self._incoming.extendleft(reversed(self._spool.take()))
            self._take_in()
            if flush:
                flush_open_files(self._writes)
            self._fold_writes()
            now, reads, writes = time.monotonic(), set(self._reads), set(self._writes)
            if urgency in ("ready", "inputs"):
                reads, writes = self._ready_reads(now, urgency), self._ready_writes(now)
            elif urgency == "closed":
                writes -= self._unfinished(writes)
            self._record(reads, writes)

    def record_sources_of(self, output: str) -> None:
        """Every read that is waiting, but for the output's own reading back."""
        with self._lock:
            if not self._is_settling:
                self._incoming.extendleft(reversed(self._spool.take()))
                self._take_in()
                self._record({path for path in self._reads if not is_within(path, output)}, set())

    def _ready_reads(self, now: float, urgency: Urgency) -> set[str]:
        newest = max((read.at_s for read in self._reads.values()), default=0)
        is_time = urgency == "inputs" or now - newest > _QUIET_S
        return {
            path
            for path, read in self._reads.items()
            if now - read.at_s > _PATIENT_S or (is_time and read.kind != "dataset")
        }

    def _take_in(self) -> None:
        while self._incoming and not self._is_settling:  # as it is under a signal handler
            access = self._incoming.popleft()
            if access.action == "read":
                self._read(access)
            elif access.action == "still open":
                if write := self._enclosing(self._links.get(access.path, access.path)):
                    write.access = write.access._replace(at_s=access.at_s)
            elif access.action == "remove":
                self._remove(access.path)
            elif access.action == "rename":
                self._rename(access)
            else:
                self._write(access)

    def _read(self, access: FileAccess) -> None:
        if access.kind == "copy":  # copying a checkpoint to "best" is not learning from it
            if access.path in self._saved or self._enclosing(access.path):
                return
            access = access._replace(kind="file")
        if self._datasets.isdisjoint(ancestors(access.path)):
            self._reads.setdefault(access.path, access)

    def _write(self, access: FileAccess) -> None:
        path, earlier = access.path, self._enclosing(access.path)
        if (real := os.path.realpath(path)) != path and len(self._links) < _MAX_LINKS:
            self._links[real] = path
        was_read = {each for each in ancestors(path) if each in self._reads}
        if earlier is not None and earlier.step != self.step and earlier.holds_weights:
            self._save_first(was_read, {earlier.access.path})
        elif was_read:
            self._save_first(was_read, set())
        if (earlier := self._enclosing(path)) is not None:
            earlier.access, earlier.step = earlier.access._replace(at_s=access.at_s), self.step
            earlier.n_folded += bool(earlier.n_folded)
            return
        if access.kind == "model":  # the files that were just put beside it are part of it
            self._save_first(set(), {p for p in self._within(path) if self._is_old(p)})
            for each in self._within(path):
                del self._writes[each]
        if access.action == "append" and access.state is not None and path not in self._saved:
            access = access._replace(kept_bytes=access.state[0])
        if access.state is not None and time.time() - access.state[1] / 1e9 < 2:
            access = access._replace(state=None)  # too fresh for a rewrite to show in its times
        self._writes[path] = _Write(access, self.step)

    def _rename(self, access: FileAccess) -> None:
        source, path = access.source or "", access.path
        moved = {each: self._writes.pop(each) for each in self._within(source)}
        if not moved and self._saved.get(source, (None,))[0] == self.step:
            moved[source] = _Write(access, self.step)
        self._save_first(self._reads_within(source) - moved.keys(), set())
        self._remove(path)
        if self._enclosing(path) is not None:
            return self._write(access)
        for old, write in moved.items():
            self._reads.pop(old, None)
            new = path + old[len(source) :]
            write.access = write.access._replace(
                path=new, at_s=access.at_s, state=None, is_temporary=access.is_temporary
            )
            self._writes[new] = write
        return None

    def _remove(self, path: str) -> None:
        """What was written and removed with no training in between was scratch."""
        written = self._within(path)
        kept = {each for each in written if self._is_old(each) and self._writes[each].holds_weights}
        self._save_first(self._reads_within(path) - (written - kept), kept)
        for each in written - kept:
            self._writes.pop(each, None)
            self._reads.pop(each, None)

    def _save_first(self, reads: set[str], writes: set[str]) -> None:
        if reads or writes:
            for access in self._spool.take():
                if access.action == "read":
                    self._read(access)
                else:
                    self._incoming.append(access)
            self._record(reads, writes)

    def _is_old(self, path: str) -> bool:
        return self._writes[path].step != self.step

    def _enclosing(self, path: str) -> _Write | None:
        return next((self._writes[each] for each in ancestors(path) if each in self._writes), None)

    def _within(self, folder: str) -> set[str]:
        if not os.path.isdir(folder):
            return {folder} & self._writes.keys()
        return {path for path in self._writes if is_within(path, folder)}

    def _reads_within(self, path: str) -> set[str]:
        above = {each for each in ancestors(path) if each in self._reads}
        below = self._reads if os.path.isdir(path) else ()
        return above | {each for each in below if is_within(each, path)}

    def _fold_writes(self) -> None:
        by_step: dict[int, list[_Write]] = {}
        for write in self._writes.values():
            if not write.access.is_temporary:
                by_step.setdefault(write.step, []).append(write)
        for step, writes in by_step.items():
            folders = [each.access.path for each in writes if each.n_folded]
            files = {each.access.path for each in writes if not each.n_folded}
            files |= {path for path, (at_step, _) in self._saved.items() if at_step == step}
            if len(files) < MANY_FILES and len(folders) < 2:
                continue
            read = {a for path in (*self._inputs, *self._datasets) for a in ancestors(path)}
            for folder in fold(files, folders, functools.partial(self._is_not_own, files, read)):
                if inside := [self._writes.pop(each) for each in self._within(folder)]:
                    access = FileAccess("write", folder, max(each.access.at_s for each in inside))
                    self._writes[folder] = _Write(
                        access, step, sum(e.n_folded or 1 for e in inside)
                    )

    def _is_not_own(self, written: set[str], read: set[str], folder: str) -> bool:
        """A folder is an output only if nothing in it is older than the run."""
        if folder in read or self._places.is_too_wide(folder):
            return True
        for parent, _, names in os.walk(folder):
            for path in (os.path.join(parent, name) for name in names):
                if path not in written and (state_at(path) or (0, 0))[1] < self._began_ns:
                    return True
        return False

    def _ready_writes(self, now: float) -> set[str]:
        plain = [each for each in self._writes.values() if each.access.action != "append"]
        is_quiet = now - max((each.access.at_s for each in plain), default=0) > _QUIET_S
        ready = set()
        for write in plain:
            path, is_old = write.access.path, write.step != self.step
            # A file that is rewritten all the time, such as a summary, is kept once a minute.
            is_rested = (
                write.holds_weights or now - self._saved.get(path, (0, -1e9))[1] > _PATIENT_S
            )
            if (is_old or (is_quiet and not write.n_folded)) and is_rested:
                ready.add(path)
        ready -= {path for path in ready if looks_temporary(path)}
        return ready - self._unfinished(ready)

    def _unfinished(self, paths: set[str]) -> set[str]:
        if not paths:
            return set()
        busy = {
            each for path in (*self._being_written, *open_for_writing()) for each in ancestors(path)
        }
        return {path for path in paths if path in busy or os.path.realpath(path) in busy}

    def _record(self, reads: set[str], writes: set[str]) -> None:
        """Record these, and whatever they came from, in the order in which they happened."""
        self._is_settling = True
        try:
            self._fold_writes()
            writes = {write.access.path for path in writes if (write := self._enclosing(path))}
            last = max((self._writes[path].access.at_s for path in writes), default=0)
            reads = reads | {path for path, read in self._reads.items() if read.at_s <= last}
            due = [self._reads.pop(path) for path in reads]
            own = {
                write.access.path
                for read in due
                if (write := self._enclosing(read.path)) and write.access.at_s <= read.at_s
            }
            unfinished = self._unfinished(own - writes)
            due = [read for read in due if unfinished.isdisjoint(ancestors(read.path))]
            last = max((self._writes[path].access.at_s for path in own - unfinished), default=0)
            due += [
                self._reads.pop(p) for p, read in self._reads.copy().items() if read.at_s <= last
            ]
            saves = [self._writes.pop(path) for path in writes | (own - unfinished)]
            both: list[FileAccess | _Write] = [*self._fold_reads(due, saves), *saves]
            for each in sorted(both, key=_when):
                if isinstance(each, FileAccess):
                    self._entries.use(each)
                else:
                    self._save(each)
        finally:
            self._is_settling = False

    def _fold_reads(self, due: list[FileAccess], saves: list[_Write]) -> list[FileAccess]:
        files = [read for read in due if read.state is not None]
        if not files:
            return due
        self._inputs.update(read.path for read in files)
        waiting = {path for path, read in self._reads.items() if read.state is not None}
        outputs = [*self._saved, *self._writes, *(each.access.path for each in saves)]
        # A folder that the program filled itself may be read as a dataset, but none above it.
        written = {each for path in outputs for each in ancestors(os.path.dirname(path))}

        def is_barred(folder: str) -> bool:
            is_own = folder in written and not any(os.path.dirname(r.path) == folder for r in files)
            return is_own or self._places.is_too_wide(folder)

        self._datasets = fold(self._inputs | waiting, self._datasets, is_barred)
        samples = [read.path for read in files if read.kind == "dataset"]
        self._datasets = fold(samples, self._datasets, is_barred, least=_FEW_SAMPLES)
        self._inputs = {p for p in self._inputs if self._datasets.isdisjoint(ancestors(p))}
        folded: dict[str, FileAccess] = {}
        for read in sorted(due, key=_when):
            folder = next((each for each in ancestors(read.path) if each in self._datasets), None)
            whole = FileAccess("read", folder, read.at_s, kind="dataset") if folder else read
            folded.setdefault(whole.path, whole)
        return list(folded.values())

    def _save(self, write: _Write) -> None:
        access = write.access
        if access.is_temporary or state_at(access.path) in (None, access.state):
            return  # gone, or opened but never changed
        if access.kind == "file" and write.holds_weights and write.step:
            access = access._replace(kind="checkpoint")
        if self._entries.save(
            access, write.step or None, is_bulk=write.n_folded > _MAX_COPIED_FILES
        ):
            self._saved[access.path] = write.step, time.monotonic()


def _when(each: FileAccess | _Write) -> float:
    return each.at_s if isinstance(each, FileAccess) else each.access.at_s
