"""Writes a draft's events. They record what the source does, and nothing of this machine."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from provtrack._format.atomic import sync, write_atomically
from provtrack._format.events import Artifact, End, Event, Notice, Params, Process, Rewind, Start
from provtrack._format.lines import encode_event
from provtrack._format.manifest import encode_manifest
from provtrack._format.paths import StorePaths
from provtrack._format.sharing import make_folder
from provtrack._importers.draft import FIRST_POINT_SEQ, Draft, RankBuffer
from provtrack._importers.sniffing import LFS_POINTER, is_lfs_pointer
from provtrack._importers.source import read_content, sizes_under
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
    """Write an event file for each rank and attempt, and copy the artifacts into the store."""
    redactor, objects = Redactor(), Objects(store, sync)
    params = flat_params(draft.params, redactor)
    last_attempt = max((attempt for attempt, _ in draft.buffers), default=0)
    artifacts: dict[tuple[int, int], list[Artifact]] = {}
    for index, (rank, artifact, path) in enumerate(draft.artifacts):
        attempt = draft.artifact_attempts.get(index, last_attempt)
        draft.buffer(attempt, rank)
        kept = artifact if path is None else _copy_artifact(draft, artifact, path, store, objects)
        artifacts.setdefault((attempt, rank), []).append(_with_manifest(kept, objects))
    if not draft.buffers:
        draft.buffer(0, 0)
    first = min(draft.buffers)

    make_folder(draft.paths.events)
    for (attempt, rank), buffer in draft.buffers.items():
        started, ended = _start_and_end(draft, buffer)
        before: list[Event] = [
            Start(
                run_id=run_id,
                experiment=draft.experiment,
                name=draft.name,
                parent=draft.parent,
                tags=draft.tags,
                world_size=1 + max(r for a, r in draft.buffers if a == attempt),
                launcher=LAUNCHER,
                host=draft.host or "unknown",
                user=draft.user,
                process=_NO_PROCESS,
                provtrack_version=__version__,
            ).model_copy(update=buffer.start),
            *buffer.events,
        ]
        if attempt in draft.rewinds:
            before.append(Rewind(step=draft.rewinds[attempt]))
        # These go before the sources, since the points derive from those and a checkpoint does not.
        before += artifacts.get((attempt, rank), [])
        if (attempt, rank) == first:
            before += [Params(values=params)] if params else []
            before += [_with_manifest(source, objects) for source in sources]
            before += [Notice(message=message) for message in draft.warnings]
        status = draft.status if attempt == last_attempt else "interrupted"
        after = [
            *buffer.compacted,
            End(status=status, duration_s=(ended - started).total_seconds()).model_copy(
                update=buffer.end
            ),
        ]
        lines = []
        for seq, event in [*enumerate(before), *enumerate(after, FIRST_POINT_SEQ + draft.points)]:
            is_output = isinstance(event, Artifact) and event.role == "output"
            time = ended if is_output or seq >= FIRST_POINT_SEQ else started
            is_timed = "time" in event.model_fields_set
            timed = event if is_timed else event.model_copy(update={"time": time})
            lines.append(encode_event(timed, buffer.id, seq, redactor.text))
        write_atomically(draft.paths.event_file(buffer.id), b"".join(lines))


def _start_and_end(draft: Draft, buffer: RankBuffer) -> tuple[datetime, datetime]:
    """Return the start and end that the source records, or else the times of the points."""
    candidates = [buffer] if buffer.last_us else draft.buffers.values()
    timed = [candidate for candidate in candidates if candidate.last_us]
    started = min((other.first_us for other in timed), default=draft.modified_us)
    is_first_attempt = buffer.id.generation == draft.buffers[min(draft.buffers)].id.generation
    if is_first_attempt and draft.started_us:
        started = draft.started_us
    ended = draft.ended_us or max((other.last_us for other in timed), default=started)
    ended = max(started, ended)
    return _EPOCH + timedelta(microseconds=started), _EPOCH + timedelta(microseconds=ended)


def _copy_artifact(
    draft: Draft, event: Artifact, path: Path, store: StorePaths, objects: Objects
) -> Artifact:
    try:
        if path.is_file() and is_lfs_pointer(path):
            draft.warn(f"{event.name} is recorded without its bytes. {LFS_POINTER}")
            return event.model_copy(update={"content": None})
        sizes = sizes_under(path)
        if sum(sizes.values()) > MAX_COPIED_BYTES:
            draft.warn(f"{path} is over 1 GiB, so it is recorded as a reference and not copied.")
            return event.model_copy(update={"content": read_content(path, sizes)})
        content = read_content(path, list_tree(path, str(store.root.resolve())).files, objects.put)
    except (FileNotFoundError, PermissionError) as error:
        draft.warn(f"{path} is recorded without its bytes: {error.strerror}.")
        return event
    return event.model_copy(update={"content": content, "stored": True})


def _with_manifest(event: Artifact, objects: Objects) -> Artifact:
    """Move a long list of files out of the event, into an object of its own."""
    if event.content is None or len(event.content.members or []) <= _MAX_INLINE_MEMBERS:
        return event
    objects.put_bytes(encode_manifest(event.content.members or []))
    return event.model_copy(update={"content": event.content.model_copy(update={"members": None})})
