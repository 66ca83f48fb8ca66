"""W&B offline, with its system monitor and console capture off."""

import functools
import struct
from collections.abc import Iterator
from pathlib import Path

import wandb

from benchmarks.workload import Series

_BLOCK_BYTES = 32768
_HEAD = struct.Struct("<IHB")  # a checksum, a length, and which part of a record follows
_WHOLE, _LAST = 1, 4


class Tracker:
    stored_as = "float64"

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir()
        settings = wandb.Settings(x_disable_stats=True, console="off", silent=True)
        self._run = wandb.init(dir=folder, mode="offline", settings=settings)
        self.log = self._run.log

    def log_one(self, name: str, value: float, step: int) -> None:
        self._run.log({name: value}, step)

    def finish(self) -> None:
        self._run.finish()

    def read(self, name: str) -> Series:
        rows = self._loaded
        return [int(row["_step"]) for row in rows], [float(row[name]) for row in rows]

    @functools.cached_property
    def _loaded(self) -> list[dict[str, str]]:
        """W&B has no reader for an offline run. Its file is a LevelDB log of protobuf records."""
        from wandb.proto.wandb_internal_pb2 import Record

        (path,) = self._folder.glob("wandb/offline-run-*/*.wandb")
        histories = (Record.FromString(data).history.item for data in _records(path.read_bytes()))
        return [{i.key or i.nested_key[0]: i.value_json for i in row} for row in histories if row]


def _records(data: bytes) -> Iterator[bytes]:
    at, record = _HEAD.size, b""  # the file's own header is as long as a record's
    while at + _HEAD.size <= len(data):
        if (left := _BLOCK_BYTES - at % _BLOCK_BYTES) < _HEAD.size:
            at += left
            continue
        _, length, part = _HEAD.unpack_from(data, at)
        at += _HEAD.size + length
        record += data[at - length : at]
        if part in (_WHOLE, _LAST):
            yield record
            record = b""
