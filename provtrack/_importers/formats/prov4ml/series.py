"""Adds a run's metrics, from its metric files and from the lists in version 1's documents."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from provtrack._importers.draft import Draft
from provtrack._importers.formats.prov4ml.documents import Document
from provtrack._importers.formats.prov4ml.labels import Label, as_context
from provtrack._importers.formats.prov4ml.metric_files import Row, label_in, rows_in
from provtrack._importers.values import as_value, parse

METRIC_FILE = re.compile(r"(.+)_GR([0-9]+)\.(?:csv|zarr|nc)")
_MAX_TIME_S = 1e11
_Series = dict[tuple[int, Label], Iterable[Row]]  # The integer is the rank.


def add_series(documents: dict[int, Document], files: dict[Path, Path], draft: Draft) -> None:
    """Add every series. `files` has the folder of metrics that each file is in."""
    series = _find_series(documents, files, draft)
    if any(folder.name == "tmp" for folder in files.values()) or not files:
        series = _without_repeats(series, draft)
    sources = Counter((rank, label.key, label.context) for rank, label in series)
    for (rank, label), rows in series.items():
        is_shared = label.source and sources[rank, label.key, label.context] > 1
        name = f"{label.source}/{label.key}" if is_shared else label.key
        context, has_key = as_context(label.context), False
        for row in rows:
            has_key = has_key or _add_identity(rank, label, row, draft)
            step, time_us = _step(row[0], draft), _microseconds(row[2])
            value = as_value(row[1])
            if value is None or not name:
                draft.leave_out("values that are None, or have no name")
            else:
                draft.add(name, value, step, time_us, context, rank)


def _add_identity(rank: int, label: Label, row: Row, draft: Draft) -> bool:
    """Let a later import know the run by this row. Return False if it has no time to tell by."""
    time_us = _microseconds(row[2])
    if time_us is not None:
        point = f"{rank} {_step(row[0], draft)} {time_us // 1000} {row[1]!r}"
        # The first release knew a run by points alone. Of the key, only the first word is the same
        # whether a document gives it or a file's name.
        draft.identity_keys |= {point, f"{point} {label.key.partition('_')[0]}"}
    return time_us is not None


def _find_series(documents: dict[int, Document], files: dict[Path, Path], draft: Draft) -> _Series:
    """Return every series. Where a document repeats a metric file, the file is read."""
    in_documents: _Series = {}
    for rank, document in documents.items():
        for label, lists in document.series.items():
            in_documents[rank, label] = _listed_rows(label, lists, draft)
    in_files: _Series = {}
    for path, folder in files.items():
        relative = path.relative_to(folder).as_posix()
        stem, _, ending = relative.rpartition("_GR")
        rank = int(ending.partition(".")[0])
        documented = documents[rank].labels.get(relative) if rank in documents else None
        label = documented or label_in(path) or _label_of_stem(stem, draft)
        in_documents.pop((rank, label._replace(source=None)), None)
        in_files[rank, label] = rows_in(path, draft)
    # The context that a script wrote as "training" is `Context.TRAINING` in the document.
    filed = {(rank, label.key, as_context(label.context)) for rank, label in in_files}
    for rank, label in list(in_documents):
        if (rank, label.key, as_context(label.context)) in filed:
            for row in itertools.islice(in_documents.pop((rank, label)), 1):
                _add_identity(rank, label, row, draft)  # The first release read both.
    return in_documents | in_files


def _label_of_stem(stem: str, draft: Draft) -> Label:
    label, is_certain = Label.of_stem(stem, draft.experiment)
    if not is_certain:
        draft.warn(f"Only its file names the series {stem!r}. Its key is taken as {label.key!r}.")
    return label


def _listed_rows(label: Label, texts: list[Any], draft: Draft) -> Iterator[Row]:
    lists = [parse(str(text)) for text in texts]
    if not all(isinstance(column, list) and len(column) == len(lists[1]) for column in lists):
        name = "_".join(filter(None, label))
        draft.warn(f"The metric {name!r} is left out: it is not three plain lists of one length.")
        return
    for row in zip(*lists, strict=True):
        step, value, time = (parse(cell) if isinstance(cell, str) else cell for cell in row)
        yield step, value, time


def _without_repeats(series: _Series, draft: Draft) -> _Series:
    """Drop the rows that version 1 writes again after each `log_provenance_documents`.

    A fast loop gives equal rows too, so they are dropped only if the run shows signs of this.
    """
    listed = {key: list(rows) for key, rows in series.items()}
    if not any(map(_goes_back, listed.values())):
        return dict(listed)
    draft.warn("prov4ml 1 wrote some rows again with each snapshot. Equal rows are kept once.")
    return {key: {repr(row): row for row in rows}.values() for key, rows in listed.items()}


def _goes_back(rows: list[Row]) -> bool:
    """Return whether a row comes again after one with another step or time."""
    seen, previous = set(), None
    for row in rows:
        text, place = repr(row), (row[0], row[2])
        if text in seen and place != previous:
            return True
        seen.add(text)
        previous = place
    return False


def _step(given: object, draft: Draft) -> int | None:
    if not isinstance(given, int | float) or not math.isfinite(given):
        return None
    if given % 1:
        draft.warn("Fractional steps are cut to integers.")
    return int(given)


def _microseconds(time: object) -> int | None:
    """Convert a time. prov4ml's own are in milliseconds, but a caller may have passed seconds."""
    if not isinstance(time, int | float) or not math.isfinite(time):
        return None
    return round(time * (10**6 if time < _MAX_TIME_S else 1000))
