"""Records files and directories as a run's inputs and outputs."""

import contextlib
import dataclasses
import errno
import functools
import os
import time
from collections.abc import Callable
from pathlib import Path

from provtrack._format.events import Artifact, Content, Digest, RecordPart
from provtrack._format.manifest import encode_manifest
from provtrack._format.paths import random_hex, stable_hex
from provtrack._probes.tree import FileTree, list_tree
from provtrack._recorder.disk.channel import Channel
from provtrack._recorder.disk.digest_cache import DigestCache
from provtrack._recorder.disk.hashing import (
    ChangedError,
    OpenFile,
    ReadFile,
    digest_file,
    open_binary,
    read_content,
)
from provtrack._recorder.disk.objects import BLOCK_BYTES, QUICKLY_HASHED_BYTES
from provtrack._recorder.disk.texts import Copier
from provtrack._recorder.threads import Latch, Tasks, start_thread

MAX_COPIED_BYTES = 1 << 30
MAX_DATASET_FILES_AT_THE_CALL = 20_000
_MAX_INLINE_MEMBERS = 1000
_COPY_STALL_S = 5.0
_MAX_REMEMBERED_PATHS = 10_000
_TOO_LARGE = (
    "is over 1 GiB, so it is recorded as a reference and not copied. Pass copy=True to keep such "
    "files, or copy=False to say that this is what you want."
)


class _AbandonedError(Exception):
    """Stops a copy or a hash that nobody waits for any longer."""


def is_large(tree: FileTree) -> bool:
    return not tree.is_complete or tree.size_bytes > MAX_COPIED_BYTES


