"""Reads the records of a `.wandb` file.

The file is a LevelDB log: blocks of 32 KiB, which hold checksummed chunks. A record is a protocol
buffer in one chunk, or in several if it crosses the end of a block.
"""

import functools
import json
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from provtrack._errors import BadValueError
from provtrack._importers.messages import message_classes

_SIGNATURE = b":W&B\xe1\xbe"  # A byte with the format's version follows.
_FILE_HEADER_BYTES = 7
_BLOCK_BYTES = 32768
_CHUNK_HEADER = struct.Struct("<IHB")
_WHOLE, _FIRST, _LAST = 1, 2, 4
_MESSAGES = {
    "Record": "2 History history, 3 Changes summary, 4 Output output, 5 Changes config, "
    "7 Stats stats, 8 Artifact artifact, 9 TensorBoard tensorboard, 10 Alert alert, "
    "12 Metric metric, 13 Output raw_output, 17 Run run, 18 Exit exit, "
    "25 UsedArtifact used_artifact, 26 Environment environment, 27 Line written_line",
    "Run": "1 string id, 2 string entity, 3 string project, 4 Changes config, 6 string group, "
    "7 string job_type, 8 string name, 9 string notes, 10 *string tags, 12 string sweep, "
    "13 string host, 17 Time start, 21 Git git, 23 Branch branch",
    "Branch": "1 string run, 2 double step",
    "Git": "1 string remote, 2 string commit",
    # These have the names of the keys in wandb-metadata.json, which holds the same facts.
    "Environment": "1 string os, 2 string python, 5 *string args, 6 string program, 9 Git git, "
    "11 string root, 12 string host, 13 string username, 14 string executable",
    "Time": "1 int64 seconds, 2 int32 nanos",
    "History": "1 *HistoryItem items, 2 Step step",
    "Step": "1 int64 number",
    "HistoryItem": "1 string key, 2 *string path, 4 bool flag, 5 sint64 integer, 6 double number, "
    "7 string text, 8 string other_json, 16 string json",
    "Changes": "1 *Item updates, 2 *Item removals",
    "Item": "1 string key, 2 *string path, 3 bool is_from_history, 16 string json",
    "Stats": "2 Time time, 3 *Item items",
    "Output": "1 bool is_stdout, 2 Time time, 3 string text",
    "Line": "1 string text",
    "Metric": "1 string name, 2 string pattern, 7 Aggregates aggregates, 8 int32 goal",
    "Aggregates": "1 bool min, 2 bool max",
    "Alert": "1 string title, 2 string text, 3 string level",
    "Artifact": "4 string type, 5 string name, 6 string digest, 7 string description, "
    "8 string metadata, 10 bool is_used, 11 *string aliases, 12 Manifest manifest, 19 *string tags",
    "Manifest": "4 *Entry entries",
    "Entry": "1 string path, 2 string digest, 3 string url, 4 int64 size, 6 string local_path",
    "UsedArtifact": "2 string type, 3 string name",
    "TensorBoard": "1 string folder",
    "Exit": "1 int32 code, 2 int32 runtime_s, 4 int64 runtime_ms",
}


@functools.cache
def _record_class() -> Any:
    return message_classes("provtrack_wandb.proto", _MESSAGES)["Record"]


def is_log(path: Path) -> bool:
    """Return whether a file starts as W&B's do, or is named as one and may have lost its start."""
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return path.suffix == ".wandb" or file.read(len(_SIGNATURE)) == _SIGNATURE


class Log:
    """Iterates over the intact records of a file, each as its kind and its message.

    Attributes:
        damaged_blocks: The offset in bytes of each block that has lost records.
        cut_at: The offset of a last record that is not whole, if there is one.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.damaged_blocks: set[int] = set()
        self.cut_at: int | None = None

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        parse = _record_class().FromString
        pieces: list[bytes] = []
        start = 0
        for offset, kind, data in self._chunks():
            if kind in (_WHOLE, _FIRST):
                pieces, start = [data], offset
            elif kind is None or not pieces:  # The record has lost this chunk or an earlier one.
                pieces = []
                continue
            else:
                pieces.append(data)
            if kind in (_WHOLE, _LAST):
                try:
                    for field, message in parse(b"".join(pieces)).ListFields():
                        yield field.name, message
                except DecodeError:
                    self.damaged_blocks.add(start - start % _BLOCK_BYTES)
                pieces = []
        if pieces:
            self.cut_at = start

    def _chunks(self) -> Iterator[tuple[int, int | None, bytes]]:
        """Yield the offset, kind and data of each chunk. A damaged one has the kind None."""
        with open(self._path, "rb") as file:
            block, base, at = file.read(_BLOCK_BYTES), 0, _FILE_HEADER_BYTES
            _check_version(block)
            while at < len(block):
                body = at + _CHUNK_HEADER.size
                header = block[at:body].ljust(_CHUNK_HEADER.size, b"\0")
                crc, length, kind = _CHUNK_HEADER.unpack(header)
                end = body + length
                if len(block) < end <= _BLOCK_BYTES:
                    self.cut_at = base + at
                    return
                if crc == zlib.crc32(block[body - 1 : end]):  # It covers the kind too.
                    yield base + at, kind, block[body:end]
                else:
                    self.damaged_blocks.add(base)
                    yield base + at, None, b""
                at = end
                # A block ends in zeros where no header fits. A short one was the last when it was
                # read, though the file may have grown since.
                if at > _BLOCK_BYTES - _CHUNK_HEADER.size and len(block) == _BLOCK_BYTES:
                    block, base, at = file.read(_BLOCK_BYTES), base + _BLOCK_BYTES, 0


def _check_version(block: bytes) -> None:
    version = block[len(_SIGNATURE) : _FILE_HEADER_BYTES]
    if block.startswith(_SIGNATURE) and any(version):
        raise BadValueError(f"Its log has version {version[0]} of W&B's format. Upgrade provtrack.")


def time_us(time: Any) -> int | None:
    return int(time.seconds * 10**6 + time.nanos // 1000) or None


def key_path(item: Any) -> list[str]:
    """Return the keys that lead to an item's value. Old releases give only the outermost."""
    return list(item.path) or [item.key]


def value_of(item: Any) -> Any:
    """Return an item's value. JSON that cannot be parsed stays text."""
    text = item.json or getattr(item, "other_json", "")
    if text:
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return text
    typed = ("flag", "integer", "number", "text")
    return next((value for field, value in item.ListFields() if field.name in typed), None)


def set_nested(tree: dict[str, Any], keys: list[str], value: Any) -> None:
    for key in keys[:-1]:
        if not isinstance(tree.get(key), dict):
            tree[key] = {}
        tree = tree[key]
    tree[keys[-1]] = value


def remove_nested(tree: Any, keys: list[str]) -> None:
    for key in keys[:-1]:
        tree = tree.get(key) if isinstance(tree, dict) else None
    if isinstance(tree, dict):
        tree.pop(keys[-1], None)


def apply_changes(tree: dict[str, Any], changes: Any) -> None:
    """Apply a record of the config or the summary, without what only repeats the history."""
    for item in changes.updates:
        if not item.is_from_history:
            set_nested(tree, key_path(item), value_of(item))
    for item in changes.removals:
        remove_nested(tree, key_path(item))
