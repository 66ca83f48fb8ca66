"""Writes the events of a command, such as `tag` or `prune`, on behalf of no rank."""

import contextlib
import errno
import getpass
import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from provtrack._errors import StoreError
from provtrack._format.events import Event
from provtrack._format.lines import encode_event
from provtrack._format.paths import RunPaths, StorePaths, WriterId
from provtrack._format.sharing import make_folder, share

# An editor's launch says whether release 0.1 knows its events. See `run.fingerprint`.
RELEASED_LAUNCH, LATER_LAUNCH = "0" * 10, "0" * 9 + "1"


class Editor:
    """Like every writer, it appends only to its own file."""

    def __init__(self, paths: RunPaths, launch: str = LATER_LAUNCH) -> None:
        self.id = WriterId.new(0, launch, "e", 0)
        self._paths = paths
        self._seq = itertools.count()
        self._has_written = False

    def emit(self, event: Event) -> None:
        with changing(self._paths.store):
            if self._has_written and not self._paths.event_file(self.id).exists():
                # It was packed during a long pause, and a new file of that name would hide it.
                self.id = WriterId.new(0, self.id.launch, "e", 0)
            path, self._has_written = self._paths.event_file(self.id), True
            make_folder(path.parent)
            with open(path, "ab", buffering=0) as file:
                share(path)
                file.write(encode_event(event, self.id, next(self._seq), str))
                os.fsync(file.fileno())


@contextlib.contextmanager
def changing(store: StorePaths) -> Iterator[None]:
    """Give the remedy if the block finds that the store is read-only."""
    try:
        yield
    except OSError as error:
        if not isinstance(error, PermissionError) and error.errno != errno.EROFS:
            raise
        raise StoreError(
            f"Cannot change the store {store} ({error.strerror}). Ask its owner for write access, "
            "or work on a copy of your own from `provtrack sync`."
        ) from None


def check_writable(store: StorePaths, folder: Path) -> None:
    """Raise before a change of several steps, if one of them would find its folder read-only."""
    with changing(store), tempfile.TemporaryFile(dir=folder, prefix="."):
        pass


def user_name() -> str | None:
    with contextlib.suppress(OSError, KeyError, ImportError):  # it may need `pwd`
        return getpass.getuser()
    return None
