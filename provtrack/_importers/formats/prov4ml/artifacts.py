"""Adds a run's files, models and datasets. Only its document says which of them were inputs."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath

from provtrack._format.events import Artifact
from provtrack._importers.draft import Draft
from provtrack._importers.formats.prov4ml.documents import Document, LoggedFile
from provtrack._importers.source import entries

ARTIFACT_FOLDER = re.compile(r"artifacts(?:_GR([0-9]+))?")
_ORIGINAL = re.compile(r"[Oo]riginal[_ ]")
_SAVED_MODEL = re.compile(r"(?:^|/)(?P<name>[^/]+)/(?P=name)(?:_(?P<version>[0-9]+))?\.pth?$")


def add_artifacts(folder: Path, documents: dict[int, Document], draft: Draft) -> None:
    """Add what the documents name, and then whatever else is in the folders of artifacts."""
    named: set[Path] = set()
    for rank, document in sorted(documents.items()):
        named |= _add_logged_files(folder, _without_originals(document.files), rank, draft)
    for child in entries(folder):
        match = ARTIFACT_FOLDER.fullmatch(child.name)
        if match:
            rank = int(match[1] or 0)
            # Version 1, whose folder has no rank, keeps only outputs there.
            are_outputs = match[1] is None or (rank in documents and documents[rank].is_whole)
            _add_other_files(child, named, rank, draft, are_outputs=are_outputs)


def _without_originals(files: list[LoggedFile]) -> list[LoggedFile]:
    """Join each copy with its original. Version 2 calls every copy an input, whatever it is."""
    entities = {file.entity for file in files}
    originals: dict[str, list[LoggedFile]] = defaultdict(list)  # by the entity of their copy
    others: list[LoggedFile] = []
    for file in files:
        prefix = _ORIGINAL.match(file.label)
        copy = prefix and file.entity.replace(file.label, file.label[prefix.end() :], 1)
        (originals[copy] if copy and copy in entities else others).append(file)
    joined = []
    for file in others:
        waiting = originals[file.entity]
        is_copy = waiting and (file.time or _below_artifacts(file.path))
        joined.append(replace(file, role=waiting.pop(0).role) if is_copy else file)
    return sorted(joined, key=lambda file: file.time)


def _below_artifacts(path: str) -> list[str]:
    """List the tails of a path that start at a folder of artifacts."""
    parts = re.split(r"[/\\]", path)
    return ["/".join(parts[n:]) for n, part in enumerate(parts) if ARTIFACT_FOLDER.fullmatch(part)]


def _find_copy(folder: Path, path: str) -> Path | None:
    """Find a file in the run's folder, wherever that has moved. Nothing outside it is read."""
    for tail in _below_artifacts(path):
        copy = folder / tail
        if copy.exists() and folder.resolve() in copy.resolve().parents:
            return copy
    return None


def _add_logged_files(folder: Path, files: list[LoggedFile], rank: int, draft: Draft) -> set[Path]:
    """Add the files that a document names, and return the copies that the folder has of them."""
    copies = [_find_copy(folder, file.path) for file in files]
    # When a name is logged again, prov4ml overwrites its copy of a file, but not of a folder.
    owners: dict[Path, LoggedFile] = {}
    for file, copy in zip(files, copies, strict=True):
        if copy and (copy not in owners or copy.is_file()):
            owners[copy] = file
    for file, copy in zip(files, copies, strict=True):
        kept = copy if copy and owners[copy] is file else None
        draft.artifacts.append((rank, _event(file, kept, is_in_folder=copy is not None), kept))
    return set(owners)


def _event(file: LoggedFile, copy: Path | None, *, is_in_folder: bool) -> Artifact:
    """Describe a file. Without a copy its content is unknown, since it may have changed since."""
    logged = PurePosixPath(file.path.replace("\\", "/"))
    name, kind, metadata = file.label or logged.name, "file", file.facts
    model = _SAVED_MODEL.search(str(logged)) if is_in_folder else None
    if not file.path:
        kind = "dataset"
    elif model or file.is_model or logged.suffix in (".pt", ".pth"):
        name, kind = model["name"] if model else name, "checkpoint"
    if file.path and copy is None:
        metadata = metadata | {"logged_path": file.path}
    return Artifact(
        role=file.role,
        name=name or file.entity,
        kind=kind,
        step=file.step,
        context=file.context,
        path=str(copy) if copy else None,
        is_directory=copy is not None and copy.is_dir(),
        metadata=metadata,
    )


def _add_other_files(
    folder: Path, named: set[Path], rank: int, draft: Draft, *, are_outputs: bool
) -> None:
    """Add what no document names. The files `<name>/<name>_<k>.pt` are saves of one model."""
    for path in sorted(entries(folder), key=_version):
        if path in named:
            continue
        has_parts = any(path in each.parents for each in named)
        model = _SAVED_MODEL.search(path.as_posix())
        if has_parts or any(_SAVED_MODEL.search(each.as_posix()) for each in entries(path)):
            _add_other_files(path, named, rank, draft, are_outputs=are_outputs)
        elif model and (are_outputs or model["version"]):
            draft.add_output(path, model["name"], "checkpoint", rank)
        elif are_outputs:
            draft.add_output(path, path.name, rank=rank)
        else:
            _add_file_of_unknown_role(path, rank, draft)


def _version(path: Path) -> int:
    model = _SAVED_MODEL.search(path.as_posix())
    return int(model["version"] or -1) if model else -1


def _add_file_of_unknown_role(path: Path, rank: int, draft: Draft) -> None:
    """Keep a file among the sources of the import, so that the run is not said to have made it."""
    draft.warn(
        "Only a PROV document tells inputs from outputs. So the artifacts, but for numbered saves "
        "of a model, are kept as `imported/<name>`, among the files that the run was imported from."
    )
    name = f"imported/{path.name}"
    event = Artifact(
        role="input", name=name, kind="log", path=str(path), is_directory=path.is_dir()
    )
    draft.artifacts.append((rank, event, path))
