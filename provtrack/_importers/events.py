"""Writes a draft's events. They tell what the source tells, and nothing of this machine."""

import itertools
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from provtrack._format.atomic import sync, write_atomically
from provtrack._format.events import (
    Artifact,
    End,
    Event,
    Member,
    Notice,
    Params,
    Process,
    Rewind,
    Start,
)
from provtrack._format.lines import encode_event
from provtrack._format.manifest import encode_manifest
from provtrack._format.paths import StorePaths
from provtrack._importers.draft import FIRST_POINT_SEQ, Draft, RankBuffer
from provtrack._importers.source import as_input, content_of, sizes_under
from provtrack._probes.redaction import Redactor
from provtrack._probes.tree import list_tree
from provtrack._recorder.calls.params import flat_params
from provtrack._recorder.disk.artifacts import MAX_COPIED_BYTES
from provtrack._recorder.disk.objects import Objects
from provtrack._version import __version__

LAUNCHER = "import"
_NO_PROCESS = Process(pid=1, pid_space="", started="")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_INLINE_MEMBERS = 1000


def write_events(draft: Draft, store: StorePaths, run_id: str, sources: list[Artifact]) -> None:
    """Also copies the draft's artifacts into the store."""
    redactor, objects = Redactor(), Objects(store, sync)
    params = flat_params(draft.params, redactor)
    last_attempt = max((attempt for attempt, _ in draft.lanes), default=0)
    files: dict[tuple[int, int], list[Artifact]] = {}
    for rank, event, path in draft.artifacts:
        draft.lane(last_attempt, rank)
        kept = event if path is None else _copied(draft, event, path, store, objects)
        files.setdefault((last_attempt, rank), []).append(_listed_apart(kept, objects))
    if not draft.lanes:
        draft.lane(0, 0)
    first = min(draft.lanes)

    draft.paths.events.mkdir()
    for (attempt, rank), lane in draft.lanes.items():
        started, ended = _span(draft, lane)
        before: list[Event] = [
            Start(
                run_id=run_id,
                experiment=draft.experiment,
                name=draft.name,
                parent=draft.parent,
                tags=draft.tags,
                world_size=1 + max(r for a, r in draft.lanes if a == attempt),
                launcher=LAUNCHER,
                host=draft.host or "unknown",
                user=draft.user,
                process=_NO_PROCESS,
                provtrack_version=__version__,
            )
        ]
        if attempt in draft.rewinds:
            before.append(Rewind(step=draft.rewinds[attempt]))
        # Ahead of the sources: the points come of those files, and a checkpoint does not.
        before += files.get((attempt, rank), [])
        if (attempt, rank) == first:
            before += [Params(values=params)] if params else []
            before += [_listed_apart(source, objects) for source in sources]
            before += [Notice(message=message) for message in draft.warnings]
        status = draft.status if attempt == last_attempt else "interrupted"
        after = [*lane.compacted, End(status=status, duration_s=(ended - started).total_seconds())]
        numbered: Iterator[tuple[int, Event]] = itertools.chain(
            enumerate(before), enumerate(after, FIRST_POINT_SEQ + draft.points)
        )
        lines = []
        for seq, each in numbered:
            is_late = seq >= FIRST_POINT_SEQ or getattr(each, "role", None) == "output"
            timed = each.model_copy(update={"time": ended if is_late else started})
            lines.append(encode_event(timed, lane.id, seq, redactor.text))
        write_atomically(draft.paths.event_file(lane.id), b"".join(lines))


def _span(draft: Draft, lane: RankBuffer) -> tuple[datetime, datetime]:
    """The source's own start and end, if it has them; else those of the points."""
    timed = [lane] if lane.last_us else [each for each in draft.lanes.values() if each.last_us]
    first = min((each.first_us for each in timed), default=draft.modified_us)
    is_first = lane.id.generation == draft.lanes[min(draft.lanes)].id.generation
    started = (draft.started_us if is_first else None) or first
    ended = draft.ended_us or max((each.last_us for each in timed), default=started)
    return (
        _EPOCH + timedelta(microseconds=started),
        _EPOCH + timedelta(microseconds=max(started, ended)),
    )


def _copied(
    draft: Draft, event: Artifact, path: Path, store: StorePaths, objects: Objects
) -> Artifact:
    try:
        if sum(sizes_under(path).values()) > MAX_COPIED_BYTES:
            draft.warn(f"{path} is over 1 GiB, so it is recorded as a reference and not copied.")
            return event.model_copy(update={"content": as_input(path).content})
        members = []
        for name in sorted(list_tree(path, str(store.root.resolve())).files):
            with open(path / name, "rb") as file:
                sha256, size_bytes = objects.put(file, lambda: None)
            members.append(Member(path=name, sha256=sha256, size_bytes=size_bytes))
    except (FileNotFoundError, PermissionError) as error:
        draft.warn(f"{path} is recorded without its bytes: {error.strerror}.")
        return event
    content = content_of(members, is_directory=event.is_directory)
    return event.model_copy(update={"content": content, "stored": True})


def _listed_apart(event: Artifact, objects: Objects) -> Artifact:
    if event.content is None or len(event.content.members or []) <= _MAX_INLINE_MEMBERS:
        return event
    objects.put_bytes(encode_manifest(event.content.members or []))
    return event.model_copy(update={"content": event.content.model_copy(update={"members": None})})
