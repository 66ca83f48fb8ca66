"""Keeps the text of small inputs, and takes the secrets out of the outputs that are copied.

An artifact always has the digest of the real file. A `KeptText` event names the object that holds
its text, so a redacted copy is never found under the real file's digest.
"""

import contextlib
import hashlib
import io
import itertools
import os
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, cast

from provtrack._format.events import KeptText
from provtrack._probes.redaction import Redactor, files
from provtrack._recorder.disk.channel import Channel
from provtrack._recorder.disk.digest_cache import DigestCache
from provtrack._recorder.disk.objects import BLOCK_BYTES, Progress, read_blocks

MAX_INPUT_BYTES = 256 << 10
_MAX_TOTAL_BYTES = 16 << 20  # past this, a writer keeps only configs
_MAX_FOLDER_ENTRIES = 200
# Past its first block, a text is searched only for secrets that are known, which is much faster.
# A log is searched in full up to this size.
_MAX_SEARCHED_LOG_BYTES = 32 << 20
_LOG_SUFFIXES = (".log", ".out", ".err")
_MAX_REMEMBERED_SEARCHES = 100_000


@dataclass
class Kept:
    """The digests of the small texts that one writer has stored, and recorded in full."""

    copies: list[str] = field(default_factory=list)  # of inputs and source files
    outputs: list[str] = field(default_factory=list)
    redacted: set[str] = field(default_factory=set)  # the copies that are not the real file
    input_bytes: int = 0


_kept: weakref.WeakKeyDictionary[Channel, Kept] = weakref.WeakKeyDictionary()
# The secrets that each object is known not to hold. The store must keep nothing made from them.
_absent_secrets: dict[str, frozenset[str]] = {}


def kept_by(channel: Channel) -> Kept:
    return _kept.setdefault(channel, Kept())


