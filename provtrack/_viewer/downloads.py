"""Which artifacts may leave the store, and as what bytes."""

import io
import re
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

from provtrack import NotFoundError, StoreError
from provtrack._api.text import short_repr
from provtrack._viewer.source import StoreSource

Files = dict[str, Path]  # the files of a directory, by their names in it
_CHUNK_BYTES = 1 << 20
_HOLDS_S = 5.0  # a check, until its download begins


def stored_copy(source: StoreSource, run: str, name: str, sha256: str) -> Path | Files:
    """Find the store's copy of an artifact, with its digest checked.

    A reference's own path is never read, since it may be any path on the machine.
    """
    snapshot = source.run(run)
    saves = [row for row in snapshot.artifacts if (row["name"], row["sha256"]) == (name, sha256)]
    try:
        path = snapshot.view.artifact_path(name, sha256=sha256, in_store=True) if saves else None
    except StoreError:
        if any(row["stored"] for row in saves):
            raise
        path = None
    # A directory is put together from the store's objects, elsewhere if the store is read-only.
    if path is not None and path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
        return {file.relative_to(path).as_posix(): file for file in files}
    if path is not None and path.resolve().is_relative_to(source.root.resolve()):
        return path
    raise NotFoundError(
        f"The store holds no copy of {short_repr(name)} from run {run}, and nothing outside it is "
        "served. Fetch it with `provtrack get`."
    )


def keep_for_download(source: StoreSource, run: str, name: str, sha256: str) -> None:
    """Check a copy now, so that the download which follows need not hash it again."""
    source.last_checked = (
        (run, name, sha256),
        stored_copy(source, run, name, sha256),
        time.monotonic(),
    )


def copy_to_download(source: StoreSource, run: str, name: str, sha256: str) -> Path | Files:
    checked, source.last_checked = source.last_checked, None
    if checked and checked[0] == (run, name, sha256) and time.monotonic() - checked[2] < _HOLDS_S:
        return checked[1]
    return stored_copy(source, run, name, sha256)


def file_name(name: str) -> str:
    base = re.split(r"[/\\]", name.rstrip("/\\"))[-1]
    return "".join(filter(str.isprintable, base)).strip(". ") or "artifact"


def zipped(files: Files) -> Iterator[bytes]:
    """Yield a zip file in chunks, so that a checkpoint of any size takes little memory."""
    pipe = _Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        for raw_name, path in files.items():
            name = raw_name.encode(errors="replace").decode()
            with open(path, "rb") as file, archive.open(name, "w", force_zip64=True) as member:
                while chunk := file.read(_CHUNK_BYTES):
                    member.write(chunk)
                    yield pipe.drain()
    yield pipe.drain()


class _Pipe(io.RawIOBase):
    """Holds what is written to it until it is drained."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._parts.append(bytes(data))
        return len(data)

    def drain(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)
