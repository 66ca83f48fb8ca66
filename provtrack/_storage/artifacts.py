"""A run's inputs and outputs, with late digests filled in and shards put together."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import PureWindowsPath

from provtrack._format.events import Artifact, Content, Digest, Member, Pruned
from provtrack._format.manifest import directory_content
from provtrack._format.paths import WriterId
from provtrack._format.text import unescape
from provtrack._storage.run import RunRecord


@dataclass(frozen=True)
class ArtifactPart:
    """One call of `log_artifact`, `use_artifact` or `log_dataset`."""

    writer: WriterId
    event: Artifact
    content: Content | None


@dataclass(frozen=True)
class ArtifactEntry:
    """One use or one save. A sharded save has a part for each call; any other has one."""

    attempt: int
    parts: list[ArtifactPart]
    content: Content | None
    path: str | None
    current: bool  # false once a later attempt has rewound past it
    pruned: Pruned | None = None  # the event that released its bytes

    @property
    def event(self) -> Artifact:
        return self.parts[0].event

    @property
    def is_directory(self) -> bool:
        return self.event.is_directory or self.event.shard

    @property
    def stored(self) -> bool:
        return self.pruned is None and all(part.event.stored for part in self.parts)

    @property
    def call_ids(self) -> list[str]:
        return [call_id(part.event) for part in self.parts]


def call_id(event: Artifact) -> str:
    """Return the id by which other events refer to this one."""
    return f"{event.writer}:{event.seq}"


def read_artifacts(record: RunRecord) -> list[ArtifactEntry]:
    """List uses and saves, oldest first. Clocks order only what attempts and `seq` cannot."""
    digests = {event.ticket: event for event in record.of(Digest)}
    prunings = {save: event for event in record.of(Pruned)[::-1] for save in event.saves}
    entries = []
    for attempt in record.attempts:
        timed: list[tuple[datetime, ArtifactPart]] = []
        for writer in attempt.writers:
            latest = None
            for event in writer.of(Artifact):
                latest = max(event.time, latest or event.time)
                timed.append((latest, _part(writer.id, event, digests.get(event.ticket or ""))))
        timed.sort(key=lambda pair: pair[0])

        cutoff = record.cutoff(attempt.number)
        for parts in _group_into_saves([part for _, part in timed]):
            first = parts[0].event
            content, path = parts[0].content, first.path
            if first.shard:
                content, path = _assemble_shards(parts)
            current = cutoff is None or first.step is None or first.step < cutoff
            pruned = next(filter(None, (prunings.get(call_id(p.event)) for p in parts)), None)
            entries.append(ArtifactEntry(attempt.number, parts, content, path, current, pruned))
    return entries


def _part(writer: WriterId, event: Artifact, digest: Digest | None) -> ArtifactPart:
    """A save is recorded before its copy begins, and a digest event says how that ended."""
    if event.content is not None or digest is None:
        return ArtifactPart(writer, event, event.content)
    if digest.stored:
        event = event.model_copy(update={"stored": True})
    return ArtifactPart(writer, event, digest.content)


def _group_into_saves(parts: list[ArtifactPart]) -> list[list[ArtifactPart]]:
    """Shards of one name and step are one save; a rank that logs a path again starts the next."""
    saves: dict[object, list[ArtifactPart]] = {}
    repeats: Counter[object] = Counter()
    for part in parts:
        event = part.event
        key: object = (part.writer, event.seq)
        if event.shard:
            same_call = (event.name, event.step, part.writer, event.path)
            repeats[same_call] += 1
            key = (event.name, event.step, repeats[same_call])
        saves.setdefault(key, []).append(part)
    return [sorted(save, key=lambda part: part.writer.rank) for save in saves.values()]


def _assemble_shards(parts: list[ArtifactPart]) -> tuple[Content | None, str]:
    """Work out the content and the path of the directory that holds all the shards."""
    paths = [_as_posix(part.event.path or "/") for part in parts]
    root = posixpath.commonpath(
        path if part.event.is_directory else posixpath.dirname(path)
        for part, path in zip(parts, paths, strict=True)
    )
    is_posix = paths[0] == (parts[0].event.path or "/")
    directory = root if is_posix else str(PureWindowsPath(root[1:]))
    files: list[tuple[int, Member]] = []
    for part, path in zip(parts, paths, strict=True):
        content = part.content
        if content is None:
            return None, directory
        single_file = Member(path=".", sha256=content.sha256, size_bytes=content.size_bytes)
        for member in (content.members or []) if part.event.is_directory else [single_file]:
            relative = posixpath.relpath(posixpath.join(path, member.path), root)
            files.append((part.writer.rank, member.model_copy(update={"path": relative})))

    versions: dict[str, set[str]] = {}
    for _, member in files:
        versions.setdefault(member.path, set()).add(member.sha256)
    members = {}
    for rank, member in files:
        # Ranks with disks of their own may each write other bytes to one path.
        name = f"rank{rank}/{member.path}" if len(versions[member.path]) > 1 else member.path
        members[name] = member.model_copy(update={"path": name})
    # The digest is over the names as they are on disk, not as they are escaped in events.
    on_disk = [
        member.model_copy(update={"path": unescape(name)}) for name, member in members.items()
    ]
    content = directory_content(on_disk).model_copy(update={"members": list(members.values())})
    return content, directory


def _as_posix(path: str) -> str:
    """Spell `C:\\a` as `/C:/a`, so that a run from any system is read alike on any other."""
    return path if path.startswith("/") else "/" + PureWindowsPath(path).as_posix()


def missing_ranks(record: RunRecord, entries: Sequence[ArtifactEntry]) -> list[list[int]]:
    """List, for each entry, the ranks whose shards it seems to lack.

    No event says that a save is complete, and not every rank need have a shard. So a save is
    compared with the last complete one of its name in that attempt, and a rank is in doubt only if
    it neither finished nor went on to a later save. If a checkpoint was saved only once, each rank
    should have a shard of it.
    """
    missing: list[list[int]] = [[] for _ in entries]
    saves: dict[tuple[int, str], list[int]] = {}
    for index, entry in enumerate(entries):
        if entry.event.shard:
            saves.setdefault((entry.attempt, entry.event.name), []).append(index)
    for (attempt, _), indices in saves.items():
        writers = record.attempts[attempt - 1].ranks
        unfinished = {writer.id.rank for writer in writers if writer.summary.status != "finished"}
        counts = {i: Counter(part.writer.rank for part in entries[i].parts) for i in indices}
        last_save = {rank: index for index in indices for rank in counts[index]}
        complete, *later = indices
        if not later and entries[complete].event.kind == "checkpoint":
            missing[complete] = sorted(unfinished - counts[complete].keys())
        for index in later:
            fewer = unfinished & (counts[complete] - counts[index]).keys()
            if not _has_as_many_files(entries[index], entries[complete]):
                missing[index] = sorted(rank for rank in fewer if last_save[rank] <= index)
            if not missing[index]:
                complete = index
    return missing


def _has_as_many_files(entry: ArtifactEntry, other: ArtifactEntry) -> bool:
    """Where every rank logs the whole folder, one rank's call is enough to make this true."""
    if entry.content is None or other.content is None:
        return False
    return (entry.content.n_files or 0) >= (other.content.n_files or 0)
