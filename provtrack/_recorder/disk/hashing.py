"""Works out the content of a listed file or directory."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from provtrack._format.events import Content, Member
from provtrack._format.manifest import directory_content
from provtrack._probes.tree import FileTree, file_state
from provtrack._recorder.disk.objects import Progress, digest_stream

QUICKLY_HASHED_BYTES = 8 << 20
MTIME_RESOLUTION_S = 2.0
_MAX_REMEMBERED_DIGESTS = 10_000

OpenFile = Callable[[Path], BinaryIO]
ReadFile = Callable[[BinaryIO, Progress], tuple[str, int]]

# The digests of large files, so that the trials of one process hash a dataset only once.
_digests: dict[object, tuple[str, int]] = {}


class ChangedError(OSError):
    """A file is no longer as it was when it was listed."""


def open_binary(path: Path) -> BinaryIO:
    return open(path, "rb")


def digest_file(file: BinaryIO, progress: Progress) -> tuple[str, int]:
    """Return the file's digest and size."""
    status = os.fstat(file.fileno())
    last_change_s = max(status.st_mtime, status.st_ctime)
    if status.st_size <= QUICKLY_HASHED_BYTES or time.time() - last_change_s < MTIME_RESOLUTION_S:
        return digest_stream(file, progress)
    identity = status.st_dev, status.st_ctime_ns, file_state(status)
    digest = _digests.get(identity) or digest_stream(file, progress)
    if len(_digests) < _MAX_REMEMBERED_DIGESTS:
        _digests[identity] = digest
    return digest


def read_content(
    tree: FileTree, open_file: OpenFile, read: ReadFile, progress: Progress, *, unchanged: bool
) -> Content:
    """Read every file. With `unchanged`, refuse one that is no longer as it was listed."""
    members = []
    for name, state in sorted(tree.files.items()):
        path = tree.root / name
        with open_file(path) as file:
            sha256, size = read(file, progress)
            if unchanged and file_state(os.fstat(file.fileno())) != state:
                raise ChangedError(f"{path.name} changed before it could be hashed")
        members.append(Member(path=name, sha256=sha256, size_bytes=size))
        progress()
    if tree.is_directory:
        return directory_content(members)
    return Content(sha256=members[0].sha256, size_bytes=members[0].size_bytes or 0)
