"""Which artifacts may leave the store, and as what bytes."""

import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from provtrack._errors import NotFoundError, StoreError, brief
from provtrack._format.paths import RunPaths, StorePaths
from provtrack._records.artifacts import Item, read_artifacts
from provtrack._records.objects import find_object, members_of
from provtrack._records.run import RunRecord
from provtrack._viewer.source import Snapshot, Source

Files = dict[str, Path]  # a directory's, by their names in it
_CHUNK_BYTES = 1 << 20


def stored_copy(source: Source, run: str, name: str, sha256: str) -> Path | Files:
    """Digests are checked. A reference's own path is never read: it may be any on the machine."""
    found = source.run(run)
    saves = [each for each in found.artifacts if (each["name"], each["sha256"]) == (name, sha256)]
    root = source.store.path.resolve()
    if any(each["stored"] for each in saves):
        path = found.view.artifact_path(name, sha256=sha256).resolve()
        # A directory is put together from the store's objects, elsewhere if the store is read-only.
        if path.is_dir():
            files = sorted(each for each in path.rglob("*") if each.is_file())
            return {each.relative_to(path).as_posix(): each for each in files}
        if path.is_relative_to(root):
            return path
    elif saves and (digests := objects_of_reference(found, sha256)) is not None:
        store = RunPaths(found.view.path).store
        copies = {member: find_object(store, each).resolve() for member, each in digests.items()}
        if all(each.is_relative_to(root) for each in copies.values()):
            return copies.get("", copies)
    raise NotFoundError(
        f"The store holds no copy of {brief(name)} from run {run}, and nothing outside it is "
        "served. Fetch it with `provtrack get`."
    )


def objects_of_reference(run: Snapshot, sha256: str | None) -> dict[str, str] | None:
    """The digests of its files, if other saves have put them all in the store.

    A directory's are under their names in it, and a lone file's is under "".
    """
    paths = RunPaths(run.view.path)

    def references() -> dict[str | None, Item]:
        items = read_artifacts(RunRecord(paths))
        return {each.content.sha256: each for each in items if each.content and not each.stored}

    item = run.keep("references", references).get(sha256)
    digests = _digests(paths.store, item) if item else {}
    is_held = digests and all(paths.store.object(each).is_file() for each in digests.values())
    return digests if is_held else None


def _digests(store: StorePaths, item: Item) -> dict[str, str]:
    if item.content is None or not item.is_directory:
        return {"": item.content.sha256} if item.content else {}
    try:
        members = {PurePosixPath(m.path): m.sha256 for m in members_of(store, item.content)}
    except StoreError:
        return {}
    if any(path.is_absolute() or ".." in path.parts for path in members):
        return {}
    return {str(path): sha256 for path, sha256 in members.items()}


def file_name(name: str) -> str:
    base = re.split(r"[/\\]", name.rstrip("/\\"))[-1]
    return "".join(each for each in base if each.isprintable()).strip(". ") or "artifact"


def zipped(files: Files) -> Iterator[bytes]:
    """A piece at a time, so that a checkpoint of any size takes little memory."""
    pipe = _Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        for given, path in files.items():
            name = given.encode(errors="replace").decode()
            with open(path, "rb") as file, archive.open(name, "w", force_zip64=True) as member:
                while chunk := file.read(_CHUNK_BYTES):
                    member.write(chunk)
                    yield pipe.drain()
    yield pipe.drain()


class _Pipe(io.RawIOBase):
    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._parts.append(bytes(data))
        return len(data)

    def drain(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)
