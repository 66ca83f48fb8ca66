"""Looks up a run's artifacts: all as a table, or one by name, with its files on this machine."""

import atexit
import contextlib
import itertools
import json
import os
import shutil
import tempfile
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa

from provtrack._errors import NotFoundError, StoreError, short_repr, warn
from provtrack._format.atomic import temporary_in
from provtrack._format.events import Content, Member
from provtrack._format.paths import StorePaths
from provtrack._format.sharing import make_folder, share
from provtrack._format.text import unescape
from provtrack._storage.artifacts import ArtifactEntry, missing_ranks, read_artifacts
from provtrack._storage.objects import file_digest, find_object, members_of
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import History
from provtrack._storage.tables.schemas import TIME

_MIN_DIGITS = 8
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
        "pruned": pa.bool_(),
    }
)


def as_table(record: RunRecord, history: History) -> pa.Table:
    return pa.Table.from_pylist(as_rows(record, history), SCHEMA)


def as_rows(record: RunRecord, history: History) -> list[dict[str, Any]]:
    """Give the rows of `as_table`, without the import of pandas that a table from rows causes."""
    rows, entries = [], read_artifacts(record)
    for entry, missing in zip(entries, missing_ranks(record, entries), strict=True):
        if entry.current or history == "all":
            event, content = entry.event, entry.content
            rows.append(
                {
                    **event.model_dump(include={"name", "kind", "role", "step", "context"}),
                    **(content.model_dump(exclude={"members"}) if content else {}),
                    "identity": "content" if content else "description",
                    "stored": entry.stored,
                    "missing_ranks": missing,
                    "path": entry.path,
                    "metadata": json.dumps(event.metadata, ensure_ascii=False),
                    "rank": None if event.shard else entry.parts[0].writer.rank,
                    "attempt": entry.attempt,
                    "time": event.time,
                    "seq": event.seq,
                    "pruned": entry.pruned is not None,
                }
            )
    return [{column: row.get(column) for column in SCHEMA.names} for row in rows]


def find(
    record: RunRecord, name: str, step: int | None, sha256: str | None = None
) -> ArtifactEntry:
    """Find the newest artifact of this name, step and digest, or raise `NotFoundError`."""
    entries = read_artifacts(record)
    named = [entry for entry in entries if entry.event.name == name]
    if not named:
        known = list(dict.fromkeys(entry.event.name for entry in entries))
        remedy = f"Use one of {short_repr(known)}." if known else "Record one with `log_artifact`."
        raise NotFoundError(f"Run {record.paths.id} has no artifact {short_repr(name)}. {remedy}")
    matches = [entry for entry in named if step is None or entry.event.step == step]
    if not matches:
        steps = list(dict.fromkeys(entry.event.step for entry in reversed(named)))
        steps = [known for known in steps if known is not None]
        remedy = f"Use one of {short_repr(steps)}." if steps else "It has no step: leave that out."
        raise NotFoundError(f"Run {record.paths.id} has no {name!r} at step {step}. {remedy}")
    if sha256 is not None:
        whole = _whole_digest(sha256, matches)
        matches = [entry for entry in matches if entry.content and entry.content.sha256 == whole]
        if not matches:
            raise NotFoundError(
                f"Run {record.paths.id} has no {name!r} with the digest {short_repr(sha256)}. "
                f"Use one from `artifacts()`, or its first {_MIN_DIGITS} or more digits."
            )
        matches = [entry for entry in matches if entry.stored] or matches
    chosen = _newest_complete(record, named, matches)
    _warn_if_order_is_unknown(record, chosen, matches)
    return chosen


def _whole_digest(start: str, entries: list[ArtifactEntry]) -> str:
    """Return the one digest among the entries that starts so, or `start` if there is none."""
    digests = {entry.content.sha256 for entry in entries if entry.content}
    fitting = sorted(d for d in digests if len(start) >= _MIN_DIGITS and d.startswith(start))
    if len(fitting) > 1:
        raise NotFoundError(f"{start!r} starts the digests {fitting[:5]}. Give more digits.")
    return fitting[0] if fitting else start


def _warn_if_order_is_unknown(
    record: RunRecord, chosen: ArtifactEntry, matches: list[ArtifactEntry]
) -> None:
    others = {entry.attempt for entry in matches if entry.content != chosen.content}
    # An earlier attempt may be the later one if any attempt between them is in doubt.
    newest_before = max((number for number in others if number < chosen.attempt), default=None)
    first = chosen.attempt if newest_before is None else newest_before
    if others and not all(attempt.is_order_known for attempt in record.attempts[first:]):
        warn(
            f"The order of the attempts of run {record.paths.id} is not certain, so "
            f"{chosen.event.name!r} of attempt {chosen.attempt} may not be the newest. "
            "`provtrack show` lists the others."
        )


