"""Reads the output folders of prov4ml 1, and of yProv4ML 2 and 3."""

import math
import re
from collections import Counter
from pathlib import Path

from provtrack._errors import BadValueError
from provtrack._importers.draft import Draft, ImportBatch
from provtrack._importers.formats.prov4ml import metric_files
from provtrack._importers.formats.prov4ml.document import Document, Label, read_document
from provtrack._importers.literals import as_value
from provtrack._importers.search import Search
from provtrack._importers.source import LogSource, Snapshot, entries, sizes_under, snapshot_files

_DOCUMENT = re.compile(
    r"provgraph_(?P<v1>.+?)(?:_GR(?P<rank>[0-9]+))?\.json"
    r"|prov_(?P<v2>.+)_GR(?P<rank2>[0-9]+)_[0-9]+\.json"
)
_METRIC_FOLDER = re.compile(r"tmp|metrics_GR[0-9]+")
_METRIC_FILE = re.compile(r"(.+)_GR([0-9]+)\.(?:csv|zarr|nc)")
_ARTIFACT_FOLDER = re.compile(r"artifacts(?:_GR([0-9]+))?")
_MAX_TIME_S = 1e11
_CONTEXTS = {"training": "train", "evaluation": "test", "testing": "test"}
_Matches = dict[Path, re.Match[str]]
_Series = dict[tuple[int, Label], metric_files.Rows]  # The integer is the rank.


def find(path: Path, search: Search) -> list[LogSource] | None:
    """Find a run by its PROV documents or, since those come at its end, by its metric files."""
    folder = path.parent if path == search.named_path and _DOCUMENT.fullmatch(path.name) else path
    children = entries(folder)
    documents = _matching(_DOCUMENT, children)
    metric_folders = _matching(_METRIC_FOLDER, children)
    files = _matching(_METRIC_FILE, [file for child in metric_folders for file in entries(child)])
    if not documents and not files:
        return None
    artifact_folders = _matching(_ARTIFACT_FOLDER, children)

    def snapshot() -> Snapshot:
        sizes = [sizes_under(child) for child in artifact_folders]
        return snapshot_files([*documents, *dict.fromkeys(file.parent for file in files)], sizes)

    def read(batch: ImportBatch) -> None:
        draft = batch.new_draft()
        draft.experiment = re.sub(r"_[0-9]+$", "", folder.name) or folder.name
        by_rank = _read_documents(documents, draft)
        _add_series(_find_series(by_rank, files, draft), draft)
        if not draft.identity_keys:
            draft.identity_keys = {document.digest for document in by_rank.values()}
        for child, match in artifact_folders.items():
            _add_artifacts(child, int(match[1] or 0), draft)

    return [LogSource(folder, snapshot, read)]


def _matching(pattern: re.Pattern[str], paths: list[Path]) -> _Matches:
    matches = {path: pattern.fullmatch(path.name) for path in paths}
    return {path: match for path, match in matches.items() if match}


def _read_documents(paths: _Matches, draft: Draft) -> dict[int, Document]:
    """Read each rank's document, and give the draft their params and times."""
    documents: dict[int, Document] = {}
    paths_by_rank: dict[int, Path] = {}
    for path, match in paths.items():
        rank = int(match["rank"] or match["rank2"] or 0)
        other = paths_by_rank.setdefault(rank, path)
        if other != path:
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
    return documents


def _find_series(documents: dict[int, Document], files: _Matches, draft: Draft) -> _Series:
    """Return every series. Where a document repeats a metric file, the file is read."""
    in_documents: _Series = {}
    for rank, document in documents.items():
        in_documents |= {(rank, label): rows for label, rows in document.series.items()}
    in_files: _Series = {}
    for path, match in files.items():
        rank = int(match[2])
        documented = documents[rank].labels.get(path.name) if rank in documents else None
        label = metric_files.label_in(path) or documented or Label.of_stem(match[1])
        in_documents.pop((rank, label._replace(source=None)), None)
        in_files[rank, label] = metric_files.read_rows(path, draft)
    return in_documents | in_files


def _add_series(series: _Series, draft: Draft) -> None:
    sources = Counter((rank, label.key, label.context) for rank, label in series)
    for (rank, label), rows in series.items():
        is_shared = label.source and sources[rank, label.key, label.context] > 1
        name = f"{label.source}/{label.key}" if is_shared else label.key
        context, has_key = _context(label.context), False
        for given_step, parsed, time in rows:
            step, time_us = _step(given_step, draft), _microseconds(time)
            if not has_key and time_us is not None:
                draft.identity_keys.add(f"{rank} {step} {time_us // 1000} {parsed!r}")
                has_key = True
            value = as_value(parsed)
            if value is not None:
                draft.add(name, value, step, time_us, context, rank)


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


def _context(given: str | None) -> str | None:
    if given is None or not re.match(r"Contexts?\.", given):
        return given
    word = given.partition(".")[2].lower()
    return _CONTEXTS.get(word, word)


def _add_artifacts(folder: Path, rank: int, draft: Draft) -> None:
    """Add a folder's artifacts. A model's files `<name>/<name>_<k>.pth` become saves of one."""
    for path in entries(folder):
        pattern = re.compile(rf"{re.escape(path.name)}_([0-9]+)\.pth?")
        files = entries(path)
        versions = sorted(
            (int(match[1]), file) for file, match in _matching(pattern, files).items()
        )
        if versions and len(versions) == len(files):
            for _, version in versions:
                draft.add_output(version, path.name, "checkpoint", rank)
        else:
            draft.add_output(path, path.name, rank=rank)
