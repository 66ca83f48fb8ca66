"""Remembers which files have been read, so that each is handed on once."""

import os
import stat
from collections.abc import Callable

from provtrack._autolog.files.access import FileAccess, gap
from provtrack._autolog.files.folding import MANY_FILES
from provtrack._autolog.files.paths import PathClassifier
from provtrack._probes.tree import FileState, file_state

MAX_REMEMBERED = 100_000


class ReadMemory:
    def __init__(self, classifier: PathClassifier, on_gap: Callable[[FileAccess], None]) -> None:
        self.full_folders: set[str] = set()  # with so many reads that further ones add nothing
        self.on_full: Callable[[str], None] = lambda folder: None
        self._classifier, self._on_gap = classifier, on_gap
        self._states: dict[str, dict[str, FileState]] = {}  # by folder, then by path

    def forget(self) -> None:
        self._states, self.full_folders = {}, set()

    def is_first(self, folder: str, path: str) -> bool:
        """Whether the path is a regular file that has not been read in its present state."""
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return False
        if len(self._states) > MAX_REMEMBERED:
            self._states = {}
        known = self._states.setdefault(folder, {})
        state = file_state(status)
        if not stat.S_ISREG(status.st_mode) or known.get(path) == state:
            return False
        known[path] = state
        if len(known) >= MANY_FILES and not self._classifier.is_too_wide(folder):
            self._fill(folder)
            self.on_full(folder)
        elif len(known) >= MAX_REMEMBERED:
            self._fill(folder)
            message = (
                f"Over {MAX_REMEMBERED:,} files were read in {folder}, and further ones are not "
                "recorded. A folder of their own would count as one."
            )
            self._on_gap(gap("limit_reached", message, folder, ["inputs"]))
        return True

    def _fill(self, folder: str) -> None:
        self.full_folders.add(folder)
        self._states.pop(folder, None)
