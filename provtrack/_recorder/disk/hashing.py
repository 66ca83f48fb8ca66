"""Works out the content of a listed file or directory."""

import contextlib
import os
import random
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from provtrack._format.events import Content, Member
from provtrack._format.manifest import directory_content
from provtrack._probes.tree import FileTree, file_state
from provtrack._recorder.disk.digest_cache import DigestCache
from provtrack._recorder.disk.digester import Digester
from provtrack._recorder.disk.objects import (
    BLOCK_BYTES,
    QUICKLY_HASHED_BYTES,
    Progress,
    digest_stream,
    read_blocks,
)
from provtrack._recorder.disk.progress_line import ProgressLine
from provtrack._recorder.threads import start_thread

MTIME_RESOLUTION_S = 2.0
_MAX_REMEMBERED_DIGESTS = 10_000
_MAX_THREADS = 8
_LOOK_AGAIN_S = 0.5

OpenFile = Callable[[Path], BinaryIO]
ReadFile = Callable[[BinaryIO, Progress], tuple[str, int]]

# The digests of large files that have no stamp, so that the trials of one process hash a dataset
# only once on any filesystem.
_digests: dict[object, tuple[str, int]] = {}


class ChangedError(OSError):
    """A file is no longer as it was when it was listed."""


def open_binary(path: Path) -> BinaryIO:
    return open(path, "rb")


def digest_file(cache: DigestCache, file: BinaryIO, progress: Progress) -> tuple[str, int]:
    """Return the file's digest and size, from the cache if it is there or arrives meanwhile."""
    stamp = cache.stamp(file)
    if stamp is None:
        return _digest_without_stamp(file, progress)
    known = cache.get(stamp)
    if known is not None:
        return known, stamp.size_bytes
    is_settled = cache.settle(file, stamp)
    looked_at_s = time.monotonic()
    with Digester() as digester:
        for block in read_blocks(file):
            digester.add(block)
            progress()
            if time.monotonic() - looked_at_s >= _LOOK_AGAIN_S:  # another rank may have finished
                known, looked_at_s = cache.get(stamp), time.monotonic()
                if known is not None:
                    return known, stamp.size_bytes
        sha256, size = digester.result()
    if is_settled and cache.stamp(file) == stamp:
        cache.put(stamp, sha256)
    return sha256, size


def _digest_without_stamp(file: BinaryIO, progress: Progress) -> tuple[str, int]:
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
    tree: FileTree,
    open_file: OpenFile,
    read: ReadFile,
    progress: Progress,
    *,
    unchanged: bool,
    verb: str | None = None,
    min_parallel_bytes: int = 0,
) -> Content:
    """Read every file, several at a time.

    Args:
        unchanged: Whether to refuse a file that is no longer as it was listed.
        verb: What to call the work on a terminal. Without it, no progress is shown.
        min_parallel_bytes: Smaller files are read first, in order, on this thread alone.
    """
    members: dict[str, Member] = {}
    line = ProgressLine(verb, tree.root.name, tree.size_bytes)

    def read_member(name: str, check_wanted: Progress) -> None:
        path, state = tree.root / name, tree.files[name]
        left_bytes = state[0]

        def advance(size_bytes: int = BLOCK_BYTES) -> None:
            nonlocal left_bytes
            check_wanted()
            progress()
            line.add(min(size_bytes, left_bytes))
            left_bytes = max(left_bytes - size_bytes, 0)

        with open_file(path) as file:
            sha256, size = read(file, advance)
            if unchanged and file_state(os.fstat(file.fileno())) != state:
                raise ChangedError(f"{path.name} changed before it could be hashed")
        members[name] = Member(path=name, sha256=sha256, size_bytes=size)
        advance(left_bytes)

    with line:
        small, large = [], []
        for name, (size, _, _) in sorted(tree.files.items()):
            if size < min_parallel_bytes:
                read_member(name, lambda: None)
            elif size <= QUICKLY_HASHED_BYTES:
                small.append(name)
            else:
                large.append(name)
        # Each rank takes its own order, so that it finds in the cache what the others have hashed.
        random.SystemRandom().shuffle(large)
        _in_parallel(read_member, large + small)
    if tree.is_directory:
        return directory_content([members[name] for name in sorted(members)])
    (only,) = members.values()
    return Content(sha256=only.sha256, size_bytes=only.size_bytes or 0)


def _in_parallel(work: Callable[[str, Progress], None], names: list[str]) -> None:
    """Work on each name, on this thread and a few more. The first error stops them all.

    `work` is also given a function that raises once another has failed.
    """
    waiting = deque(names)
    errors: list[BaseException] = []

    def check_wanted() -> None:
        if errors:
            raise InterruptedError

    def take_turns() -> None:
        while not errors:
            try:
                name = waiting.popleft()
            except IndexError:
                return
            try:
                work(name, check_wanted)
            except Exception as error:
                errors.append(error)

    threads = []
    try:
        with contextlib.suppress(RuntimeError):  # the interpreter is shutting down
            for _ in range(min(len(names), os.cpu_count() or 1, _MAX_THREADS) - 1):
                threads.append(start_thread("read", take_turns))
        take_turns()
        for thread in threads:
            thread.join()
    except BaseException as error:  # such as Ctrl-C
        errors.append(error)
        raise
    if errors:
        raise errors[0]
