"""Decides which run and which attempt this process writes to, without waiting for any other."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from provtrack._errors import NotFoundError, RunStateError, short_repr, warn
from provtrack._format.events import Joining
from provtrack._format.paths import (
    Role,
    RunPaths,
    StorePaths,
    WriterId,
    names_in,
    random_hex,
    stable_hex,
)
from provtrack._format.sharing import make_folder
from provtrack._probes.launcher.placement import Placement
from provtrack._recorder.lifecycle import roster
from provtrack._recorder.lifecycle.meeting import meet, warn_alone
from provtrack._recorder.partial_record import RunListing, list_event_files
from provtrack._storage.launches import counted_launch
from provtrack._storage.liveness import is_alive, uptime_s
from provtrack._storage.writers import EventFiles, WriterLog

Resume = Literal["auto", "allow", "must", "never"]

_MAX_PREDECESSORS = 16
_MAX_RANKS_READ = 64
# How many runs this process has started in each launch, so that the next gets an id of its own.
_ordinals: dict[tuple[str, str, int], Iterator[int]] = {}


class _Marker(NamedTuple):
    """A file of `JobRuns`. `is_earlier` says that an earlier start of the job left it."""

    start: int
    is_earlier: bool
    launch: str
    signature: str
    run_id: str
    path: Path

    def looks_like(self, other: "_Marker") -> bool:
        """Return whether `other` is another run of this start, with nothing to tell them apart."""
        return (
            self.run_id != other.run_id
            and self.signature == other.signature
            and (self.path.parent, self.start) == (other.path.parent, other.start)
        )


class _Seen(NamedTuple):
    """What a process has learnt of its run's writers, from a listing or from the roster."""

    writers: set[WriterId]  # ranks and supervisors; a roster gives only those that matter here
    files: EventFiles
    attempt: int | None  # the number that the roster gives, or None after a listing


class Joined(NamedTuple):
    """The run and the attempt that a process has joined, and its new writer's id."""

    paths: RunPaths
    writer: WriterId
    attempt: int
    joining: Joining


def join(
    store: StorePaths,
    place: Placement,
    *,
    experiment: str,
    run_id: str | None,
    resume: Resume,
    signature: str,
    role: Role = "r",
) -> Joined:
    """Choose the run and attempt as every other rank of this launch will.

    `signature` tells this run from the job's others after a restart. `resume` is enforced here.
    """
    meeting = None
    if place.token is None and run_id is None and place.address is not None:
        meeting = meet(store, place.address, place.rank)
    if place.token is None and run_id is not None:
        joined = _join_without_token(store.run(run_id), place, resume, role)
    else:
        if meeting is not None:
            place = dataclasses.replace(place, token=meeting.token, agree=meeting.agree)
        joined = _join_by_token(store, place, experiment, run_id, resume, signature, role)
    if meeting is not None:
        meeting.announce(joined.paths, joined.writer)

    # A supervisor of one process cannot tell whether its command is one node of a job.
    is_unsure = meeting is not None or place.is_token_local or (role, place.world_size) == ("s", 1)
    if place.token is None and run_id is None and (place.world_size or place.rank):
        is_unsure = True
        warn_alone(joined.writer)
    known = {"counters": place.counters, "may_be_apart": is_unsure and run_id is None}
    return joined._replace(joining=joined.joining.model_copy(update=known))


def _join_by_token(
    store: StorePaths,
    place: Placement,
    experiment: str,
    run_id: str | None,
    resume: Resume,
    signature: str,
    role: Role,
) -> Joined:
    token = place.token or random_hex(16)
    subject = run_id or experiment
    ordinals: Iterator[int] = itertools.count()
    if place.world_size != 1:
        ordinals = _ordinals.setdefault((token, subject, place.rank), ordinals)
    jobs = JobRuns(store, place.jobs, experiment, signature)

    while True:
        ordinal = next(ordinals)
        launch = stable_hex(10, token, subject, ordinal)
        chosen = run_id
        if chosen is None:
            remembered = jobs.run_for(launch, may_resume=resume != "never")
            chosen = remembered or stable_hex(12, "run", token, subject, ordinal)
            if place.agree is not None and place.jobs:  # nodes may each see another store
                chosen = place.agree(f"run/{launch}", chosen)
        paths = store.run(chosen)
        # An earlier process of this launch, such as the first of two scripts, was this rank.
        if roster.has_joined(paths, launch, role, place.rank):
            continue
        seen = _look(paths, launch, place.rank)
        if (launch, role, place.rank) not in {(w.launch, w.role, w.rank) for w in seen.writers}:
            break
    if not any(writer.launch == launch for writer in seen.writers):
        _check_resume(paths, seen, resume, is_named=run_id is not None)
    if run_id is None:
        jobs.remember(launch, chosen)
    is_alone = (role, place.world_size) == ("r", 1)
    return _enter(paths, seen, launch, role, place.rank, place.world_size, is_alone=is_alone)