class Artifacts:
    """Copies or hashes one writer's files, and records them.

    Where that takes time, the artifact is recorded first, with a ticket, and a digest event with
    the same ticket follows. Nothing here raises because of I/O: at worst a file has no digest.
    """

    def __init__(self, channel: Channel, on_stored: Callable[[Artifact, int], None]) -> None:
        self._channel, self._on_stored = channel, on_stored
        self._real_store = os.path.realpath(channel.paths.store.root)
        self._hashing: Tasks | None = None
        self._unhashed: dict[object, Artifact] = {}
        self._is_stopped = False
        self.waits_for_inputs = False
        self.recorded: dict[tuple[str, str], float] = {}  # when, by role and path

    def save(self, path: Path, event: Artifact, *, copy: bool | None) -> None:
        self.note(event)
        tree = self.list_files(path, event)
        if tree is None:
            return self._record(event, None)
        if copy is None and is_large(tree):
            copy = False
            self._channel.notice("large", f"{path} {_TOO_LARGE}")
        # A change shows in a file's time only once the filesystem's clock has ticked.
        wait_s = tree.seconds_until_changes_show()
        if copy is False and wait_s and tree.size_bytes <= QUICKLY_HASHED_BYTES:
            return self._record(event, self._hash(event, tree))
        event = event.model_copy(update={"ticket": random_hex(16)})
        self._channel.emit(event)
        if copy is not False:
            return self.copy(event, tree)
        time.sleep(wait_s)
        return self.in_background(event, lambda: self.hash(event, tree))

    def use(self, path: Path, event: Artifact) -> None:
        self.note(event)
        tree = self.list_files(path, event)
        self._record(event, self._hash(event, tree) if tree else None)

    def use_dataset(self, path: Path, event: Artifact, *, in_background: bool = False) -> None:
        """Record a dataset. A large one is hashed in the background, by one rank of the attempt."""
        self.note(event)
        tree = self.list_files(path, event, max_files=MAX_DATASET_FILES_AT_THE_CALL)
        if tree is None or not (is_large(tree) or in_background):
            return self._record(event, self._hash(event, tree) if tree else None)
        event = event.model_copy(update={"ticket": self.shared_ticket(tree)})
        self._channel.emit(event)
        return self.in_background(event, lambda: self.hash_if_first(event, path))

    def shared_ticket(self, tree: FileTree) -> str:
        """Return a ticket that the attempt's ranks share, for as long as the files are the same."""
        # Inodes can differ between a mount's nodes.
        listed = sorted((name, *state[:2]) for name, state in tree.files.items())
        return stable_hex(16, self._channel.id.launch, str(tree.root), listed)

    def hash_if_first(self, event: Artifact, path: Path) -> None:
        """Hash for a shared ticket, unless another rank has begun to."""
        tree = self.list_files(path, event) if self._channel.claim(event.ticket or "") else None
        if tree is not None:
            self.hash(event, tree)

    def hash(
        self,
        event: Artifact,
        tree: FileTree,
        open_file: OpenFile = open_binary,
        *,
        has_peers: bool = False,
    ) -> None:
        """Hash the files of an event that was recorded with a ticket.

        With `has_peers`, another rank may give the digest, so a failure is left to readers to see.
        """
        with contextlib.suppress(_AbandonedError):
            content = self._hash(event, tree, open_file, quiet=has_peers, verb=None)
            self._record_digest(event, content, stored=False)

    def copy(
        self,
        event: Artifact,
        tree: FileTree,
        open_file: OpenFile = open_binary,
        *,
        unchanged: bool = False,
        is_captured: bool = False,
    ) -> None:
        """Copy the files of an event that was recorded with a ticket, or at least hash them.

        With `unchanged`, files that are no longer as they were listed get no digest. A text that
        `is_captured`, and not logged by the script, is stored without its secrets.
        """
        with DigestCache(self._channel, tree) as cache:
            copier = Copier(self._channel, cache, is_captured=is_captured)
            verb = None if is_captured else "copying"
            outcome = self._copy(tree, open_file, copier.put, unchanged=unchanged, verb=verb)
        if isinstance(outcome, Content):
            self._record_digest(event, outcome, stored=copier.is_whole)
            return self._copy_what_has_gone(tree, open_file, copier)
        if isinstance(outcome, ChangedError):
            return self.no_digest(event, outcome)
        self._channel.notice(
            "copy", f"Cannot copy {tree.root} to the store ({outcome}); it is kept as a reference."
        )
        return self.hash(event, tree, open_file)

    def in_background(self, event: Artifact, hash_files: Callable[[], None]) -> None:
        """Hash on another thread, which the end of the run waits for until its deadline."""
        key = object()

        def work() -> None:
            hash_files()
            del self._unhashed[key]

        self._unhashed[key] = event
        try:
            self._hashing = self._hashing or Tasks("hash", self._channel.failed_on_files)
        except RuntimeError:  # the interpreter is shutting down
            return work()
        return self._hashing.submit(work)

    def finish(self, timeout_s: float) -> None:
        if self._hashing is None:
            return
        # An output's digest is worth the wait. A dataset of terabytes would use up all of it.
        has_outputs = any(event.role == "output" for event in self._unhashed.copy().values())
        wait_s = timeout_s if has_outputs or self.waits_for_inputs else min(timeout_s, 3.0)
        self._hashing.wait(wait_s)
        for event in self._unhashed.copy().values():
            self.no_digest(
                event,
                "the run ended before it could be hashed. Use copy=True for an output, or "
                "use_artifact for an input, to hash at the call",
            )

    def stop(self) -> None:
        self._is_stopped = True
        if self._hashing is not None:
            self._hashing.stop(0.5)

    def note(self, event: Artifact, *, at_s: float | None = None) -> None:
        """Remember when a path was recorded, so that autolog does not record it again."""
        if len(self.recorded) >= _MAX_REMEMBERED_PATHS:
            self.recorded = {}
        self.recorded[event.role, event.path or ""] = time.monotonic() if at_s is None else at_s

    def list_files(
        self, path: Path, event: Artifact, max_files: int | None = None
    ) -> FileTree | None:
        try:
            tree = list_tree(path, self._real_store, max_files=max_files)
        except OSError as error:
            self.no_digest(event, error)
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
            if any(os.strerror(errno.EACCES) in skipped for skipped in tree.skipped):
                self._gap(event, message)
            else:
                self._channel.notice(message, message)
        return tree

    def no_digest(self, event: Artifact, reason: object) -> None:
        self._gap(event, f"{event.path} is recorded without a digest: {reason}.")

    def _gap(self, event: Artifact, message: str) -> None:
        part: RecordPart = "inputs" if event.role == "input" else "outputs"
        self._channel.gap("no_digest", message, affects=[part], path=event.path)

    def _hash(
        self,
        event: Artifact,
        tree: FileTree,
        open_file: OpenFile = open_binary,
        *,
        quiet: bool = False,
        verb: str | None = "hashing",
    ) -> Content | None:
        try:
            with DigestCache(self._channel, tree) as cache:
                read, progress = functools.partial(digest_file, cache), self._check_stopped
                return read_content(
                    tree, open_file, read, progress, unchanged=True, verb=self._shown(verb)
                )
        except OSError as error:
            if not quiet:
                self.no_digest(event, error)
            return None

    def _check_stopped(self) -> None:
        if self._is_stopped:
            raise _AbandonedError

    def _shown(self, verb: str | None) -> str | None:
        """Keep progress to one process of the job."""
        return verb if (self._channel.id.role, self._channel.id.rank) == ("r", 0) else None

    def _copy_what_has_gone(self, tree: FileTree, open_file: OpenFile, copier: Copier) -> None:
        """Look again for the objects that were there, now that `gc` can see the reference."""
        if not copier.skipped:
            return
        files = {n: state for n, state in tree.files.items() if tree.root / n in copier.skipped}
        skipped = dataclasses.replace(tree, files=files)
        outcome = self._copy(skipped, open_file, copier.put_if_gone, unchanged=False, verb=None)
        if isinstance(outcome, Exception):
            message = f"Cannot make sure that the store still has {tree.root} ({outcome})."
            self._channel.notice("gone", f"{message} Check it with `provtrack verify`.")

    def _copy(
        self,
        tree: FileTree,
        open_file: OpenFile,
        put: ReadFile,
        *,
        unchanged: bool,
        verb: str | None,
    ) -> Content | Exception:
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
                content = read_content(
                    tree,
                    open_file,
                    put,
                    progress,
                    unchanged=unchanged,
                    verb=self._shown(verb),
                    min_parallel_bytes=BLOCK_BYTES,  # one text's secrets are taken out of the next
                )
                outcome.append(content)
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
        if outcome:
            return outcome[0]
        self._channel.flusher.write()  # finds out whether later calls should try at all
        return TimeoutError("it is not answering")

    def _record(self, event: Artifact, content: Content | None) -> None:
        if content is None:
            return self._channel.emit(event)
        event = event.model_copy(update={"content": self._with_manifest(event, content)})
        return self._channel.emit(event, refers_to=_digests_in(content))

    def _record_digest(self, event: Artifact, content: Content | None, *, stored: bool) -> None:
        if content is not None and event.ticket is not None:
            short = self._with_manifest(event, content)
            digest = Digest(ticket=event.ticket, content=short, stored=stored)
            self._channel.emit(digest, refers_to=_digests_in(content))
            if stored:
                self._on_stored(event, content.size_bytes)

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


def _digests_in(content: Content) -> list[str]:
    return [content.sha256, *(member.sha256 for member in content.members or [])]
