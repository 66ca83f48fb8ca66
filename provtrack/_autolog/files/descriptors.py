"""Finds the files that this process has open for writing, and so has not finished."""

import contextlib
import gc
import io
import os
from collections.abc import Collection

from provtrack._autolog.files.folding import ancestors

with contextlib.suppress(ImportError):  # without it, `require_posix` refuses to watch files
    import fcntl

_DESCRIPTORS = "/proc/self/fd"


def open_for_writing() -> set[str]:
    """Return their real paths. Where there is no /proc, none are found."""
    paths = set()
    with contextlib.suppress(OSError):
        for name in os.listdir(_DESCRIPTORS):
            with contextlib.suppress(OSError):  # closed meanwhile
                if fcntl.fcntl(int(name), fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
                    paths.add(os.readlink(f"{_DESCRIPTORS}/{name}"))
    return {path for path in paths if path.startswith("/")}


def flush_open_files(paths: Collection[str]) -> None:
    """Flush files that were never closed, which Python would do only after they were hashed."""
    wanted = {os.path.realpath(path) for path in paths}
    if wanted and any(not wanted.isdisjoint(ancestors(path)) for path in open_for_writing()):
        kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
        for file in gc.get_objects():
            if type(file) in kinds:
                with contextlib.suppress(Exception):
                    if isinstance(file.name, str | bytes | os.PathLike) and file.writable():
                        file.flush()