def join_attempt(paths: RunPaths, launch: str, rank: int, world_size: int | None) -> Joined:
    """Join, as a rank, a run and a launch that this process has been told of."""
    return _enter(paths, _look(paths, launch, rank), launch, "r", rank, world_size)


def _join_without_token(paths: RunPaths, place: Placement, resume: Resume, role: Role) -> Joined:
    """Join the newest attempt if it is of this size and lacks this rank; else begin the next."""
    found = roster.read_roster(paths, [place.rank])
    if found is not None:
        launch, seen = counted_launch(place.world_size, found.author.generation), _from(found)
        is_present = any((w.launch, w.rank) == (launch, place.rank) for w in seen.writers)
        # The roster's author is running, which is all that a supervisor asks.
        if found.author.launch == launch and (role == "s" or not is_present):
            return _enter(paths, seen, launch, role, place.rank, place.world_size)

    seen = _list(paths)
    writers = seen.writers
    newest = max((writer.generation for writer in writers), default=0)
    launch = counted_launch(place.world_size, newest)
    present = {writer.rank for writer in writers if writer.launch == launch}
    # The supervisors of a job's nodes have no numbers: they belong together while it runs.
    is_free = bool(present) and (_is_running(paths) if role == "s" else place.rank not in present)
    if not is_free:
        _check_resume(paths, seen, resume, is_named=True)
        launch = counted_launch(place.world_size, newest + 1)
    elif not any(WriterLog.of_file(paths, w).is_running for w in writers if w.launch == launch):
        # On a node's own store this may be the next attempt, which must capture its code too.
        for claim in paths.claims.glob(f"{launch}.*"):
            if not roster.is_note(claim):
                claim.unlink(missing_ok=True)
    return _enter(paths, seen, launch, role, place.rank, place.world_size)


def _is_running(paths: RunPaths) -> bool:
    attempt = RunListing(paths).newest_attempt()
    return attempt is not None and attempt.status == "running"


def _look(paths: RunPaths, launch: str, rank: int) -> _Seen:
    found = roster.read_roster(paths, [rank])
    return _from(found) if found is not None and found.author.launch == launch else _list(paths)


def _from(found: roster.Roster) -> _Seen:
    return _Seen({found.author, *found.predecessors, *found.files}, found.files, found.attempt)


def _list(paths: RunPaths) -> _Seen:
    files = list_event_files(paths)
    return _Seen({writer for writer in files if writer.role in "rs"}, files, None)


def _enter(
    paths: RunPaths,
    seen: _Seen,
    launch: str,
    role: Role,
    rank: int,
    world_size: int | None,
    *,
    is_alone: bool = False,
) -> Joined:
    """Name the new writer. `is_alone` says that it begins a launch that no peer will look for."""
    generations: dict[str, int] = {}
    for writer in seen.writers:
        generations[writer.launch] = max(writer.generation, generations.get(writer.launch, 0))
    generation = generations.pop(launch, None) or max(generations.values(), default=0) + 1
    attempt = seen.attempt or 1 + sum(other < generation for other in generations.values())
    me = WriterId.new(generation, launch, role, rank)
    earlier = [w for w in seen.writers if w.generation < generation or w.launch == launch]
    one_of_each = _newest({w.launch: w for w in sorted(earlier, reverse=True)}.values())
    after = _newest({*one_of_each, *(writer for writer in earlier if writer.rank == rank)})

    if not is_alone:
        roster.note_joined(paths, me)
    if seen.attempt is None:
        for other, its_generation in generations.items():
            if its_generation == generation - 1:
                roster.note_followed(paths, other)
        if any(other >= generation for other in generations.values()):
            roster.withdraw(paths)  # it is another launch's, and would not show this writer
        elif world_size != 1:
            files = {writer: seen.files[writer] for writer in seen.writers}
            roster.publish(paths, roster.Roster(me, attempt, set(one_of_each), files))
    return Joined(paths, me, attempt, Joining(after=list(map(str, after)), uptime_s=uptime_s()))


def _newest(writers: Iterable[WriterId]) -> list[WriterId]:
    return sorted(writers)[-_MAX_PREDECESSORS:]


