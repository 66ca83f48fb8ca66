"""Tells from the start of a file whether it is worth reading as a log."""

import itertools
import re
from pathlib import Path

from provtrack._format.decoding import NotTextError, as_text
from provtrack._format.events import Artifact
from provtrack._importers.table import Columns, Row

LFS_POINTER = "It is a Git LFS pointer, and not the file itself. Fetch that with `git lfs pull`."
HEAD_BYTES = 1 << 16
_LFS_SIGNATURE = re.compile(rb"(\xef\xbb\xbf)?version https://git-lfs\.github\.com/spec/")
_MAX_LFS_POINTER_BYTES = 1024
_FIRST_BYTES = 512
_CONTROL_BYTES = re.compile(rb"[\x01-\x07\x0e-\x19]")
_METRIC_WORD = re.compile(r"loss|(?<![a-z])(acc|accuracy|lr|ppl)(?![a-z])|reward|learning", re.I)
_MIN_ROWS_TO_JUDGE = 8


def head_text(path: Path) -> str:
    """Return the start of a file as text, or nothing if it is not text."""
    try:
        with open(path, "rb") as binary, as_text(binary) as file:
            return file.read(HEAD_BYTES)
    except NotTextError:
        return ""


def mentions(path: Path, *words: bytes) -> bool:
    """Return whether a file starts as text that has one of these words, in any case.

    This rules out images, checkpoints and most data far sooner than decoding them would.
    """
    with open(path, "rb", buffering=0) as file:
        head = file.read(_FIRST_BYTES)
        if len(_CONTROL_BYTES.findall(head)) > 2:
            return False
        head = (head + file.read(HEAD_BYTES)).replace(b"\0", b"").lower()
    return any(word in head for word in words)


def is_data(rows: list[Row]) -> bool:
    """Return whether rows that have a heading such as `step` are still more likely a data set.

    A log's steps are numbers that count up or start again, beside other numbers. In a data set
    they go up and down, or many rows share one and each has a text of its own, such as an id.
    """
    columns = Columns(rows)
    step_name = columns.step or columns.counter or columns.named("epoch")
    values = columns.values(step_name) if step_name else []
    steps = [value for value in values if isinstance(value, int | float)]
    roles = (step_name, columns.time, columns.run, columns.rank, columns.context, columns.name)
    names = {name for row in rows for name in row.cells}.difference(roles)
    others = [columns.values(name) for name in names]
    has_numbers = any(isinstance(value, int | float) for column in others for value in column)
    if not has_numbers or len(steps) <= len(values) / 2:
        return True
    if len(steps) < _MIN_ROWS_TO_JUDGE or columns.name or any(map(_METRIC_WORD.search, names)):
        return False
    pairs, start = list(itertools.pairwise(steps)), min(steps)
    rises, falls = sum(a < b for a, b in pairs), sum(a > b > start for a, b in pairs)
    if min(rises, falls) > len(pairs) / 5 and columns.run is None:
        return True
    texts = ({value for value in column if isinstance(value, str)} for column in others)
    return len(set(steps)) <= len(steps) / 2 and any(len(t) > len(steps) / 2 for t in texts)


def is_lfs_pointer(path: Path) -> bool:
    if path.stat().st_size > _MAX_LFS_POINTER_BYTES:
        return False
    with open(path, "rb", buffering=0) as file:
        return bool(_LFS_SIGNATURE.match(file.read()))


def lfs_pointers(inputs: list[Artifact]) -> list[Path]:
    """Return the Git LFS pointers among a source's files."""
    paths = [Path(artifact.path) for artifact in inputs if artifact.path]
    files = itertools.chain.from_iterable(p.rglob("*") if p.is_dir() else [p] for p in paths)
    return [file for file in files if file.is_file() and is_lfs_pointer(file)]
