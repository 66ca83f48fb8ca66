"""Decides which folders stand for the many files in them."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator

# From this many files of one folder on, the folder is the input or output in their place.
MANY_FILES = 32


def ancestors(path: str) -> Iterator[str]:
    """Yield the path itself, and then each folder above it."""
    yield path
    while (parent := os.path.dirname(path)) != path:
        path = parent
        yield path


def fold(
    files: Collection[str],
    folders: Collection[str],
    is_excluded: Callable[[str], bool],
    *,
    min_files: int = MANY_FILES,
) -> set[str]:
    """Find the outermost folders with `min_files` of `files`. `folders` are an earlier result.

    A folder qualifies when many of its entries were touched, or most of them. An entry counts if it
    is one of the files, holds one directly, or qualifies itself; so a disk is never taken for a
    dataset because two things on it were read.
    """
    files_below: Counter[str] = Counter()  # how many of the files lie anywhere below each folder
    touched: dict[str, set[str]] = {}  # the subfolders that count, by folder
    direct = Counter(map(os.path.dirname, files))
    for folder, count in [*direct.items(), *((folder, MANY_FILES) for folder in folders)]:
        files_below.update(dict.fromkeys(ancestors(folder), count))
        touched.setdefault(os.path.dirname(folder), set()).add(folder)
    chosen = set(folders)
    for folder in sorted(files_below, key=len, reverse=True):
        count = direct[folder] + len(touched.get(folder, ()))
        if files_below[folder] < min_files or count < 2 or is_excluded(folder):
            continue
        if count >= MANY_FILES or _has_fewer_entries(folder, 2 * count):
            chosen.add(folder)
            touched.setdefault(os.path.dirname(folder), set()).add(folder)
    return {path for path in chosen if chosen.isdisjoint(ancestors(os.path.dirname(path)))}


def _has_fewer_entries(folder: str, limit: int) -> bool:
    try:
        with os.scandir(folder) as entries:
            return sum(1 for _ in itertools.islice(entries, limit)) < limit
    except OSError:
        return False
