"""A run's artifacts as a table, and as files on this machine."""

import atexit
import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path, PurePosixPath

import pyarrow as pa

from provtrack._errors import NotFoundError, StoreError, short_repr, warn
from provtrack._format.atomic import temporary_in
from provtrack._format.events import Content, Member
from provtrack._format.paths import StorePaths
from provtrack._format.text import unescape
from provtrack._storage.artifacts import ArtifactEntry, read_artifacts
from provtrack._storage.objects import file_digest, find_object, members_of
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import History
from provtrack._storage.shards import missing_ranks
from provtrack._storage.tables.schemas import TIME

SCHEMA = pa.schema(
    {
        "name": pa.string(),
        "kind": pa.string(),
        "role": pa.string(),
        "sha256": pa.string(),
        "size_bytes": pa.int64(),
        "step": pa.int64(),
        "context": pa.string(),
        "identity": pa.string(),
        "stored": pa.bool_(),
        "n_files": pa.int64(),
        "missing_ranks": pa.list_(pa.int32()),
        "path": pa.string(),
        "metadata": pa.string(),
        "rank": pa.int32(),
        "attempt": pa.int32(),
        "time": TIME,
        "seq": pa.int64(),
    }
)


def as_table(record: RunRecord, history: History) -> pa.Table:
    rows, items = [], read_artifacts(record)
    for item, missing in zip(items, missing_ranks(record, items), strict=True):
        if item.current or history == "all":
            event, content = item.event, item.content
            rows.append(
                {
                    **event.model_dump(include={"name", "kind", "role", "step", "context"}),
                    **(content.model_dump(exclude={"members"}) if content else {}),
                    "identity": "content" if content else "description",
                    "stored": item.stored,
                    "missing_ranks": missing,
                    "path": item.path,
                    "metadata": json.dumps(event.metadata, ensure_ascii=False),
                    "rank": None if event.shard else item.parts[0].writer.rank,
                    "attempt": item.attempt,
                    "time": event.time,
                    "seq": event.seq,
                }
            )
    return pa.Table.from_pylist(rows, SCHEMA)


def find(
    record: RunRecord, name: str, step: int | None, sha256: str | None = None
) -> ArtifactEntry:
    items = read_artifacts(record)
    named = [item for item in items if item.event.name == name]
    if not named:
        known = list(dict.fromkeys(item.event.name for item in items))
        raise NotFoundError(
            f"Run {record.paths.id} has no artifact {short_repr(name)}. "
            + (f"Use one of {short_repr(known)}." if known else "Record one with `log_artifact`.")
        )
    fitting = [item for item in named if step is None or item.event.step == step]
    if not fitting:
        steps = list(dict.fromkeys(item.event.step for item in reversed(named)))
        raise NotFoundError(
            f"Run {record.paths.id} has no {name!r} at step {step}. Use one of {short_repr(steps)}."
        )
    if sha256 is not None:
        fitting = [item for item in fitting if item.content and item.content.sha256 == sha256]
        if not fitting:
            raise NotFoundError(
                f"Run {record.paths.id} has no {name!r} with the digest {short_repr(sha256)}. "
                "Use a whole one from `artifacts()`."
            )
        fitting = [item for item in fitting if item.stored] or fitting
    return _newest_whole(record, named, fitting)


def _newest_whole(
    record: RunRecord, named: list[ArtifactEntry], fitting: list[ArtifactEntry]
) -> ArtifactEntry:
    missing = dict(zip(map(id, named), missing_ranks(record, named), strict=True))

    def standing(item: ArtifactEntry) -> tuple[bool, bool]:
        return item.event.role == "output", item.current

    newest = max(reversed(fitting), key=standing)
    chosen = max(reversed(fitting), key=lambda item: (*standing(item), not missing[id(item)]))
    if ranks := missing[id(newest)]:
        warn(
            f"In run {record.paths.id}, {newest.event.name!r} at step {newest.event.step} seems to "
            f"lack shards of the ranks {short_repr(ranks)}, "
            + (
                "and may not load."
                if chosen is newest
                else f"so step {chosen.event.step} is given."
            )
        )
    return chosen


def local_path(store: StorePaths, item: ArtifactEntry, *, in_store: bool = False) -> Path:
    name, content = item.event.name, item.content
    if content is None or item.path is None:
        raise NotFoundError(
            f"{name!r} has no digest, so it cannot be checked. It was at {item.path}."
            if item.path
            else f"{name!r} was a dataset in memory, so there is no file to fetch."
        )
    original, in_store = Path(unescape(item.path)), in_store or item.stored
    if not item.is_directory:
        if in_store or not _has_digest(original, content.sha256):
            return _stored(store, content.sha256, item)
        return original
    members = members_of(store, content)
    if not in_store and _is_as_recorded(original, members, exactly=not item.event.shard):
        return original
    return _checkout(store, item, content, members)


def _stored(store: StorePaths, sha256: str, item: ArtifactEntry) -> Path:
    """The store may hold the bytes of a reference too, from a save of the same content."""
    try:
        return find_object(store, sha256)
    except StoreError:
        if item.stored:
            raise
        raise StoreError(
            f"{item.event.name!r} was recorded as a reference to {item.path}, which has changed or "
            "gone. Put it back, and log it with copy=True in future."
        ) from None


def _has_digest(path: Path, sha256: str) -> bool:
    try:
        return path.is_file() and file_digest(path) == sha256
    except OSError:
        return False


def _is_as_recorded(directory: Path, members: list[Member], *, exactly: bool) -> bool:
    """Whether it holds these files and, with `exactly`, no others."""
    paths = (Path(top, name) for top, _, names in os.walk(directory) for name in names)
    expected = {directory / member.path for member in members}
    if not directory.is_dir() or (
        exactly and any(p not in expected and p.is_file() for p in paths)
    ):
        return False
    return all(_has_digest(directory / member.path, member.sha256) for member in members)


def _checkout(
    store: StorePaths, item: ArtifactEntry, content: Content, members: list[Member]
) -> Path:
    """Put a directory together from its objects: in the store's cache, if that can be written."""
    for member in members:
        path = PurePosixPath(member.path)
        if path.is_absolute() or ".." in path.parts:
            raise StoreError(f"{item.event.name!r} lists {member.path!r}, which lies outside it.")
    target = store.cache / "directories" / content.sha256
    if _is_as_recorded(target, members, exactly=True):
        return target

    sources = [_stored(store, member.sha256, item) for member in members]
    try:
        (building := temporary_in(target.parent)).mkdir(parents=True)
    except OSError:
        building = target = Path(tempfile.mkdtemp(prefix="provtrack-"))
        atexit.register(shutil.rmtree, building, ignore_errors=True)
    for member, source in zip(members, sources, strict=True):
        (building / member.path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, building / member.path)
    if building != target:
        if not _is_as_recorded(target, members, exactly=True):
            shutil.rmtree(target, ignore_errors=True)
        with contextlib.suppress(OSError):  # another reader got there first
            os.rename(building, target)
        shutil.rmtree(building, ignore_errors=True)
    return target
