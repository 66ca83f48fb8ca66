"""Reads the output folders of prov4ml 1, and of yProv4ML 2 and 3.

Each rank has a PROV-JSON document, and metric files with rows of step, value and time, as text,
Zarr or NetCDF.
"""

import contextlib
import hashlib
import importlib
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from provtrack._errors import BadValueError
from provtrack._importers.draft import Draft, ImportBatch, microseconds
from provtrack._importers.search import Search
from provtrack._importers.source import LogSource, Snapshot, entries, sizes_under, snapshot_files
from provtrack._importers.values import as_value, parse

Row = tuple[Any, Any, Any]  # step, value and time, each as it was parsed
_V1_LISTS = [f"prov-ml:metric_{name}_list" for name in ("epoch", "value", "timestamp")]
_ENUM_CONTEXT = re.compile(r"(.+)_(Contexts?\.[A-Z0-9_]*[A-Z0-9])(?:_(.+))?")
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
_Series = dict[tuple[int, "Label"], Iterator[Row]]  # The integer is the rank.
_NUMBER = r"[0-9]{1,19}(?:\.[0-9]+)?"
# A value is not quoted and may hold the separator, so it is whatever lies between step and time.
_ROW = re.compile(rf"(-?{_NUMBER}|None)([^\w.\[(-]) *(.*)\2 *({_NUMBER})")
_V3_HEADER = re.compile(r"epoch\W+value\W+timestep")
_ARRAYS = ("epochs", "values", "timestamps")
_CHUNK_ROWS = 100_000


class Label(NamedTuple):
    """The three names by which prov4ml knows a series."""

    key: str
    context: str | None
    source: str | None

    @classmethod
    def of(cls, key: object, context: object = None, source: object = None) -> Self:
        rest = (None if name in (None, "None", "") else str(name) for name in (context, source))
        return cls(str(key), *rest)

    @classmethod
    def of_stem(cls, stem: str) -> Self:
        """Parse `<key>_<context>[_<source>]`. Only the key is taken to have underscores."""
        match = _ENUM_CONTEXT.fullmatch(stem)
        return cls.of(*(match.groups() if match else stem.rsplit("_", 2)))


@dataclass
class Document:
    digest: str
    params: dict[str, Any] = field(default_factory=dict)
    labels: dict[str, Label] = field(default_factory=dict)  # by the name of the metric's file
    series: dict[Label, Iterator[Row]] = field(default_factory=dict)
    started_us: int | None = None
    ended_us: int | None = None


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
        documents[rank] = _read_document(path, draft)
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
        label = _label_in(path) or documented or Label.of_stem(match[1])
        in_documents.pop((rank, label._replace(source=None)), None)
        is_text = path.suffix == ".csv"
        in_files[rank, label] = _text_rows(path, draft) if is_text else _array_rows(path)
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


def _read_document(path: Path, draft: Draft) -> Document:
    data = path.read_bytes()
    document = Document(hashlib.sha256(data).hexdigest())
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        draft.status = "interrupted"
        lost = "its params, and any metrics that only it holds, are left out"
        draft.warn(f"{path.name} is cut short or damaged ({error}), so {lost}.")
        return document
    for name, fields in _records(content, "entity"):
        _read_entity(name, fields, document, draft)
    starts, ends = [], []
    for name, fields in _records(content, "activity"):
        starts.append(_parse_time(fields.get("prov:startTime")))
        ends.append(_parse_time(fields.get("prov:endTime")))
        for key, value in fields.items():
            if name.startswith("context:") and key.startswith("yProv4ML:"):
                _add_param(key.removeprefix("yProv4ML:"), value, name, document)
    document.started_us = min(filter(None, starts), default=None)
    document.ended_us = max(filter(None, ends), default=None)
    return document


def _read_entity(name: str, fields: dict[str, Any], document: Document, draft: Draft) -> None:
    kind = str(fields.get("prov:type"))
    if "prov-ml:parameter_value" in fields:
        document.params[name] = fields["prov-ml:parameter_value"]
    elif "provml:HyperParameter" in kind:
        key = str(fields.get("prov:label", name))
        _add_param(key, fields.get("prov:value"), name, document)
    elif _V1_LISTS[1] in fields:
        label = Label.of_stem(name if _ENUM_CONTEXT.fullmatch(name) else f"{name}_None_None")
        document.series[label] = _listed_rows(name, fields, draft)
    elif "provml:Metric" in kind:
        source = name.split("//")[0] if name.count("//") == 2 else None
        label = Label.of(fields.get("prov:label", name), fields.get("yprov:context"), source)
        document.labels[_file_name(fields.get("dcterms:identifier"))] = label
    elif "yProv4ML:path" in fields:
        rest = fields.get("yProv4ML:context"), fields.get("yProv4ML:source")
        label = Label.of(name.removeprefix("yProv4ML:"), *rest)
        document.labels[_file_name(fields["yProv4ML:path"])] = label


