"""The output folders of prov4ml 1, and of yProv4ML 2 and 3."""

import functools
import math
import re
from collections import Counter
from pathlib import Path

from provtrack._errors import BadValueError
from provtrack._importers import prov4ml_metrics
from provtrack._importers.draft import Draft
from provtrack._importers.literals import as_value
from provtrack._importers.prov4ml_document import Document, Label, read_document
from provtrack._importers.source import (
    LogSource,
    NewDraft,
    Survey,
    entries,
    sizes_under,
    survey_files,
)

FORMAT = "prov4ml"
_DOCUMENT = re.compile(
    r"provgraph_(?P<v1>.+?)(?:_GR(?P<rank>[0-9]+))?\.json"
    r"|prov_(?P<v2>.+)_GR(?P<rank2>[0-9]+)_[0-9]+\.json"
)
_METRIC_FOLDER = re.compile(r"tmp|metrics_GR[0-9]+")
_METRIC_FILE = re.compile(r"(.+)_GR([0-9]+)\.(?:csv|zarr|nc)")
_ARTIFACT_FOLDER = re.compile(r"artifacts(?:_GR([0-9]+))?")
_LATEST_SECONDS = 1e11
_CONTEXTS = {"training": "train", "evaluation": "test", "testing": "test"}


def is_document(path: Path) -> bool:
    return bool(_DOCUMENT.fullmatch(path.name))


def find(folder: Path) -> LogSource | None:
    """The document exists only once the run has ended, so metric files count too."""
    documents = list(filter(is_document, entries(folder)))
    files = [
        path
        for child in entries(folder)
        if _METRIC_FOLDER.fullmatch(child.name)
        for path in entries(child)
        if _METRIC_FILE.fullmatch(path.name)
    ]
    if not documents and not files:
        return None

    def survey() -> Survey:
        sizes = [sizes_under(path) for _, path in _artifact_folders(folder)]
        return survey_files([*documents, *dict.fromkeys(path.parent for path in files)], sizes)

    return LogSource(FORMAT, folder, survey, functools.partial(_read, folder, documents, files))


def _read(folder: Path, paths: list[Path], files: list[Path], new_draft: NewDraft) -> None:
    draft = new_draft()
    draft.experiment = re.sub(r"_[0-9]+$", "", folder.name) or folder.name
    documents: dict[int, Document] = {}
    named: dict[int, Path] = {}
    for path in paths:
        if match := _DOCUMENT.fullmatch(path.name):
            rank = int(match["rank"] or match["rank2"] or 0)
            if (other := named.setdefault(rank, path)) != path:
                raise BadValueError(
                    f"{other.name} and {path.name} are of two runs. Give each its own folder."
                )
            draft.experiment = match["v1"] or match["v2"]
            documents[rank] = read_document(path, draft)
    if not documents:
        draft.status = "interrupted"
        draft.warn("It has no PROV document, so the run did not end, and its params are unknown.")
    for _, document in sorted(documents.items(), reverse=True):
        draft.params |= document.params
    draft.started_us = min((d.started_us for d in documents.values() if d.started_us), default=None)
    draft.ended_us = max((d.ended_us for d in documents.values() if d.ended_us), default=None)

    listed = {(r, label): rows for r in documents for label, rows in documents[r].series.items()}
    filed: dict[tuple[int, Label], prov4ml_metrics.Rows] = {}
    for path in files:  # where a document repeats a file, the file is read
        if match := _METRIC_FILE.fullmatch(path.name):
            rank = int(match[2])
            known = documents[rank].labels.get(path.name) if rank in documents else None
            label = prov4ml_metrics.label_in(path) or known or Label.of_stem(match[1])
            listed.pop((rank, label._replace(source=None)), None)
            filed[rank, label] = prov4ml_metrics.read_rows(path, draft)
    _add_series(listed | filed, draft)
    if not draft.marks:
        draft.marks = {document.digest for document in documents.values()}
    for rank, artifacts in _artifact_folders(folder):
        _add_artifacts(artifacts, rank, draft)


def _add_series(series: dict[tuple[int, Label], prov4ml_metrics.Rows], draft: Draft) -> None:
    sources = Counter((rank, label.key, label.context) for rank, label in series)
    for (rank, label), rows in series.items():
        is_shared = label.source and sources[rank, label.key, label.context] > 1
        name = f"{label.source}/{label.key}" if is_shared else label.key
        context, is_marked = _context(label.context), False
        for given_step, parsed, time in rows:
            step, time_us = _step(given_step, draft), _microseconds(time)
            if not is_marked and time_us is not None:
                draft.marks.add(f"{rank} {step} {time_us // 1000} {parsed!r}")
                is_marked = True
            if (value := as_value(parsed)) is not None:
                draft.add(name, value, step, time_us, context, rank)


def _step(given: object, draft: Draft) -> int | None:
    if not isinstance(given, int | float) or not math.isfinite(given):
        return None
    if given % 1:
        draft.warn("Fractional steps are cut to integers.")
    return int(given)


def _microseconds(time: object) -> int | None:
    """prov4ml's own times are in milliseconds, but a caller may have given it seconds."""
    if not isinstance(time, int | float) or not math.isfinite(time):
        return None
    return round(time * (10**6 if time < _LATEST_SECONDS else 1000))


def _context(given: str | None) -> str | None:
    if given is None or not re.match(r"Contexts?\.", given):
        return given
    word = given.partition(".")[2].lower()
    return _CONTEXTS.get(word, word)


def _artifact_folders(folder: Path) -> list[tuple[int, Path]]:
    matches = ((_ARTIFACT_FOLDER.fullmatch(path.name), path) for path in entries(folder))
    return [(int(match[1] or 0), path) for match, path in matches if match]


def _add_artifacts(folder: Path, rank: int, draft: Draft) -> None:
    """A model's versions are `<name>/<name>_<k>.pth`, and become saves of one artifact."""
    for path in entries(folder):
        pattern = re.compile(rf"{re.escape(path.name)}_([0-9]+)\.pth?")
        matches = [(pattern.fullmatch(each.name), each) for each in entries(path)]
        versions = sorted((int(match[1]), each) for match, each in matches if match)
        if versions and len(versions) == len(matches):
            for _, version in versions:
                draft.add_output(version, path.name, "checkpoint", rank)
        else:
            draft.add_output(path, path.name, rank=rank)