def _newest_complete(
    record: RunRecord, named: list[ArtifactEntry], matches: list[ArtifactEntry]
) -> ArtifactEntry:
    """Prefer an output, then one that was not rewound, then one with a digest and every shard."""
    missing = dict(zip(map(id, named), missing_ranks(record, named), strict=True))

    def preference(entry: ArtifactEntry) -> tuple[bool, bool]:
        return entry.event.role == "output", entry.current

    def is_complete(entry: ArtifactEntry) -> bool:
        return entry.content is not None and not missing[id(entry)]

    matches = _by_step_across_ranks(matches)
    newest = max(reversed(matches), key=preference)
    chosen = max(reversed(matches), key=lambda entry: (*preference(entry), is_complete(entry)))
    ranks = missing[id(newest)]
    if newest.content is None and chosen is not newest:
        warn(
            f"In run {record.paths.id}, the newest {newest.event.name!r}, of step "
            f"{newest.event.step}, has not been copied or hashed, so that of step "
            f"{chosen.event.step} is given. The newest was saved at {newest.path}."
        )
    elif ranks:
        step = chosen.event.step
        outcome = "and may not load." if chosen is newest else f"so step {step} is given."
        warn(
            f"In run {record.paths.id}, {newest.event.name!r} at step {newest.event.step} seems to "
            f"lack shards of the ranks {short_repr(ranks)}, {outcome}"
        )
    return chosen


def _by_step_across_ranks(entries: list[ArtifactEntry]) -> list[ArtifactEntry]:
    """Order the saves that several ranks made in an attempt by step, since clocks may differ."""
    ordered: list[ArtifactEntry] = []
    for _, of_attempt in itertools.groupby(entries, lambda entry: entry.attempt):
        saves: list[ArtifactEntry] = []
        for entry in of_attempt:
            (saves if entry.event.role == "output" else ordered).append(entry)
        steps_by_rank: dict[int, list[int]] = {}
        for save in saves:
            if save.event.step is not None:
                steps_by_rank.setdefault(save.parts[0].writer.rank, []).append(save.event.step)
        rising = [steps for steps in steps_by_rank.values() if steps == sorted(steps)]
        if sum(map(len, rising)) == len(saves):
            saves.sort(key=lambda save: save.event.step or 0)
        ordered += saves
    return ordered


def local_path(store: StorePaths, entry: ArtifactEntry, *, in_store: bool = False) -> Path:
    """Return a file or directory that has the artifact's content, checked against its digest.

    With `in_store=True`, only a copy inside the store is returned.
    """
    name, content, path = entry.event.name, entry.content, entry.path
    if not path:
        raise NotFoundError(f"{name!r} was a dataset in memory, so there is no file to fetch.")
    if content is None:
        raise NotFoundError(f"{name!r} has no digest, so it cannot be checked. It was at {path}.")
    original, in_store = Path(unescape(path)), in_store or entry.stored
    if not entry.is_directory:
        if in_store or not _has_digest(original, content.sha256):
            return _stored_file(store, content.sha256, entry)
        return original
    members = members_of(store, content)
    if not in_store and _is_as_recorded(original, members, exactly=not entry.event.shard):
        return original
    return _checkout(store, entry, content, members)


def _stored_file(store: StorePaths, sha256: str, entry: ArtifactEntry) -> Path:
    """Find an object. Even a reference may have one, from a save of the same content."""
    try:
        return find_object(store, sha256)
    except StoreError:
        if entry.stored:
            raise
        if entry.pruned is not None:
            step = "" if entry.event.step is None else f" of step {entry.event.step}"
            raise StoreError(
                f"{entry.event.name!r}{step} was pruned on {entry.pruned.time:%Y-%m-%d}, so only "
                "its digest and lineage are left. If a backup has it, get it from there with "
                "--store; or set an alias to it there, and sync it back."
            ) from None
        raise StoreError(
            f"{entry.event.name!r} was recorded as a reference to {entry.path}, which has changed "
            "or gone. Put it back, and log it with copy=True in future."
        ) from None


def _has_digest(path: Path, sha256: str) -> bool:
    try:
        return path.is_file() and file_digest(path) == sha256
    except OSError:
        return False


def _is_as_recorded(directory: Path, members: list[Member], *, exactly: bool) -> bool:
    """Tell whether the directory holds these files and, with `exactly`, no others."""
    paths = (Path(top, name) for top, _, names in os.walk(directory) for name in names)
    expected = {directory / member.path for member in members}
    extra_files = (path for path in paths if path not in expected and path.is_file())
    if not directory.is_dir() or (exactly and any(extra_files)):
        return False
    return all(_has_digest(directory / member.path, member.sha256) for member in members)


def _checkout(
    store: StorePaths, entry: ArtifactEntry, content: Content, members: list[Member]
) -> Path:
    """Put a directory together from its objects: in the store's cache, if that can be written."""
    for member in members:
        path = PurePath(member.path)
        if path.anchor or ".." in path.parts:
            raise StoreError(f"{entry.event.name!r} lists {member.path!r}, which lies outside it.")
    target = store.cache / "directories" / content.sha256
    if _is_as_recorded(target, members, exactly=True):
        return target

    sources = [_stored_file(store, member.sha256, entry) for member in members]
    building = temporary_in(target.parent)
    try:
        make_folder(building, parents=True)
    except OSError:
        building = target = Path(tempfile.mkdtemp(prefix="provtrack-"))
        atexit.register(shutil.rmtree, building, ignore_errors=True)
    for member, source in zip(members, sources, strict=True):
        make_folder((building / member.path).parent, parents=True)
        shutil.copyfile(source, building / member.path)
        share(building / member.path)
    if building != target:
        if not _is_as_recorded(target, members, exactly=True):
            shutil.rmtree(target, ignore_errors=True)
        with contextlib.suppress(OSError):  # another reader got there first
            os.rename(building, target)
        shutil.rmtree(building, ignore_errors=True)
    return target
