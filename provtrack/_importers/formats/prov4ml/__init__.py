"""Reads the output folders of prov4ml 1, and of yProv4ML 2 and 3.

Each rank has a PROV-JSON document, which is written when the run ends, a folder of artifacts, and
metric files with rows of step, value and time, as text, Zarr or NetCDF.
"""

import re
from pathlib import Path

from provtrack._errors import BadValueError
from provtrack._importers.draft import Draft, ImportBatch
from provtrack._importers.formats.prov4ml.artifacts import ARTIFACT_FOLDER, add_artifacts
from provtrack._importers.formats.prov4ml.documents import Document, read_document
from provtrack._importers.formats.prov4ml.series import METRIC_FILE, add_series
from provtrack._importers.search import Search
from provtrack._importers.source import LogSource, Snapshot, entries, sizes_under, snapshot_files

_DOCUMENT = re.compile(
    r"provgraph_(?P<v1>.+?)(?:_GR(?P<rank>[0-9]+))?\.json"
    r"|prov_(?P<v2>.+)_GR(?P<rank2>[0-9]+)_.+\.json"
)
_METRIC_FOLDER = re.compile(r"tmp|metrics(?:_GR[0-9]+)?")


def find(path: Path, search: Search) -> list[LogSource] | None:
    """Find a run by its PROV documents or, since those come at its end, by its metric files."""
    folder = path.parent if path == search.named_path and _DOCUMENT.fullmatch(path.name) else path
    children = entries(folder)
    document_paths = _matching(_DOCUMENT, children)
    files = {
        file: child
        for child in _matching(_METRIC_FOLDER, children)
        for file in _metric_files(child)
    }
    if not document_paths and not files:
        return None
    artifact_folders = _matching(ARTIFACT_FOLDER, children)

    def snapshot() -> Snapshot:
        sizes = [sizes_under(child) for child in artifact_folders]
        return snapshot_files([*document_paths, *dict.fromkeys(files.values())], sizes)

    def read(batch: ImportBatch) -> None:
        draft = batch.new_draft()
        draft.experiment = re.sub(r"_[0-9]+$", "", folder.name) or folder.name
        documents = _read_documents(document_paths, draft)
        add_series(documents, files, draft)
        # The first release passed over these files, and so knew their run by its documents.
        is_new_layout = all(f.parent != top or top.name == "metrics" for f, top in files.items())
        has_lists = any(document.series for document in documents.values())
        if not draft.identity_keys or (is_new_layout and not has_lists):
            draft.identity_keys |= {document.digest for document in documents.values()}
        _note_ranks_that_did_not_end(documents, draft)
        add_artifacts(folder, documents, draft)

    return [LogSource(folder, snapshot, read)]


def _matching(pattern: re.Pattern[str], paths: list[Path]) -> dict[Path, re.Match[str]]:
    matches = {path: pattern.fullmatch(path.name) for path in paths}
    return {path: match for path, match in matches.items() if match}


def _metric_files(folder: Path) -> list[Path]:
    """List a folder's metric files. With Zarr, a key such as `train/loss` makes a subfolder."""
    paths = entries(folder)
    if folder.name.startswith("metrics_GR"):
        paths += sorted(folder.glob("*/**/*.zarr"))
    return list(_matching(METRIC_FILE, paths))


def _read_documents(paths: dict[Path, re.Match[str]], draft: Draft) -> dict[int, Document]:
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
    for _, document in sorted(documents.items(), reverse=True):
        draft.params |= document.params
        draft.host, draft.user = document.host, document.user
    draft.started_us = min((d.started_us for d in documents.values() if d.started_us), default=None)
    draft.ended_us = max((d.ended_us for d in documents.values() if d.ended_us), default=None)
    return documents


def _note_ranks_that_did_not_end(documents: dict[int, Document], draft: Draft) -> None:
    """A rank did not end if it has no document, or only one that it wrote on the way."""
    if not documents:
        draft.status = "interrupted"
        draft.warn("It has no PROV document, so the run did not end, and its params are unknown.")
        return
    last_us = {rank: buffer.last_us for (_, rank), buffer in draft.buffers.items()}
    for rank in sorted(last_us.keys() | documents.keys()):
        if rank not in documents or documents[rank].was_written_before(last_us.get(rank, 0)):
            draft.status, draft.ended_us = "interrupted", None
            draft.warn(f"Rank {rank} wrote no PROV document at its end, so it did not end.")
