"""Lets a rank find the writers of its run without listing them, which costs more with each rank.

The first rank of an attempt lists the run's events and publishes what it found. Each rank that
joins afterwards looks up its own part of that, and leaves a note of itself.

    claims/roster                         a line of JSON, then the event files in order of rank
    claims/<launch>.joined.<rank>.<n>     the n-th writer that joined the launch as that rank
    claims/<launch>.followed              a later launch has begun

A roster is used only while its author runs, no later launch has begun, and run.json is unchanged.
Otherwise the caller lists the events, so any of these files may be missing.
"""

import bisect
import contextlib
import itertools
import json
import os
import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from provtrack._format.atomic import write_unsynced
from provtrack._format.events import Process
from provtrack._format.paths import Role, RunPaths, WriterId
from provtrack._format.sharing import make_folder, share
from provtrack._recorder.partial_record import list_event_files
from provtrack._storage import liveness
from provtrack._storage.writers import EventFiles, WriterLog, by_writer

# All lines after the first have this length, so that a rank finds its own by bisection.
_LINE_BYTES = 64
# A reader waits a minute before it gives up a writer. Here doubt costs only a listing.
_MAX_SILENCE_S = 3 * liveness.HEARTBEAT_INTERVAL_S
_UNREADABLE = (OSError, ValueError, LookupError, TypeError)


class Roster(NamedTuple):
    """What a process needs to know of a run's writers, in order to join the author's launch."""

    author: WriterId
    attempt: int
    predecessors: set[WriterId]  # one writer of each of the newest launches
    files: EventFiles  # of the ranks that were asked for, in every attempt


def read_roster(paths: RunPaths, ranks: Collection[int] = ()) -> Roster | None:
    """Look up these ranks. Return None if there is no roster, or if it may be out of date."""
    try:
        with open(_roster_file(paths), "rb") as file:
            header = json.loads(file.readline())
            author = _writer(header["author"])
            if not _is_current(paths, author, header):
                return None
            files = by_writer(_names_of(ranks, file, header["n_files"]))
        for rank in ranks:
            for writer in joined_as(paths, author.launch, rank):
                if not paths.event_file(writer).exists():  # its start may have failed
                    return None
                files.setdefault(writer, [paths.event_file(writer).name])
        return Roster(author, header["attempt"], set(map(_writer, header["predecessors"])), files)
    except _UNREADABLE:
        return None


def files_of_ranks(paths: RunPaths, ranks: Collection[int]) -> EventFiles:
    """Name the event files of these ranks and their supervisors, in every attempt."""
    roster = read_roster(paths, ranks)
    files = roster.files if roster else list_event_files(paths)
    return {w: names for w, names in files.items() if w.rank in ranks and w.role in "rs"}


def read_log(paths: RunPaths, writer: WriterId) -> WriterLog:
    """Read all the event files of one writer."""
    roster = read_roster(paths, [writer.rank])
    files = roster.files if roster and writer in roster.files else list_event_files(paths)
    return WriterLog(paths, writer, files.get(writer, []))


def joined_as(paths: RunPaths, launch: str, rank: int) -> Iterator[WriterId]:
    """Yield the writers that have left a note for this rank. Raise ValueError if one is partial."""
    for note in _notes(paths, launch, rank):
        try:
            name = note.read_text(encoding="ascii")
        except FileNotFoundError:
            return
        yield _writer(name)


def has_joined(paths: RunPaths, launch: str, role: Role, rank: int) -> bool:
    """Return True if a note proves that the launch has such a writer. False proves nothing."""
    with contextlib.suppress(OSError, ValueError):
        noted = joined_as(paths, launch, rank)
        return any(writer.role == role and paths.event_file(writer).exists() for writer in noted)
    return False


def note_joined(paths: RunPaths, writer: WriterId) -> None:
    """Leave the note of a writer, before it has any other file."""
    make_folder(paths.claims, parents=True)
    for note in _notes(paths, writer.launch, writer.rank):
        with contextlib.suppress(FileExistsError), open(note, "x", encoding="ascii") as file:
            share(note)
            file.write(str(writer))
            return


