"""Which folders stand for the many files in them."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator

from provtrack._autolog.files.access import MANY_FILES


def ancestors(path: str) -> Iterator[str]:
    """Nearest first, starting with the path itself."""
    yield path
    while path != (path := os.path.dirname(path)):
        yield path


def fold(
    files: Collection[str],
    folders: Collection[str],
    is_barred: Callable[[str], bool],
    *,
    least: int = MANY_FILES,
) -> set[str]:
    """The outermost folders that hold `least` of `files`, with `folders` of an earlier call.

    A folder qualifies when many of its entries were touched, or most of them. An entry counts if it
    is one of the files, holds one directly, or qualifies itself; so a disk is never taken for a
    dataset because two things on it were read.
    """
    weight: Counter[str] = Counter()
    touched: dict[str, set[str]] = {}
    direct = Counter(map(os.path.dirname, files))
    for folder, count in [*direct.items(), *((folder, MANY_FILES) for folder in folders)]:
        weight.update(dict.fromkeys(ancestors(folder), count))
        touched.setdefault(os.path.dirname(folder), set()).add(folder)
    found = set(folders)
    for folder in sorted(weight, key=len, reverse=True):
        count = direct[folder] + len(touched.get(folder, ()))
        if weight[folder] < least or count < 2 or is_barred(folder):
            continue
        if count >= MANY_FILES or _has_fewer(folder, 2 * count):
            found.add(folder)
            touched.setdefault(os.path.dirname(folder), set()).add(folder)
    return {each for each in found if found.isdisjoint(ancestors(os.path.dirname(each)))}


def _has_fewer(folder: str, most: int) -> bool:
    try:
        with os.scandir(folder) as entries:
            return sum(1 for _ in itertools.islice(entries, most)) < most
    except OSError:
        return False
