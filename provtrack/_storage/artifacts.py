"""A run's inputs and outputs, with late digests filled in and shards put together."""

import os
from dataclasses import dataclass
from datetime import datetime

from provtrack._format.events import Artifact, Content, Digest, Member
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

    @property
    def event(self) -> Artifact:
        return self.parts[0].event

    @property
    def is_directory(self) -> bool:
        return self.event.is_directory or self.event.shard

    @property
    def stored(self) -> bool:
        return all(part.event.stored for part in self.parts)


def read_artifacts(record: RunRecord) -> list[ArtifactEntry]:
    """Oldest first. Clocks order only what neither attempts nor a writer's `seq` can."""
    digests = {event.ticket: event.content for event in record.of(Digest)}
    items = []
    for attempt in record.attempts:
        timed: list[tuple[datetime, ArtifactPart]] = []
        for writer in attempt.writers:
            latest = None
            for event in writer.of(Artifact):
                latest = max(event.time, latest or event.time)
                content = event.content or digests.get(event.ticket or "")
                timed.append((latest, ArtifactPart(writer.id, event, content)))
        timed.sort(key=lambda pair: pair[0])

        cutoff = record.cutoff(attempt.number)
        for parts in _saves([part for _, part in timed]):
            first = parts[0].event
            content, path = _assemble(parts) if first.shard else (parts[0].content, first.path)
            current = cutoff is None or first.step is None or first.step < cutoff
            items.append(ArtifactEntry(attempt.number, parts, content, path, current))
    return items


def _saves(parts: list[ArtifactPart]) -> list[list[ArtifactPart]]:
    """Shards of one name and step are one save; a rank that logs a path again starts the next."""
    saves: dict[object, list[ArtifactPart]] = {}
    repeats: dict[object, int] = {}
    for part in parts:
        event = part.event
        key: object = (part.writer, event.seq)
        if event.shard:
            same_call = (event.name, event.step, part.writer, event.path)
            repeats[same_call] = repeats.get(same_call, 0) + 1
            key = (event.name, event.step, repeats[same_call])
        saves.setdefault(key, []).append(part)
    return [sorted(save, key=lambda part: part.writer.rank) for save in saves.values()]


def _assemble(parts: list[ArtifactPart]) -> tuple[Content | None, str]:
    """The content and the path of the directory that holds all the shards."""
    paths = [part.event.path or "/" for part in parts]
    root = os.path.commonpath(
        path if part.event.is_directory else os.path.dirname(path)
        for part, path in zip(parts, paths, strict=True)
    )
    files: list[tuple[int, Member]] = []
    for part, path in zip(parts, paths, strict=True):
        if (content := part.content) is None:
            return None, root
        whole = Member(path=".", sha256=content.sha256, size_bytes=content.size_bytes)
        for member in (content.members or []) if part.event.is_directory else [whole]:
            relative = os.path.relpath(os.path.join(path, member.path), root)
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
    return directory_content(on_disk).model_copy(update={"members": list(members.values())}), root
