"""Decides which folders are watched, and finds them in slices of time."""

import contextlib
import itertools
import os
import stat
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from provtrack._autolog.files.access import FileAccess, gap
from provtrack._autolog.files.folding import ancestors
from provtrack._autolog.files.native.notify import Event, Fanotify, Inotify, Source
from provtrack._autolog.files.paths import PathClassifier, is_within

MAX_FOLDERS = 8192
_MAX_GUESSES = 256
_MAX_ENTRIES = 20_000  # how far one folder's listing is searched for subfolders
# A folder without subfolders is listed only for its links, and only near the top of the tree.
_MAX_LISTED_LEAVES, _MAX_LEAF_ENTRIES = 200, 200
_INOTIFY_LIMIT = "/proc/sys/fs/inotify/max_user_watches"
_INOTIFY_SHARE = 8  # one process takes at most an eighth of the user's watches
_LONG_SEARCH_S = 5.0
# A folder that holds one of these is an environment, whose files are never recorded.
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}


class _Visit(NamedTuple):
    folder: str
    root: str  # the folder at which this search began
    is_recursive: bool
    asked_at_s: float


class WatchedFolders:
    """The real paths of the watched folders, and their events."""

    def __init__(self, classifier: PathClassifier, on_gap: Callable[[FileAccess], None]) -> None:
        self._classifier, self._on_gap = classifier, on_gap
        self._watched: dict[str, Source] = {}
        self._searched: set[str] = set()
        self._muted: set[str] = set()
        self._guessed: set[str] = set()
        self._awaited: set[str] = set()  # paths that were named before they existed
        self._waiting: deque[_Visit] = deque()
        self._n_listed_leaves = 0
        self._inotify: Inotify | None = None
        self._inotify_watches_left = 0
        self._fanotify: Fanotify | None = None
        self._sources: list[Source] = []
        with contextlib.suppress(OSError):
            self._fanotify = Fanotify()
            self._sources.append(self._fanotify)

    def __contains__(self, folder: str) -> bool:
        return folder in self._watched

    @property
    def knows_own_events(self) -> bool:
        """Whether the kernel says which events this process caused, in any folder at all."""
        return any(source is self._fanotify for source in self._watched.values())

    @property
    def is_searching(self) -> bool:
        return bool(self._waiting)

    @property
    def descriptors(self) -> list[int]:
        return [source.descriptor for source in self._sources]

    def events(self) -> Iterator[Event]:
        for source in self._sources:
            yield from source.events()

    def add(self, folder: str, *, is_recursive: bool) -> None:
        """Have the next `search` watch this folder before any other."""
        if folder not in (self._searched if is_recursive else self._watched):
            self._waiting.appendleft(_Visit(folder, folder, is_recursive, time.monotonic()))

    def add_if_room(self, folder: str) -> None:
        """Watch one folder on a mere guess. A dataset may have thousands, so guesses are few."""
        is_new = folder not in self._watched and folder not in self._guessed
        if (
            is_new
            and len(self._guessed) < _MAX_GUESSES
            and not self._classifier.is_too_wide(folder)
        ):
            self._guessed.add(folder)
            self.add(folder, is_recursive=False)

    def add_place_of(self, path: str) -> None:
        """Watch what a path leads to: a folder with all below it, or the folder of a file."""
        path = os.path.realpath(path)
        if os.path.isdir(path):
            self.add(path, is_recursive=not self._classifier.is_too_wide(path))
            return
        for above in ancestors(path):
            if os.path.isdir(above):
                self.add(above, is_recursive=False)
                return
            if len(self._awaited) < MAX_FOLDERS:
                self._awaited.add(above)

    def wants(self, new_folder: str) -> bool:
        """Whether a folder that has just appeared is to be watched."""
        return os.path.dirname(new_folder) in self._searched or new_folder in self._awaited

    def take_over(self, parent: "WatchedFolders") -> None:
        """In a forked child, watch what the parent did, without listing any folder again."""
        now = time.monotonic()
        self._searched, self._guessed = parent._searched, parent._guessed
        self._waiting.extend(_Visit(folder, folder, False, now) for folder in parent._watched)
        self._waiting.extend(parent._waiting)
        self._awaited = parent._awaited

    def search(self, budget_s: float) -> None:
        """Watch the folders that wait, nearest to the top first, until the time is used up."""
        deadline = time.monotonic() + budget_s
        while self._waiting:
            visit = self._waiting.popleft()
            # What is gone, or closed to this user, is so for the script too.
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                self._visit(visit)
            if time.monotonic() > deadline:
                return

    def forget(self, folder: str) -> None:
        """Forget a folder that was removed or moved, so that another can take its path."""
        if folder in self._watched:
            for path in [path for path in self._watched if is_within(path, folder)]:
                del self._watched[path]
                self._searched.discard(path)
                self._muted.discard(path)

    def mute_reads(self, folder: str) -> None:
        """Ask for no more events about reads in a folder that already stands for its files."""
        if folder in self._watched and folder not in self._muted:
            self._muted.add(folder)
            with contextlib.suppress(OSError):
                self._watched[folder].watch(folder, reads=False)

    def unmute_all(self) -> None:
        while self._muted:
            folder = self._muted.pop()
            with contextlib.suppress(OSError):
                self._watched[folder].watch(folder, reads=True)

    def close(self) -> None:
        while self._sources:
            with contextlib.suppress(OSError):
                os.close(self._sources.pop().descriptor)

    def _visit(self, visit: _Visit) -> None:
        folder = visit.folder
        if self._classifier.is_ignored_folder(folder):
            return
        status = os.stat(folder)
        if not stat.S_ISDIR(status.st_mode):
            return
        if folder not in self._watched and not self._watch(visit):
            return
        if visit.is_recursive and folder not in self._searched:
            self._searched.add(folder)
            self._queue_entries(visit, is_leaf=status.st_nlink == 2)

    def _watch(self, visit: _Visit) -> bool:
        if len(self._watched) >= MAX_FOLDERS:
            self._missed(visit.root, f"at most {MAX_FOLDERS:,} folders are watched")
            return False
        try:
            self._watched[visit.folder] = self._watch_with_best_source(visit.folder)
        except (FileNotFoundError, PermissionError):
            raise
        except OSError as error:
            self._missed(visit.root, f"the kernel would watch no more ({error})")
            return False
        if time.monotonic() - visit.asked_at_s > _LONG_SEARCH_S:
            self._missed(visit.root, f"it took over {_LONG_SEARCH_S:.0f} s to find its folders")
        return True

    def _watch_with_best_source(self, folder: str) -> Source:
        if self._fanotify is not None:
            with contextlib.suppress(OSError):  # it does not work on every filesystem
                self._fanotify.watch(folder, reads=True)
                return self._fanotify
        if self._inotify is None:
            try:
                self._inotify = Inotify()
            except OSError as error:
                raise OSError(f"inotify: {error.strerror or error}") from None
            self._sources.append(self._inotify)
            self._inotify_watches_left = _inotify_limit() // _INOTIFY_SHARE
        if self._inotify_watches_left <= 0:
            raise OSError("fs.inotify.max_user_watches is too low")
        self._inotify.watch(folder, reads=True)
        self._inotify_watches_left -= 1
        return self._inotify

    def _queue_entries(self, visit: _Visit, *, is_leaf: bool) -> None:
        self._n_listed_leaves += is_leaf
        if is_leaf and self._n_listed_leaves > _MAX_LISTED_LEAVES:
            return
        with os.scandir(visit.folder) as listing:
            entries = list(
                itertools.islice(listing, _MAX_LEAF_ENTRIES if is_leaf else _MAX_ENTRIES)
            )
        if len(entries) == _MAX_ENTRIES:
            self._missed(visit.folder, f"only {_MAX_ENTRIES:,} entries were searched for folders")
        if visit.folder != visit.root and any(e.name in _ENVIRONMENT_MARKS for e in entries):
            return
        for entry in entries:
            if len(self._waiting) > MAX_FOLDERS:
                self._missed(visit.root, f"at most {MAX_FOLDERS:,} folders are watched")
                return
            if entry.is_symlink():
                self._queue_target(visit, os.path.realpath(entry.path))
            elif entry.is_dir():
                self._waiting.append(visit._replace(folder=entry.path))

    def _queue_target(self, visit: _Visit, target: str) -> None:
        """Queue what a link leads to, which is often the data, on another disk."""
        is_folder = os.path.isdir(target)
        folder = target if is_folder else os.path.dirname(target)
        is_recursive = is_folder and not self._classifier.is_too_wide(folder)
        if folder not in (self._searched if is_recursive else self._watched):
            self._waiting.append(_Visit(folder, folder, is_recursive, visit.asked_at_s))

    def _missed(self, folder: str, reason: str) -> None:
        message = (
            f"Some files in {folder} may have been opened unseen by native code or a child "
            f"program, because {reason}. Name such files with --input and --output, or log them."
        )
        self._on_gap(gap("limit_reached", message, folder))


def _inotify_limit() -> int:
    try:
        with open(_INOTIFY_LIMIT) as file:
            return int(file.read())
    except (OSError, ValueError):
        return 8192  # the kernel's lowest default