def _check_resume(paths: RunPaths, seen: _Seen, resume: Resume, *, is_named: bool) -> None:
    store, exists = paths.store.root, bool(seen.writers)
    if resume == "must" and not exists:
        missing = f"run {paths.id!r}" if is_named else "unfinished run of this job"
        raise NotFoundError(
            f'resume="must" was given, but there is no {missing} in {store}. Pass the run_id of a '
            'run that `provtrack runs` lists, or resume="allow".'
        )
    if resume == "never" and exists:
        raise RunStateError(
            f'Run {paths.id!r} exists in {store}, and resume="never" was given. Use another '
            'run_id, or pass resume="allow" to continue it.'
        )
    if not (exists and is_named):
        return
    ranks, has_finished = _newest_ranks(RunListing(paths, seen.files))
    for rank in ranks:
        start = rank.start
        if rank.end is None and start is not None and is_alive(start.process):
            warn(
                f"Run {paths.id!r} is still being written by process {start.process.pid}. This is "
                "a new attempt beside it; if it is other work, give it another run_id."
            )
            break
    if resume == "auto" and has_finished:
        raise RunStateError(
            f'Run {paths.id!r} in {store} has finished. Pass resume="allow" to add an attempt to '
            "it, or use another run_id."
        )


def _newest_ranks(listing: RunListing) -> tuple[list[WriterLog], bool]:
    """Return ranks of the newest attempt, and whether it has finished.

    One rank that has not finished settles that, so a few are enough for a large job that stopped.
    """
    newest = listing.chain[-1] if listing.chain else []
    ranks = sorted(writer for writer in newest if writer.role == "r")
    if len(ranks) > _MAX_RANKS_READ and all(writer.role != "s" for writer in newest):
        logs = [listing.log(writer) for writer in ranks[:: len(ranks) // _MAX_RANKS_READ + 1]]
        is_plain = all(log.start and log.start.started_by is None for log in logs)
        if is_plain and any(log.summary.status != "finished" for log in logs):
            return logs, False
    attempt = listing.newest_attempt()
    if attempt is None:
        return [], False
    return attempt.ranks or attempt.writers, attempt.status == "finished"


class JobRuns:
    """Remembers which runs a launcher job started, so that a restart or requeue finds them again.

    Each is an empty file, `jobs/<job>/<start number>.<launch>.<signature>.<run id>`. The signature
    is a digest of the run's name, params and command, which tells the trials of one job apart.
    """

    def __init__(
        self, store: StorePaths, jobs: dict[str, int], experiment: str, signature: str
    ) -> None:
        self._store = store
        self._signature = signature
        self._starts = {store.jobs / stable_hex(16, job, experiment): n for job, n in jobs.items()}

    def run_for(self, launch: str, *, may_resume: bool) -> str | None:
        """Return the run that a peer has chosen, else an unfinished one of an earlier start."""
        markers = self._markers() if any(self._starts.values()) else []
        if not markers:
            return None
        for marker in markers:
            if marker.launch == launch:
                return marker.run_id
        earlier = [marker for marker in markers if marker.is_earlier and may_resume]
        # A job with a single run resumes it even though its arguments have changed.
        if len({marker.run_id for marker in earlier}) > 1:
            earlier = [marker for marker in earlier if marker.signature == self._signature]
        earlier.sort(key=lambda marker: marker.path.stat().st_mtime_ns, reverse=True)
        taken = {(marker.path.parent, marker.run_id) for marker in markers if not marker.is_earlier}
        unclear = set()
        for marker in earlier:
            if (marker.path.parent, marker.run_id) in taken:
                continue  # another trial of this start has taken it
            ranks, has_finished = _newest_ranks(RunListing(self._store.run(marker.run_id)))
            if ranks and not has_finished:
                if not any(marker.looks_like(other) for other in earlier):
                    return marker.run_id
                unclear.add(marker.run_id)
        # A peer may have chosen, and even finished, while the runs above were being read.
        for marker in self._markers():
            if marker.launch == launch:
                return marker.run_id
        if unclear:
            warn(
                f"This job left {short_repr(sorted(unclear))} unfinished, among runs with equal "
                "names, params and commands. A new run is started, since it may be another trial. "
                "Give each trial its own name= or params= in start_run, or a run_id."
            )
        return None

    def remember(self, launch: str, run_id: str) -> None:
        for folder, number in self._starts.items():
            make_folder(folder, parents=True)
            (folder / f"{number}.{launch}.{self._signature}.{run_id}").touch()

    def _markers(self) -> list[_Marker]:
        markers = []
        for folder, current_start in self._starts.items():
            for name in names_in(folder):
                match name.split("."):
                    case [number, launch, signature, run_id] if number.isdecimal():
                        start, path = int(number), folder / name
                        markers.append(
                            _Marker(start, start < current_start, launch, signature, run_id, path)
                        )
        return markers
