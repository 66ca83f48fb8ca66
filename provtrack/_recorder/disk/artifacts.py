"""Records files and directories as a run's inputs and outputs."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from provtrack._format.events import Artifact, Content, Digest, Member
from provtrack._format.manifest import directory_content, encode_manifest
from provtrack._format.paths import random_hex, stable_hex
from provtrack._probes.tree import FileTree, file_state, list_tree
from provtrack._recorder.disk.channel import Channel
from provtrack._recorder.disk.objects import Progress, digest_stream
from provtrack._recorder.threads import Latch, Tasks, start_thread

MAX_COPIED_BYTES = 1 << 30
_MAX_DATASET_FILES_AT_THE_CALL = 20_000
_MAX_INLINE_MEMBERS = 1000
_QUICKLY_HASHED_BYTES = 8 << 20
_COPY_STALL_S = 5.0
_MAX_REMEMBERED_PATHS = 10_000
_TOO_LARGE = (
    "is over 1 GiB, so it is recorded as a reference and not copied. Pass copy=True to keep such "
    "files, or copy=False to say that this is what you want."
)

ReadFile = Callable[[BinaryIO, Progress], tuple[str, int]]


class _AbandonedError(Exception):
    """Stops a copy or a hash that nobody waits for any longer."""


class Artifacts:
    """Copies or hashes one writer's files, and records them.

    Nothing here raises because of I/O: at worst a file is recorded without its digest.
    """

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._real_store = os.path.realpath(channel.paths.store.root)
        self._hashing: Tasks | None = None
        self._unhashed: dict[str, Artifact] = {}
        self._is_stopped = False
        self.waits_for_inputs = False
        self.recorded: dict[tuple[str, str], float] = {}  # when, by role and path

    def save(self, path: Path, event: Artifact, *, copy: bool | None, quiet: bool = False) -> None:
        """Record an output. With `quiet`, one that is too large to copy gives no warning."""
        self.note(event)
        tree = self._list(path)
        if tree is not None and copy is None and tree.size_bytes > MAX_COPIED_BYTES:
            copy = False
            if not quiet:
                self._channel.notice("large", f"{path} {_TOO_LARGE}")
        if tree is None:
            self._record(event, None)
        elif copy is not False:
            content = self._copy(tree)
            self._record(event, content or self._hash(tree), stored=content is not None)
        else:
            # A change shows in a file's time only once the filesystem's clock has ticked.
            wait_s = tree.seconds_until_changes_show()
            if wait_s and tree.size_bytes <= _QUICKLY_HASHED_BYTES:
                self._record(event, self._hash(tree))
            else:
                time.sleep(wait_s)
                self._hash_later(event, random_hex(16), lambda: tree)

    def use(self, path: Path, event: Artifact) -> None:
        self.note(event)
        tree = self._list(path)
        self._record(event, self._hash(tree) if tree else None)

    def use_dataset(self, path: Path, event: Artifact) -> None:
        """Record a dataset. A large one is hashed in the background, by one rank of the attempt."""
        self.note(event)
        tree = self._list(path, max_files=_MAX_DATASET_FILES_AT_THE_CALL)
        if tree is None or (tree.is_complete and tree.size_bytes <= MAX_COPIED_BYTES):
            return self._record(event, self._hash(tree) if tree else None)
        # So that it is hashed anew once it has changed. Inodes can differ between a mount's nodes.
        listed = sorted((name, *state[:2]) for name, state in tree.files.items())
        ticket = stable_hex(16, self._channel.id.launch, str(path), listed)
        return self._hash_later(
            event, ticket, lambda: self._list(path) if self._channel.claim(ticket) else None
        )

    def finish(self, timeout_s: float) -> None:
        if self._hashing is None:
            return
        # An output's digest is worth the wait. A dataset of terabytes would use up all of it.
        has_outputs = any(event.role == "output" for event in self._unhashed.copy().values())
        wait_s = timeout_s if has_outputs or self.waits_for_inputs else min(timeout_s, 3.0)
        if not self._hashing.wait(wait_s):
            names = sorted({event.name for event in self._unhashed.copy().values()})
            self._channel.notice(
                "unhashed",
                f"The run ended before {names} could be hashed, so they have no digest. Use "
                "copy=True for an output, or use_artifact for an input, to hash at the call.",
            )

    def stop(self) -> None:
        self._is_stopped = True
        if self._hashing is not None:
            self._hashing.stop(0.5)

    def note(self, event: Artifact) -> None:
        """Remember when a path was recorded, so that autolog does not record it again."""
        if len(self.recorded) >= _MAX_REMEMBERED_PATHS:
            self.recorded = {}
        self.recorded[event.role, event.path or ""] = time.monotonic()

    def _list(self, path: Path, max_files: int | None = None) -> FileTree | None:
        try:
            tree = list_tree(path, self._real_store, max_files=max_files)
        except OSError as error:
            self._no_digest(path, error)
            return None
        if not tree.files:
            self._channel.notice(
                f"empty {path}", f"{path} holds no files, and is recorded as empty."
            )
        if tree.skipped:
            listed = ", ".join(sorted(tree.skipped)[:10])
            if len(tree.skipped) > 10:
                listed += ", ..."
            message = f"Left out of {path}: {listed}."
            self._channel.notice(message, message)
        return tree

    def _hash(self, tree: FileTree) -> Content | None:
        try:
            return _content(tree, digest_stream, self._check_stopped, unchanged=True)
        except OSError as error:
            self._no_digest(tree.root, error)
            return None

    def _no_digest(self, path: Path, error: OSError) -> None:
        self._channel.notice(f"digest {path}", f"{path} is recorded without a digest: {error}.")

    def _check_stopped(self) -> None:
        if self._is_stopped:
            raise _AbandonedError

    def _copy(self, tree: FileTree) -> Content | None:
        """Copy on another thread, and give up if the store stops taking bytes."""
        outcome: list[Content | Exception] = []
        chunks, done, is_wanted = 0, Latch(), True

        def progress() -> None:
            nonlocal chunks
            chunks += 1
            if not is_wanted:
                raise _AbandonedError

        def work() -> None:
            try:
                outcome.append(_content(tree, self._channel.objects.put, progress, unchanged=False))
            except Exception as error:
                outcome.append(error)
            done.open()

        if not self._channel.flusher.is_stalled:
            try:
                start_thread("copy", work)
            except RuntimeError:  # the interpreter is shutting down
                work()
            try:
                chunks_before = 0
                while not done.wait(_COPY_STALL_S) and chunks != chunks_before:
                    chunks_before = chunks
            finally:
                is_wanted = False
        if outcome and isinstance(outcome[0], Content):
            return outcome[0]
        if not outcome:
            self._channel.flusher.write()  # finds out whether later calls should try at all
        reason = outcome[0] if outcome else "it is not answering"
        self._channel.notice(
            "copy", f"Cannot copy {tree.root} to the store ({reason}); it is kept as a reference."
        )
        return None

    def _hash_later(
        self, event: Artifact, ticket: str, listing: Callable[[], FileTree | None]
    ) -> None:
        def work() -> None:
            with contextlib.suppress(_AbandonedError):
                tree = listing()
                content = self._hash(tree) if tree else None
                if content is not None:
                    content = self._with_manifest(event, content)
                    self._channel.emit(Digest(ticket=ticket, content=content))
            self._unhashed.pop(ticket, None)

        self._channel.emit(event.model_copy(update={"ticket": ticket}))
        self._unhashed[ticket] = event
        try:
            self._hashing = self._hashing or Tasks("hash", self._channel.failed)
        except RuntimeError:  # the interpreter is shutting down
            return work()
        return self._hashing.submit(work)

    def _record(self, event: Artifact, content: Content | None, *, stored: bool = False) -> None:
        if content is None:
            return self._channel.emit(event)
        digests = [content.sha256, *(member.sha256 for member in content.members or [])]
        update = {"content": self._with_manifest(event, content), "stored": stored}
        return self._channel.emit(event.model_copy(update=update), refers_to=digests)

    def _with_manifest(self, event: Artifact, content: Content) -> Content:
        """Move a long list of members out of the event, into a manifest among the objects."""
        members = content.members or []
        is_short = len(members) <= _MAX_INLINE_MEMBERS
        if event.shard or is_short or self._channel.flusher.is_unhealthy:
            return content
        try:
            self._channel.objects.put_bytes(encode_manifest(members))
        except OSError:
            return content
        return content.model_copy(update={"members": None})


def _content(tree: FileTree, read: ReadFile, progress: Progress, *, unchanged: bool) -> Content:
    """Read every file. With `unchanged`, refuse one that is no longer as it was at the call."""
    members = []
    for name, state in sorted(tree.files.items()):
        path = tree.root / name
        with open(path, "rb") as file:
            sha256, size = read(file, progress)
            if unchanged and file_state(os.fstat(file.fileno())) != state:
                raise OSError(f"{path.name} changed before it could be hashed")
        members.append(Member(path=name, sha256=sha256, size_bytes=size))
        progress()
    if tree.is_directory:
        return directory_content(members)
    return Content(sha256=members[0].sha256, size_bytes=members[0].size_bytes or 0)