def _add_param(key: str, value: Any, owner: str, document: Document) -> None:
    """Add a param. If another context gave it a different value, name it after its own."""
    clashes = document.params.get(key, value) != value
    document.params[f"{key} ({owner.removeprefix('context:')})" if clashes else key] = value


def _listed_rows(name: str, fields: dict[str, Any], draft: Draft) -> Iterator[Row]:
    lists = [parse(str(fields.get(key))) for key in _V1_LISTS]
    if not all(isinstance(column, list) and len(column) == len(lists[1]) for column in lists):
        draft.warn(f"The metric {name!r} is left out: it is not three plain lists of one length.")
        return
    for row in zip(*lists, strict=True):
        step, value, time = (parse(cell) if isinstance(cell, str) else cell for cell in row)
        yield step, value, time


def _records(content: Any, kind: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the records of one kind. PROV-JSON has a list where several share a name."""
    section = content.get(kind) if isinstance(content, dict) else None
    if not isinstance(section, dict):
        return
    for name, records in section.items():
        for record in records if isinstance(records, list) else [records]:
            if isinstance(record, dict):
                yield name, {key: _plain(value) for key, value in record.items()}


def _plain(value: Any) -> Any:
    """Unwrap a typed value, which PROV-JSON writes as `{"$": ..., "type": ...}`."""
    if not (isinstance(value, dict) and "$" in value):
        return value
    is_typed = re.search("int|long|double|float|boolean", str(value.get("type")))
    return parse(value["$"]) if is_typed and isinstance(value["$"], str) else value["$"]


def _file_name(path: object) -> str:
    return re.split(r"[/\\]", str(path).rstrip("/"))[-1]


def _parse_time(text: object) -> int | None:
    with contextlib.suppress(ValueError, OverflowError):
        return microseconds(datetime.fromisoformat(str(text)).timestamp())
    return None


def _label_in(path: Path) -> Label | None:
    """Return the key, context and source in a text file's header, as before version 3."""
    if path.suffix != ".csv":
        return None
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        header = file.readline().strip()
    if _V3_HEADER.fullmatch(header):
        return None
    stem = path.name.rpartition("_GR")[0]
    for separator in ("\t", ", ", ",", ";", "|", " "):
        cells = header.rsplit(separator, 2)
        if len(cells) == 3 and cells[1] and stem.endswith(cells[1]):
            return Label.of(*cells)
    return None


def _text_rows(path: Path, draft: Draft) -> Iterator[Row]:
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        pending = ""  # NumPy and torch print a long list on several lines.
        for number, line in enumerate(file, 1):
            if not line.endswith("\n"):
                draft.cut_short(path, f"line {number:,}")
                return
            text = line.strip()
            if pending and not line[0].isspace():
                draft.leave_out(f"damaged lines of {path.name}")
                pending = ""
            match = _ROW.fullmatch(pending + text)
            if match:
                yield _number(match[1]), parse(match[3]), _number(match[4])
                pending = ""
            elif number > 1 and text:
                pending += f"{text} "
        if pending:
            draft.leave_out(f"damaged lines of {path.name}")


def _number(text: str) -> int | float | None:
    if text == "None":
        return None
    return float(text) if "." in text else int(text)


def _array_rows(path: Path) -> Iterator[Row]:
    package = "zarr" if path.suffix == ".zarr" else "netCDF4"
    try:
        library = importlib.import_module(package)
    except ImportError:
        raise BadValueError(
            f"Reading {path.name} needs {package}. Run `pip install {package}`, and import again."
        ) from None
    try:
        if package == "zarr":
            yield from _chunked(library.open_group(str(path), mode="r"))
        else:
            with library.Dataset(path, "r") as dataset:
                dataset.set_auto_mask(False)
                yield from _chunked(dataset)
    except Exception as error:  # Each codec has errors of its own.
        raise BadValueError(
            f"{path} cannot be read ({error}). Move it away to import the rest of the run."
        ) from None


def _chunked(group: Any) -> Iterator[Row]:
    arrays = [group[name] for name in _ARRAYS]
    size = min(array.shape[0] for array in arrays)
    for start in range(0, size, _CHUNK_ROWS):
        end = min(start + _CHUNK_ROWS, size)
        yield from zip(*(np.asarray(array[start:end]).tolist() for array in arrays), strict=True)
