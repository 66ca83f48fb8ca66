"""Turns W&B's artifacts and saved files into inputs and outputs.

W&B records an MD5 of each file of an artifact, and keeps the bytes outside the run's folder. So an
artifact gets a SHA-256 only if each of its files is still on this machine, and has that MD5.
"""

import base64
import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from provtrack._errors import short_repr
from provtrack._format.events import Artifact
from provtrack._importers.draft import Draft
from provtrack._importers.formats.wandb_files import folders
from provtrack._importers.formats.wandb_files.folders import Attempt
from provtrack._importers.values import parse
from provtrack._probes.redaction import Redactor
from provtrack._recorder.calls.params import plain_metadata

OWN_TYPES = ("run_table", "job")  # W&B makes these by itself, for a logged table and for Launch.
_OWN_FILES = (
    *(folders.CONFIG, folders.SUMMARY, folders.METADATA, folders.OUTPUT, folders.REQUIREMENTS),
    "conda-environment.yaml",
)
_CHECKPOINT_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors")
_SAVED_CODE = re.compile(r"code/.+|(upstream_)?diff(_[0-9a-f]+)?\.patch")
_CLOCK_SLACK_US = 10**6  # Old releases give the end of a run in whole seconds.


def inside(folder: Path | None, name: str) -> Path | None:
    """Join a name from a log to a folder, or return None if it would lead out of the folder."""
    is_outside = Path(name).anchor or ".." in Path(name).parts
    return None if folder is None or is_outside else folder / name


def add_artifact(draft: Draft, attempt: int, event: Artifact, path: Path | None) -> None:
    draft.artifact_attempts[len(draft.artifacts)] = attempt
    draft.artifacts.append((0, event, path))


def logged_artifact(
    draft: Draft, attempt: Attempt, record: Any, step: int, scratch: Callable[[], Path]
) -> tuple[Artifact, Path | None]:
    """Return an artifact's event, and a file or folder with its content if that is to be had."""
    entries = record.manifest.entries
    details = {
        "digest": record.digest,
        "aliases": [alias for alias in record.aliases if alias != "latest"],
        "tags": list(record.tags),
        "description": record.description,
        "place": entries[0].path if len(entries) == 1 else ".",
        "references": [entry.url for entry in entries if entry.url],
    }
    given = parse(record.metadata)
    metadata = given if isinstance(given, dict) else {}
    metadata["wandb"] = {key: value for key, value in details.items() if value}
    path = _content(attempt, entries, scratch)
    if path is None:
        draft.warn(
            f"The artifact {short_repr(record.name)} is recorded without its content, since its "
            "files are not all on this machine as they were."
        )
    event = Artifact(
        role="input" if record.is_used else "output",
        name=record.name,
        kind=record.type or "file",
        step=None if record.is_used else step,
        path=str(path) if path and path.is_file() else f"wandb-artifact://{record.name}",
        is_directory=len(entries) != 1,
        metadata=plain_metadata(metadata, Redactor()),
    )
    return event, path


def used_artifact(record: Any) -> Artifact:
    """Return an input from W&B's server, of which the log has only the name and the version."""
    name, _, version = record.name.partition(":")
    metadata = {"wandb": {"version": version}} if version else {}
    return Artifact(role="input", name=name, kind=record.type or "file", metadata=metadata)


def saved_files(
    draft: Draft, attempt: Attempt, ended_us: int
) -> Iterator[tuple[Artifact, Path | None]]:
    """Yield what the script put in `run.dir`, what `wandb.save` linked there, and the code."""
    for name in attempt.file_sizes():
        path = inside(attempt.files, name)
        if path is None or name in _OWN_FILES or name.startswith(("media/", ".")):
            continue
        # What a link leads to may have been overwritten by a later run.
        is_as_saved = path.is_file() and (
            not path.is_symlink() or path.stat().st_mtime_ns // 1000 <= ended_us + _CLOCK_SLACK_US
        )
        if not is_as_saved:
            draft.warn(
                f"{short_repr(name)} is recorded without its content, since it is a link to a file "
                "that has gone, or has changed since the run."
            )
        kind = "checkpoint" if path.suffix in _CHECKPOINT_SUFFIXES else "file"
        event = Artifact(role="output", name=name, kind=kind, path=os.path.realpath(path))
        if _SAVED_CODE.fullmatch(name):
            event = event.model_copy(update={"role": "input", "kind": "code"})
        yield event, path if is_as_saved else None


def _content(attempt: Attempt, entries: Any, scratch: Callable[[], Path]) -> Path | None:
    """Return the only file, as the drop-in does, or else a temporary folder of links to all."""
    found = {}
    for entry in entries:
        path = next((path for path in _places(attempt, entry) if _is_entry(path, entry)), None)
        if path is None:
            return None
        found[entry.path] = path
    if len(found) <= 1:
        return next(iter(found.values()), None)
    folder = scratch()
    for name, path in found.items():
        link = inside(folder, name)
        if link is None:
            return None
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path.absolute())
    return folder


def _places(attempt: Attempt, entry: Any) -> Iterator[Path]:
    """Yield where a file may be: staged for upload, referenced, cached, or beside the run."""
    yield Path(entry.local_path)
    if entry.url.startswith("file://"):
        yield Path(url2pathname(urlsplit(entry.url).path))
    with contextlib.suppress(ValueError):
        md5 = base64.b64decode(entry.digest).hex()
        cache = os.environ.get("WANDB_CACHE_DIR") or os.path.expanduser("~/.cache/wandb")
        yield Path(cache, "artifacts", "obj", "md5", md5[:2], md5[2:])
    for folder in (attempt.files, attempt.path.parent.parent):
        yield from filter(None, [inside(folder, entry.path)])


def _is_entry(path: Path, entry: Any) -> bool:
    try:
        if not path.is_file() or path.stat().st_size != entry.size:
            return False
        with open(path, "rb") as file:
            md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
    except OSError:
        return False
    return bool(base64.b64encode(md5.digest()).decode() == entry.digest)
