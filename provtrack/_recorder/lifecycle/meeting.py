"""Lets ranks that share only an address find one another in the store, and warns if they do not.

Later jobs may use the same address, so its launches are numbered. A rank joins the newest if that
lacks this rank and is still alive, and otherwise begins the next. No rank waits for another.

    jobs/<address>/<number>/rank<n>          the run and the writer of that rank
    jobs/<address>/<number>/first            the rank that came first
    jobs/<address>/<number>/<key>/<value>    a value that the ranks have agreed on
"""

import contextlib
import itertools
import math
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from provtrack._errors import warn
from provtrack._format.atomic import temporary_in
from provtrack._format.events import Start
from provtrack._format.paths import RunPaths, StorePaths, WriterId, names_in, random_hex, stable_hex
from provtrack._format.sharing import make_folder, share
from provtrack._storage.attempt_gaps import describe_absent_ranks
from provtrack._storage.liveness import HEARTBEAT_TIMEOUT_S
from provtrack._storage.run import RunRecord
from provtrack._storage.writers import WriterLog

_FIRST_CHECK_S = 300.0
# All the runs of one process are of one launch. The key is the pid, the folder and the rank.
_meetings: dict[tuple[int, Path, int], "Meeting"] = {}
_warned_at_start: set[WriterId] = set()


@dataclass(frozen=True)
class Meeting:
    """One rank's place in one launch at an address."""

    rank_file: Path

    @property
    def token(self) -> str:
        return self.agree("token", random_hex(16))

    def agree(self, key: str, proposal: str) -> str:
        """Return the first value that any rank proposed. It must be fit to name a file."""
        folder = self.rank_file.with_name(stable_hex(16, key))
        candidate = temporary_in(folder.parent)
        make_folder(candidate, parents=True)
        try:
            (candidate / proposal).touch()
            os.rename(candidate, folder)  # this fails if the folder is there and not empty
        except OSError:
            if not names_in(folder):
                raise
        finally:
            shutil.rmtree(candidate, ignore_errors=True)
        return names_in(folder)[0]

    def announce(self, paths: RunPaths, writer: WriterId) -> None:
        """Tell later ranks where to see whether this one is still alive."""
        self.rank_file.write_text(f"{paths.id} {writer}", encoding="ascii")


def meet(store: StorePaths, address: str, rank: int) -> Meeting | None:
    """Take this rank's place at an address. Return None if the store cannot hold the meeting."""
    folder = store.jobs / address
    key = os.getpid(), folder, rank
    try:
        if key not in _meetings:
            _meetings[key] = Meeting(_claim_rank(store, folder, rank))
        return _meetings[key] if _meetings[key].token else None
    except OSError:  # some mounts of buckets cannot rename a folder
        return None


def _claim_rank(store: StorePaths, folder: Path, rank: int) -> Path:
    make_folder(folder, parents=True)
    newest = max((int(name) for name in names_in(folder) if name.isdecimal()), default=0)
    first = newest if _is_alive(store, folder / str(newest)) else newest + 1
    for number in itertools.count(first):
        rank_file = folder / str(number) / f"rank{rank}"
        make_folder(rank_file.parent)
        try:
            rank_file.touch(exist_ok=False)
        except FileExistsError:
            continue
        share(rank_file)
        break
    with contextlib.suppress(OSError), open(rank_file.with_name("first"), "xb") as first_rank:
        share(rank_file.with_name("first"))
        first_rank.write(b"%d" % rank)
    return rank_file


def _is_alive(store: StorePaths, launch: Path) -> bool:
    """Tell whether a rank of this launch is running, or has only just finished."""
    rank_files = _rank_files(launch)
    first = next(rank_files, None)
    if first is None:
        return True
    # Times are those of the filesystem, whose clock is the same for every node.
    probe = temporary_in(launch)
    probe.touch()
    now = probe.stat().st_mtime
    probe.unlink()
    for rank_file in itertools.chain([first], rank_files):
        run_id, _, name = rank_file.read_text(encoding="ascii", errors="replace").partition(" ")
        paths, writer, signs = store.run(run_id), WriterId.of(name), [rank_file]
        if writer is not None:
            log = WriterLog.of_file(paths, writer)
            if log.provably_dead or (log.end is not None and log.end.status != "finished"):
                continue
            signs += [paths.heartbeat(writer), paths.event_file(writer)]
        if any(now - _modified(path) < HEARTBEAT_TIMEOUT_S for path in signs):
            return True
    return False


def _rank_files(launch: Path) -> Iterator[Path]:
    """Yield the file of the first rank to come, and list the others only if they are asked for."""
    with contextlib.suppress(OSError, ValueError):
        first = launch / f"rank{int((launch / 'first').read_bytes())}"
        if first.exists():
            yield first
    yield from (launch / name for name in names_in(launch) if name.startswith("rank"))


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0.0


def warn_alone(writer: WriterId) -> None:
    """Warn a rank that has nothing by which to find the others."""
    _warned_at_start.add(writer)
    warn(
        f"Rank {writer.rank} cannot find the other ranks, so it records a run of its own. Call "
        "start_run after init_process_group, or set PROVTRACK_RUN_ID to one value on all ranks."
    )


class AbsentRanks:
    """Warns, once, a writer whose run lacks ranks that may have gone to other runs."""

    def __init__(self, paths: RunPaths, writer: WriterId, start: Start) -> None:
        self._paths, self._writer = paths, writer
        may_be_apart = start.joining is not None and start.joining.may_be_apart
        self._may_warn = may_be_apart and writer not in _warned_at_start
        self._due = time.monotonic() + _FIRST_CHECK_S

    def is_due(self) -> bool:
        """Return True once, when the others have had time to start. Check at the end too."""
        if not self._may_warn or time.monotonic() < self._due:
            return False
        self._due = math.inf
        return True

    def warn(self) -> None:
        for attempt in RunRecord(self._paths).attempts if self._may_warn else []:
            is_mine = any(log.id == self._writer for log in attempt.writers)
            absent = describe_absent_ranks(attempt) if is_mine else None
            if absent:
                self._may_warn = False
                warn(
                    f"{absent} For one run, set PROVTRACK_RUN_ID to one value on all ranks. If run "
                    f"{self._paths.id} is meant to have one rank, pass world_size=1 to start_run."
                )
