"""Records the files and URLs that a dataset was read from, and a gap where they are not known."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from provtrack._format.events import Artifact
from provtrack._probes.program.dataset_sources import SourceFile, Sources, version_of
from provtrack._recorder.disk.artifacts import MAX_COPIED_BYTES

if TYPE_CHECKING:
    from provtrack._recorder.writer import Writer

_MANY_FILES = 32  # from this many on, a folder that holds nothing else stands for them
_MAX_PATHS = 2000


def _path_event(path: Path, name: str | None, context: str | None) -> Artifact:
    return Artifact(
        role="input",
        name=name or path.name or str(path),
        kind="dataset",
        context=context,
        path=str(path),
        is_directory=path.is_dir(),
    )


def record_url(writer: Writer, url: str, name: str | None, context: str | None) -> None:
    last_part = re.split("[?#]", url)[0].rstrip("/").rpartition("/")[2]
    name = name or last_part.rpartition("@")[2] or "dataset"  # without any credentials
    event = Artifact(role="input", name=name, kind="dataset", context=context, path=url)
    message = f"The data set {name!r} is known only by its address, {url}."
    writer.channel.gap("described_only", message, affects=["inputs"], path=url, quiet=True)
    writer.channel.emit(event)


def record_sources(writer: Writer, sources: Sources, name: str, context: str | None) -> None:
    """Record the files that still are as the dataset read them, and a gap for any other."""
    if not sources.is_complete:
        subject = "Part of the data set" if sources.files else "The data set"
        message = f"{subject} {name!r} is known only by its description."
        writer.channel.gap("described_only", message, affects=["inputs"], quiet=True)
    for file in [file for file in sources.files if file.is_url][:_MAX_PATHS]:
        record_url(writer, file.path, file.name, context)
    doubts = {file: _doubt(file) for file in sources.files if not file.is_url}
    for file, doubt in doubts.items():
        if doubt and file.is_needed:
            message = f"The data set {name!r} came from {file.path}, which {doubt}."
            writer.channel.gap("described_only", message, affects=["inputs"], path=file.path)
    intact = {file.path: file for file in doubts if not doubts[file]}
    paths = _folded(list(intact))
    if len(paths) > _MAX_PATHS:
        writer.channel.gap(
            "limit_reached",
            f"Of {len(paths):,} files of the data set {name!r}, {_MAX_PATHS:,} are recorded. "
            "A folder of their own would count as one.",
            affects=["inputs"],
        )
    size_bytes = sum(file.version[0] for file in intact.values() if file.version)
    is_large = size_bytes > MAX_COPIED_BYTES
    for path in paths[:_MAX_PATHS]:
        event = _path_event(Path(path), intact[path].name if path in intact else None, context)
        writer.artifacts.use_dataset(Path(path), event, in_background=is_large)


def _doubt(file: SourceFile) -> str | None:
    """Say why the file may not hold what the dataset read from it, or return None."""
    version = version_of(file.path)
    if version is None:
        return "has gone since"
    if version != file.version:
        return "has changed since"
    return "may have changed since its cache was made" if file.is_newer_than_cache else None


def _folded(paths: list[str]) -> list[str]:
    """Replace many files by their folders, where those hold no other file."""
    if len(paths) < _MANY_FILES:
        return paths
    folder = os.path.commonpath(paths)
    if _holds_only(folder, set(paths)):
        return [folder]
    by_entry: defaultdict[str, list[str]] = defaultdict(list)
    for path in paths:
        by_entry[os.path.relpath(path, folder).partition(os.sep)[0]].append(path)
    return [path for inside in by_entry.values() for path in _folded(inside)]


def _holds_only(folder: str, paths: set[str]) -> bool:
    files = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return all(file in paths for file in files)