class Texts:
    """Keeps the texts of one writer's inputs. Nothing here raises because of I/O."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def read_input(self, path: Path, *, keep: bool) -> None:
        """Learn the secrets of an input that is a small text, and with `keep` store that text.

        Of a folder, the configs are read, if it has few files.
        """
        for file in _configs_in(path) if os.path.isdir(path) else [path]:
            with contextlib.suppress(OSError):
                if file.is_file() and file.stat().st_size <= MAX_INPUT_BYTES:
                    self._read(file, keep=keep)

    def _read(self, path: Path, *, keep: bool) -> None:
        data = path.read_bytes()
        total_bytes = kept_by(self._channel).input_bytes + len(data)
        is_too_much = total_bytes > _MAX_TOTAL_BYTES and not files.is_config(path.name)
        if is_too_much or files.encoding_of(data) is None:
            return
        kept_by(self._channel).input_bytes = total_bytes
        redacted = _redacted(self._channel.redactor, path, data)
        if keep:
            _keep_copy(self._channel, hashlib.sha256(data).hexdigest(), redacted)


def _record_text(channel: Channel, sha256: str, text: bytes | None) -> str | None:
    """Store the text of the file with this digest, or record that it cannot have a copy.

    Return the digest of the object.
    """
    kept = None if text is None else channel.objects.put_bytes(text)
    channel.emit(KeptText(sha256=sha256, kept=kept), refers_to=[kept] if kept else [])
    if kept is not None and kept != sha256:
        kept_by(channel).redacted.add(kept)
    return kept


def _keep_copy(channel: Channel, sha256: str, text: bytes | None) -> None:
    kept = _record_text(channel, sha256, text)
    if kept is not None:
        kept_by(channel).copies.append(kept)


def keep_source(channel: Channel, source: bytes, name: str) -> str:
    """Store a source file or a git diff, redacted, and return the digest of what was stored."""
    redacted = channel.redactor.source(source, name)
    if redacted != source:
        _record_text(channel, hashlib.sha256(source).hexdigest(), redacted)
    return channel.objects.put_bytes(redacted)


def _configs_in(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        entries = list(itertools.islice(folder.rglob("*"), _MAX_FOLDER_ENTRIES + 1))
        if len(entries) <= _MAX_FOLDER_ENTRIES:
            return sorted(path for path in entries if files.is_config(path.name))
    return []


def _redacted(redactor: Redactor, path: Path, data: bytes) -> bytes | None:
    """Return a whole text file without its secrets, or None if it is nothing but credentials."""
    redactor.learn_environment()
    text = data.decode(files.encoding_of(data) or "utf-8", "surrogateescape")
    is_secret = files.holds_only_credentials(path, text)
    is_data = not (is_secret or files.is_config(path.name) or files.is_code(path.name, text))
    redacted = redactor.source(data, path.name, is_data=is_data)
    if not is_secret:
        return redacted
    for secret in files.unnamed_secrets(path, text):
        redactor.learn(secret)
    return None


class Copier:
    """Copies the files of one output into the store.

    A text that `is_captured` and holds a secret is stored only redacted. A file that the script
    logged itself, or a binary one, is stored as it is, and marked so that it is not passed on.
    """

    def __init__(self, channel: Channel, cache: DigestCache, *, is_captured: bool) -> None:
        self._channel, self._cache, self._is_captured = channel, cache, is_captured
        self.is_whole = True  # whether the store has the real bytes of every file so far
        self.skipped: dict[Path, tuple[str, int]] = {}  # the files that the store had already

    def put(self, file: BinaryIO, progress: Progress) -> tuple[str, int]:
        """Store an open file, and return the digest and size of its real bytes."""
        path, head = Path(file.name), file.read(BLOCK_BYTES)
        encoding = files.encoding_of(head)
        if encoding is not None and len(head) < BLOCK_BYTES:
            return self._put_small_text(path, head)
        if encoding == "utf-8" and self._is_captured:
            blocks = _RedactedBlocks(self._channel.redactor, path, head, file)
            kept, _ = self._channel.objects.put(cast(BinaryIO, blocks), progress)
            sha256 = blocks.digest.hexdigest()
            if kept != sha256:
                self.is_whole = False
                self._channel.emit(KeptText(sha256=sha256, kept=kept), refers_to=[kept])
            return sha256, blocks.size_bytes
        search = _SecretSearch(self._channel.redactor)
        if len(head) < BLOCK_BYTES:
            search.add(head)
            sha256, size = self._channel.objects.put_bytes(head), len(head)
        else:
            sha256, size = self._put_large(file, progress, search)
        if search.has_found:
            _record_text(self._channel, sha256, None)
            self._warn(path)
        elif search.secrets and size >= BLOCK_BYTES:
            if len(_absent_secrets) >= _MAX_REMEMBERED_SEARCHES:
                _absent_secrets.clear()
            _absent_secrets[sha256] = search.secrets
        return sha256, size

    def put_if_gone(self, file: BinaryIO, progress: Progress) -> tuple[str, int]:
        """Store a file that was skipped after all, if its object has been deleted since."""
        objects, digest = self._channel.objects, self.skipped[Path(file.name)]
        if not objects.has(*digest) and objects.put(file, progress) != digest:
            raise OSError(f"{file.name} has changed")
        return digest

    def _put_large(
        self, file: BinaryIO, progress: Progress, search: "_SecretSearch"
    ) -> tuple[str, int]:
        cache, objects = self._cache, self._channel.objects
        stamp = cache.stamp(file)
        if stamp is None:
            return objects.put_file(file, progress, search.add, None)

        def is_unchanged() -> bool:
            return cache.stamp(file) == stamp

        known = cache.get(stamp)
        if known is not None and objects.has(known, stamp.size_bytes):
            if not search.secrets <= _absent_secrets.get(known, frozenset()):
                file.seek(0)
                for block in read_blocks(file):
                    search.add(block)
                    progress()
            if is_unchanged():
                self.skipped[Path(file.name)] = known, stamp.size_bytes
                return known, stamp.size_bytes
        is_settled = cache.settle(file, stamp)
        sha256, size = objects.put_file(
            file, progress, search.add, is_unchanged if is_settled else None
        )
        if is_settled and is_unchanged():
            cache.put(stamp, sha256)
        return sha256, size

    def _put_small_text(self, path: Path, data: bytes) -> tuple[str, int]:
        sha256 = hashlib.sha256(data).hexdigest()
        redacted = _redacted(self._channel.redactor, path, data)
        if redacted != data:
            _keep_copy(self._channel, sha256, redacted)
            if self._is_captured:
                self.is_whole = False
                return sha256, len(data)
            self._warn(path)
        self._channel.objects.put_bytes(data)
        if redacted == data:
            kept_by(self._channel).outputs.append(sha256)
        return sha256, len(data)

    def _warn(self, path: Path) -> None:
        self._channel.notice(
            "secret in an artifact",
            f"{path} holds a secret, and is stored as it is. Reports and crates leave the secret "
            "out, but anyone who can read the store can get it.",
        )


class _SecretSearch:
    """Looks for the known secrets in the blocks of a file."""

    def __init__(self, redactor: Redactor) -> None:
        self.secrets, self.has_found = frozenset(redactor.known), False
        self._encoded = [secret.encode(errors="replace") for secret in self.secrets]
        self._overlap, self._tail = max(map(len, self._encoded), default=0), b""

    def add(self, block: bytes) -> None:
        if self._encoded and not self.has_found:
            seam = self._tail + block[: self._overlap]
            self.has_found = any(secret in block or secret in seam for secret in self._encoded)
            self._tail = block[-self._overlap :]


class _RedactedBlocks(io.RawIOBase):
    """Reads a text in blocks of whole lines that it redacts, and hashes the real bytes."""

    def __init__(self, redactor: Redactor, path: Path, head: bytes, rest: BinaryIO) -> None:
        self.digest, self.size_bytes = hashlib.sha256(), 0
        self._redactor, self._name = redactor, path.name
        self._blocks = map(self._redact, self._hashed(head, rest))

    def read(self, size: int = -1) -> bytes:
        """Return the next block, whatever its size."""
        return next(self._blocks, b"")

    def _hashed(self, block: bytes, rest: BinaryIO) -> Iterator[bytes]:
        while block:
            block += rest.readline(16 * BLOCK_BYTES)
            self.digest.update(block)
            self.size_bytes += len(block)
            yield block
            block = rest.read(BLOCK_BYTES)

    def _redact(self, block: bytes) -> bytes:
        is_log = self._name.endswith(_LOG_SUFFIXES) and self.size_bytes <= _MAX_SEARCHED_LOG_BYTES
        if is_log or self.size_bytes == len(block):
            return self._redactor.source(block, self._name, is_data=True)
        return self._redactor.known.redact_bytes(block)
