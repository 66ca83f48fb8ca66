"""The files that this process has open for writing, and so has not finished."""

import contextlib
import fcntl
import gc
import io
import os
from collections.abc import Collection

from provtrack._autolog.files.folding import ancestors

_DESCRIPTORS = "/proc/self/fd"


def open_for_writing() -> set[str]:
    """Real paths. Where there is no /proc, none."""
    paths = set()
    with contextlib.suppress(OSError):
        for name in os.listdir(_DESCRIPTORS):
            with contextlib.suppress(OSError):  # closed meanwhile
                if fcntl.fcntl(int(name), fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
                    paths.add(os.readlink(f"{_DESCRIPTORS}/{name}"))
    return {path for path in paths if path.startswith("/")}


def flush_open_files(paths: Collection[str]) -> None:
    """Python would flush a file that was never closed only after its digest had been taken."""
    wanted = {os.path.realpath(path) for path in paths}
    if wanted and any(not wanted.isdisjoint(ancestors(path)) for path in open_for_writing()):
        kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
        for each in gc.get_objects():
            if type(each) in kinds:
                with contextlib.suppress(Exception):
                    if isinstance(each.name, str | bytes | os.PathLike) and each.writable():
                        each.flush()
