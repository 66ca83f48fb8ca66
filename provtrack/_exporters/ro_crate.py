"""Writes an RO-Crate, as a directory or a zip file."""

import io
import json
import shutil
import stat
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, cast

from provtrack._exporters import EXPORTERS
from provtrack._exporters.crate_metadata import DOCUMENTS, Crate
from provtrack._format.text import escape
from provtrack._storage.run import RunRecord


def write_zip(records: Sequence[RunRecord], file: BinaryIO) -> None:
    # Given a file that cannot seek, zipfile only appends, which suits a pipe and `>>` too.
    with zipfile.ZipFile(_UnseekableWriter(file), "w") as archive:
        files = dict(_files(records))
        # Readers look for a directory's own entry.
        directories = {parent for name in files for parent in PurePosixPath(name).parents[:-1]}
        for directory in sorted(directories):
            archive.mkdir(escape(str(directory)), 0o755)
        for name, write in files.items():
            entry = zipfile.ZipInfo(escape(name), time.localtime()[:6])
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
            entry.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(entry, "w", force_zip64=True) as member:
                write(cast(BinaryIO, member))


def write_directory(records: Sequence[RunRecord], path: Path) -> None:
    for name, write in _files(records):
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        with open(path / name, "xb") as file:
            write(file)


def _files(records: Sequence[RunRecord]) -> Iterator[tuple[str, Callable[[BinaryIO], object]]]:
    """Yield the path of each file in the crate, and a function that writes its bytes."""
    crate = Crate(records)
    metadata = json.dumps(crate.metadata(), indent=1, ensure_ascii=False, allow_nan=False)
    yield "ro-crate-metadata.json", lambda file: file.write(f"{metadata}\n".encode())
    for name, (exporter, _) in DOCUMENTS.items():
        yield name, partial(EXPORTERS[exporter].write, records)
    for name, source in crate.payload.items():
        yield name, partial(_copy, source)


def _copy(source: Path, file: BinaryIO) -> None:
    with open(source, "rb") as original:
        shutil.copyfileobj(original, file)


class _UnseekableWriter(io.RawIOBase):
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, data: Any, /) -> int:
        return self._file.write(data)
