"""Hashes and copies captured files in the background, and keeps the program from spoiling that.

The program waits for a file only when it is about to change that very file.
"""

import contextlib
import os
from pathlib import Path
from typing import BinaryIO

from provtrack._autolog.files.access import FileAccess
from provtrack._autolog.files.folding import ancestors
from provtrack._autolog.files.paths import is_own_part_of_a_folder, is_within
from provtrack._format.events import Artifact
from provtrack._format.paths import random_hex, stable_hex
from provtrack._probes.tree import FileState, FileTree
from provtrack._recorder.disk.artifacts import MAX_DATASET_FILES_AT_THE_CALL, is_large
from provtrack._recorder.disk.hashing import open_binary
from provtrack._recorder.disk.objects import QUICKLY_HASHED_BYTES
from provtrack._recorder.disk.texts import Texts
from provtrack._recorder.threads import Once
from provtrack._recorder.writer import Writer

# A file that is opened without being emptied often stays as it is, so it is worth less of a wait.
_MAX_AWAITED_BYTES_IF_KEPT = 256 << 20

# It holds the files of every run of the process, since one trial may overwrite another's.
_pending: set["PendingFile"] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pending.clear)


class PendingFile:
    """An input or output whose content is not yet on record.

    `announce` records it as a reference, and `read` then hashes or copies it. Each is done once, by
    the first thread that needs it.

    Args:
        event: Its event, with the `seq` that was reserved for it.
        copy: Whether to keep an output's bytes, or an input's text.
        state: The state that an input had when it was read, if that is known.
    """

    def __init__(
        self, writer: Writer, event: Artifact, *, copy: bool, state: FileState | None = None
    ) -> None:
        self.event, self.path = event, event.path or ""
        self.announce, self.read = Once(self._announce), Once(self._read)
        self._channel, self._artifacts = writer.channel, writer.artifacts
        self._copy, self._state = copy, state
        self._has_peers = writer.start.world_size != 1
        self._tree: FileTree | None = None  # None until it is listed, and if it cannot be hashed
        self._held: BinaryIO | None = None
        self._is_shared = False
        _pending.add(self)

    @property
    def size_bytes(self) -> int:
        return self._tree.size_bytes if self._tree else 0

    @property
    def is_quick(self) -> bool:
        return not self.event.is_directory and self.size_bytes <= QUICKLY_HASHED_BYTES

    @property
    def has_deadline(self) -> bool:
        """Whether the end of the run waits for it only so long, since it may be of any size."""
        return self._is_shared or (self.event.role == "output" and self._is_large)

    @property
    def _is_large(self) -> bool:
        return self._tree is not None and is_large(self._tree)

    def before_change(self, path: str, access: FileAccess) -> None:
        """Save what the access is about to destroy at `path`, unless that would take too long."""
        self.announce()
        tree = self._tree
        if tree is None or self.read.is_done:
            return
        is_inside = not is_within(self.path, path)
        if is_inside and not (
            os.path.relpath(path, self.path) in tree.files or os.path.isdir(path)
        ):
            return  # it is a new file
        loses_its_name = path == self.path and access.action in ("remove", "rename")
        if loses_its_name and not tree.is_directory and not self.is_quick:
            self._held = self._held or open_binary(tree.root)
        elif access.action in ("append", "may change"):
            if not self._may_grow and self.size_bytes <= _MAX_AWAITED_BYTES_IF_KEPT:
                self.read()
        elif not self._is_large:
            self.read()

    @property
    def _may_grow(self) -> bool:
        """A log is copied as far as it has been written. A checkpoint must be whole."""
        return self._copy and self.event.role == "output" and self.event.kind == "file"

    def _announce(self) -> None:
        event = self.event
        is_dataset = event.role == "input" and event.kind == "dataset"
        max_files = MAX_DATASET_FILES_AT_THE_CALL if is_dataset else None
        tree = self._artifacts.list_files(Path(self.path), event, max_files)
        if (
            tree is not None
            and tree.is_directory
            and (event.role, event.kind) == ("output", "model")
        ):
            tree.files = {n: state for n, state in tree.files.items() if is_own_part_of_a_folder(n)}
        ticket = None
        if self._has_peers and self._state is not None:
            # Another rank may have hashed the file as it was read, and then overwritten it.
            ticket = stable_hex(16, self._channel.id.launch, self.path, self._state)
        if tree is not None and self._state not in (None, tree.files.get("")):
            if ticket is None:
                self._artifacts.no_digest(event, "it changed just after it was read")
        elif tree is not None:
            self._tree, self._is_shared = tree, is_dataset and is_large(tree)
            if self._is_shared:
                ticket = self._artifacts.shared_ticket(tree)
            ticket = ticket or random_hex(16)
        self.event = event.model_copy(update={"ticket": ticket})
        self._channel.flusher.add_event(self.event, seq=event.seq)

    def _read(self) -> None:
        try:
            self.announce()
            if self._tree is not None:
                self._channel.flusher.write()
                self._read_files(self._tree)
        finally:
            _pending.discard(self)
            if self._held is not None:
                self._held.close()

    def _read_files(self, tree: FileTree) -> None:
        if self._is_shared:
            self._artifacts.hash_if_first(self.event, tree.root)
        elif self.event.role == "input":
            Texts(self._channel).read_input(tree.root, keep=self._copy)
            self._artifacts.hash(self.event, tree, self._open, has_peers=self._has_peers)
        elif self._copy and not self._is_large:
            self._artifacts.copy(
                self.event, tree, self._open, unchanged=not self._may_grow, is_captured=True
            )
        else:
            self._artifacts.hash(self.event, tree, self._open)

    def _open(self, path: Path) -> BinaryIO:
        """Open a file, or use the one that was opened before the program took its name away."""
        with contextlib.ExitStack() as cleanup:
            try:
                file = cleanup.enter_context(open_binary(path))
            except OSError:
                if self._held is None:
                    raise
            # This is looked at second, so that it is set if the name has already gone.
            held = self._held
            if held is None:
                cleanup.pop_all()
                return file
        held.seek(0)
        return open(path, "rb", opener=lambda *_: os.dup(held.fileno()))


def before_change(access: FileAccess) -> None:
    """Call this, with no lock held, before the program writes, renames or removes a path."""
    if not _pending:
        return
    for path in filter(None, (access.path, access.source)):
        above = set(ancestors(path))
        for file in _pending.copy():
            if file.path in above or is_within(file.path, path):
                with contextlib.suppress(OSError):  # reading it will fail too, and record why
                    file.before_change(path, access)
