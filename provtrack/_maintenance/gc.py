"""Frees the space of objects that no run and no alias needs."""

import contextlib
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from provtrack._format.paths import StorePaths, names_in
from provtrack._maintenance.edit import REMOVED_PREFIX
from provtrack._storage.retention import move_to_trash, needed_by_store, take_back
from provtrack._storage.run import RunRecord

GRACE_S = 24 * 3600
_DIGEST_CACHE_S = 90 * GRACE_S  # after which a file that is still in use is hashed once more


@dataclass(frozen=True)
class GcResult:
    """What `Store.gc` did or, in a dry run, would do.

    Attributes:
        trashed: How many objects were moved to the trash.
        trashed_bytes: Their total size.
        purged: How many objects were deleted from the trash for good.
        purged_bytes: Their total size.
        waiting_bytes: The size of what stays in the trash until a later `gc`.
        held_by: The id of a live run that kept `now=True` from emptying the trash, or None.
    """

    trashed: int
    trashed_bytes: int
    purged: int
    purged_bytes: int
    waiting_bytes: int
    held_by: str | None


def collect_garbage(store: StorePaths, *, now: bool, dry_run: bool) -> GcResult:
    """Move unreferenced objects to the trash, look again, and purge what has lain there a day.

    A writer records its reference before it checks that the object is there, so either the
    second look sees the reference or the writer sees the object gone, and takes it back.
    """
    moved = _trash_unreferenced(store, dry_run=dry_run)
    # This comes before the second look, so that a writer that ends in between has by then
    # recorded its references.
    held_by = _run_with_a_writer(store) if now else None
    referenced = needed_by_store(store)
    if not dry_run:
        take_back(store, referenced)
    purged, waiting = [], []
    for digest in names_in(store.trash):
        path = store.trashed_object(digest)
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            if digest in referenced:
                continue
            if _is_old(status) or (now and held_by is None):
                if not dry_run:
                    path.unlink()
                purged.append(status.st_size)
            else:
                waiting.append(status.st_size)
    if not dry_run:
        _delete_leftovers(store, referenced, at_once=now and held_by is None)
    trashed = [size for digest, size in moved.items() if digest not in referenced]
    return GcResult(len(trashed), sum(trashed), len(purged), sum(purged), sum(waiting), held_by)


def damaged_runs(store: StorePaths) -> list[str]:
    """Return the runs that have lost events, and so perhaps the only reference to an object."""
    damaged = []
    for run_id in sorted(names_in(store.runs)):
        record = RunRecord(store.run(run_id))
        # Every writer but an editor begins with a start event.
        if record.damage or any(w.id.role != "e" and not w.start for w in record.writers.values()):
            damaged.append(run_id)
    return damaged


def _trash_unreferenced(store: StorePaths, *, dry_run: bool) -> dict[str, int]:
    """Return the size of each object that was moved, by its digest."""
    objects = list(store.objects.glob("??/[0-9a-f]*"))
    referenced = needed_by_store(store)
    sizes = {}
    for path in objects:
        if path.name not in referenced and path == store.object(path.name):
            with contextlib.suppress(FileNotFoundError):
                sizes[path.name] = path.stat().st_size
    return sizes if dry_run else {digest: sizes[digest] for digest in move_to_trash(store, sizes)}


def _run_with_a_writer(store: StorePaths) -> str | None:
    for run in map(store.run, names_in(store.runs)):
        for attempt in RunRecord(run).attempts:
            for writer in attempt.writers:
                if writer.is_running or (writer.end and run.heartbeat(writer.id).exists()):
                    return run.id
    return None


def _is_old(status: os.stat_result) -> bool:
    return time.time() - status.st_ctime > GRACE_S  # A rename sets ctime.


def _delete_leftovers(store: StorePaths, referenced: set[str], *, at_once: bool) -> None:
    """Delete what interrupted work left behind, and what only removed runs needed."""
    run_ids = set(names_in(store.runs))
    unused = [path for path in store.jobs.glob("*/*") if path.suffix[1:] not in run_ids]
    # Only these folders are searched, since the user's own files may lie beside them.
    for folder in (store.runs, store.objects, store.aliases, store.jobs, store.cache):
        for pattern in (".*.tmp", "*/.*.tmp", "*/*/.*.tmp"):
            unused += folder.glob(pattern)
    directories = store.cache / "directories"
    of_runs = [*store.cache.glob("summaries/*"), *store.cache.glob("rollups/*")]
    unneeded = {path for path in of_runs if path.name not in run_ids}
    unneeded |= {directories / name for name in names_in(directories) if name not in referenced}
    for path in [*unused, *unneeded]:
        with contextlib.suppress(FileNotFoundError):
            if _is_old(path.stat()) or (at_once and path in unneeded):
                _delete(path)
    for path in store.cache.glob("digests/*"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > _DIGEST_CACHE_S:
                _delete(path)
    for path in store.runs.glob(f"{REMOVED_PREFIX}*"):
        _delete(path)


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