def note_followed(paths: RunPaths, launch: str) -> None:
    """Put an earlier launch's roster out of date, even if it is yet to be published."""
    make_folder(paths.claims, parents=True)
    with contextlib.suppress(FileExistsError):
        _followed_file(paths, launch).touch(exist_ok=False)


def is_note(claim: Path) -> bool:
    """Tell whether a file in claims/ says who has joined, and so must outlast a launch's tasks."""
    return ".joined." in claim.name


def publish(paths: RunPaths, roster: Roster) -> None:
    """Publish a roster of all ranks, unless a peer has done so or is doing so. It never raises."""
    present = read_roster(paths)
    if present is not None and present.author.launch == roster.author.launch:
        return
    claim = paths.claims / f"{roster.author.launch}.roster"
    with contextlib.suppress(OSError):
        claim.touch(exist_ok=False)
        try:
            write_unsynced(_roster_file(paths), _encode(paths, roster))
        finally:
            claim.unlink()


def withdraw(paths: RunPaths, author: WriterId | None = None) -> None:
    """Remove the roster, or only that of one author. It never raises."""
    with contextlib.suppress(*_UNREADABLE):
        if author is not None:
            with open(_roster_file(paths), "rb") as file:
                if json.loads(file.readline())["author"] != str(author):
                    return
        _roster_file(paths).unlink()


def _encode(paths: RunPaths, roster: Roster) -> bytes:
    lines = [
        name.encode().ljust(_LINE_BYTES - 1) + b"\n"
        for writer in sorted(roster.files, key=lambda writer: writer.rank)
        for name in roster.files[writer]
        if name.isascii() and len(name) < _LINE_BYTES
    ]
    header = {
        "author": str(roster.author),
        "process": liveness.this_process().model_dump(),
        "time": time.time(),
        "summary": _summary_stamp(paths),
        "attempt": roster.attempt,
        "predecessors": sorted(map(str, roster.predecessors)),
        "n_files": len(lines),
    }
    return b"".join([json.dumps(header).encode(), b"\n", *lines])


def _is_current(paths: RunPaths, author: WriterId, header: dict[str, Any]) -> bool:
    if liveness.is_alive(Process(**header["process"])) is False:
        return False
    heartbeat = liveness.last_heartbeat(paths.heartbeat(author))
    if heartbeat is None and paths.event_file(author).exists():
        return False
    seen_s = header["time"] if heartbeat is None else heartbeat.timestamp()
    return bool(
        abs(time.time() - seen_s) < _MAX_SILENCE_S
        and header["summary"] == _summary_stamp(paths)
        and not _followed_file(paths, author.launch).exists()
    )


def _summary_stamp(paths: RunPaths) -> list[int] | None:
    """Identify run.json, which even a release that keeps no roster writes when an attempt ends."""
    try:
        status = paths.summary.stat()
    except FileNotFoundError:
        return None
    return [status.st_size, status.st_mtime_ns]


def _names_of(ranks: Iterable[int], file: BinaryIO, n_files: int) -> Iterator[str]:
    first_byte = file.tell()
    if os.fstat(file.fileno()).st_size != first_byte + n_files * _LINE_BYTES:
        raise ValueError("the roster is cut short")

    def name_at(index: int) -> str:
        file.seek(first_byte + index * _LINE_BYTES)
        return file.read(_LINE_BYTES).decode("ascii").rstrip()

    def rank_at(index: int) -> int:
        return _writer(name_at(index)).rank

    for rank in ranks:
        index = bisect.bisect_left(range(n_files), rank, key=rank_at)
        while index < n_files and rank_at(index) == rank:
            yield name_at(index)
            index += 1


def _writer(name: str) -> WriterId:
    writer = WriterId.of(name) if isinstance(name, str) else None
    if writer is None:
        raise ValueError(f"{name!r} names no writer")
    return writer


def _notes(paths: RunPaths, launch: str, rank: int) -> Iterator[Path]:
    return (paths.claims / f"{launch}.joined.{rank}.{number}" for number in itertools.count())


def _roster_file(paths: RunPaths) -> Path:
    return paths.claims / "roster"


def _followed_file(paths: RunPaths, launch: str) -> Path:
    return paths.claims / f"{launch}.followed"
