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
from provtrack._recorder.disk.objects import Progress

MAX_INPUT_BYTES = 256 << 10
_MAX_TOTAL_BYTES = 16 << 20  # past this, a writer keeps only configs
_MAX_FOLDER_ENTRIES = 200
_BLOCK_BYTES = 1 << 20
# Past its first block, a text is searched only for secrets that are known, which is much faster.
# A log is searched in full up to this size.
_MAX_SEARCHED_LOG_BYTES = 32 << 20
_LOG_SUFFIXES = (".log", ".out", ".err")


@dataclass
class Kept:
    """The digests of the small texts that one writer has stored, and recorded in full."""

    copies: list[str] = field(default_factory=list)  # of inputs and source files
    outputs: list[str] = field(default_factory=list)
    redacted: set[str] = field(default_factory=set)  # the copies that are not the real file
    input_bytes: int = 0


_kept: weakref.WeakKeyDictionary[Channel, Kept] = weakref.WeakKeyDictionary()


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

    def __init__(self, channel: Channel, *, is_captured: bool) -> None:
        self._channel, self._is_captured = channel, is_captured
        self.is_whole = True  # whether the store has the real bytes of every file so far

    def put(self, file: BinaryIO, progress: Progress) -> tuple[str, int]:
        """Store an open file, and return the digest and size of its real bytes."""
        path, head = Path(file.name), file.read(_BLOCK_BYTES)
        encoding = files.encoding_of(head)
        if encoding is not None and len(head) < _BLOCK_BYTES:
            return self._put_small_text(path, head)
        redacts = encoding == "utf-8" and self._is_captured
        blocks = _Blocks(self._channel.redactor, path, head, file, redacts=redacts)
        kept, _ = self._channel.objects.put(cast(BinaryIO, blocks), progress)
        sha256 = blocks.digest.hexdigest()
        if kept != sha256:
            self.is_whole = False
            self._channel.emit(KeptText(sha256=sha256, kept=kept), refers_to=[kept])
        elif blocks.holds_a_secret:
            _record_text(self._channel, sha256, None)
            self._warn(path)
        return sha256, blocks.size_bytes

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


class _Blocks(io.RawIOBase):
    """Reads a file in blocks that it redacts or only searches, and hashes the real bytes."""

    def __init__(
        self, redactor: Redactor, path: Path, head: bytes, rest: BinaryIO, *, redacts: bool
    ) -> None:
        self.digest, self.size_bytes, self.holds_a_secret = hashlib.sha256(), 0, False
        self._redactor, self._name = redactor, path.name
        blocks = self._hashed(head, rest, whole_lines=redacts)
        self._blocks = map(self._redact, blocks) if redacts else self._searched(blocks)

    def read(self, size: int = -1) -> bytes:
        """Return the next block, whatever its size."""
        return next(self._blocks, b"")

    def _hashed(self, block: bytes, rest: BinaryIO, *, whole_lines: bool) -> Iterator[bytes]:
        while block:
            if whole_lines:
                block += rest.readline(16 * _BLOCK_BYTES)
            self.digest.update(block)
            self.size_bytes += len(block)
            yield block
            block = rest.read(_BLOCK_BYTES)

    def _redact(self, block: bytes) -> bytes:
        is_log = self._name.endswith(_LOG_SUFFIXES) and self.size_bytes <= _MAX_SEARCHED_LOG_BYTES
        if is_log or self.size_bytes == len(block):
            return self._redactor.source(block, self._name, is_data=True)
        return self._redactor.known.redact_bytes(block)

    def _searched(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        secrets = [secret.encode(errors="replace") for secret in self._redactor.known]
        overlap, tail = max(map(len, secrets), default=0), b""
        for block in blocks:
            if secrets and not self.holds_a_secret:
                seam = tail + block[:overlap]
                self.holds_a_secret = any(secret in block or secret in seam for secret in secrets)
                tail = block[-overlap:]
            yield block
