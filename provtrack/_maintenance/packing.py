"""Gathers the files of the writers that are over into a few packs, for inode quotas.

It is safe to stop at any point: a pack is complete and on disk before a file in it is unlinked.
"""

import contextlib
import itertools
import os
import shutil
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from provtrack._errors import StoreError
from provtrack._format import packs
from provtrack._format.atomic import publishing
from provtrack._format.pack_list import update_pack_list
from provtrack._format.paths import RECORD_FOLDERS, RunPaths, WriterId, loose_names, random_hex
from provtrack._format.sharing import make_folder, share
from provtrack._storage import liveness
from provtrack._storage.run import RunRecord
from provtrack._storage.writers import WriterLog

MIN_FILES = 100
# Packing needs free space for one pack, so a large run gets several.
_MIN_PACK_BYTES = 1 << 30
_MAX_FULL_PACKS = 32
# After this long without a sign, a process that has recorded its end has nothing more to write.
_QUIET_S = 600
_EDITOR_QUIET_S = 60
# The last rank to end goes on to compact what others left. Several may each think they are last.
_LAST_TO_END = 4


class _File(NamedTuple):
    """A loose file, as it was when it was listed."""

    writer: WriterId
    name: str  # with its folder
    size_bytes: int


def pack(paths: RunPaths, *, force: bool = False, own: WriterId | None = None) -> int:
    """Pack a run that has many files, and return how many were packed.

    `own` is an editor that the caller has done with. With `force`, a writer that has no end and
    shows no sign of life counts as over.
    """
    if packs.pack_names(paths.root):
        paths.store.mark_as_packed()  # the run's folder may have been copied into this store
        update_pack_list(paths.root)
        _delete_merged_packs(paths)
    if sum(len(folders) + len(files) for _, folders, files in os.walk(paths.root)) < MIN_FILES:
        return 0
    record = RunRecord(paths)
    over = _writers_that_are_over(record, force=force)
    over.update(writer for writer in record.writers if writer == own)
    files = list(_loose_files(record, over))
    _delete_leftovers(record, over)
    if not files:
        return 0
    paths.store.mark_as_packed()
    make_folder(paths.packs)
    total_bytes = sum(file.size_bytes for file in files) + sum(_pack_sizes(paths).values())
    max_bytes = max(_MIN_PACK_BYTES, total_bytes // _MAX_FULL_PACKS)
    for batch in _batches(files, max_bytes):
        _pack_batch(paths, batch, max_bytes)
    return len(files)


def _writers_that_are_over(record: RunRecord, *, force: bool) -> set[WriterId]:
    ends = sorted((log.end.time, log.id) for log in record.writers.values() if log.end)
    last_to_end = {writer for _, writer in ends[-_LAST_TO_END:]}

    def is_over(log: WriterLog) -> bool:
        if not log.was_read:
            return False
        if log.id.role == "e":
            return _age_s(record.paths.event_file(log.id)) > _EDITOR_QUIET_S
        if log.end is None:
            return log.provably_dead or (force and not log.is_running)
        beat = liveness.last_heartbeat(record.paths.heartbeat(log.id))
        if beat is None and log.id not in last_to_end:
            return True
        is_alive = liveness.is_alive(log.start.process) if log.start else None
        if is_alive is False or (force and is_alive is None):
            return True
        if beat is not None and is_alive:
            return False
        return time.time() - max(log.end.time, beat or log.end.time).timestamp() > _QUIET_S

    return {writer for writer, log in record.writers.items() if is_over(log)}


def _loose_files(record: RunRecord, over: set[WriterId]) -> Iterator[_File]:
    """List what may be packed. A journal that is left is damaged, and stays where it shows."""
    for folder in (*RECORD_FOLDERS, "heartbeats"):
        for name in loose_names(record.paths.root / folder):
            writer = WriterId.of(name)
            if writer is None or writer not in over or not packs.can_hold(f"{folder}/{name}"):
                continue
            with contextlib.suppress(FileNotFoundError):
                size_bytes = os.stat(f"{record.paths.root}/{folder}/{name}").st_size
                if size_bytes or not _awaits_exit_code(record.writers[writer], name):
                    yield _File(writer, f"{folder}/{name}", size_bytes)


def _awaits_exit_code(log: WriterLog, name: str) -> bool:
    """Tell whether a process may yet write to this empty file, as the last thing that it does."""
    if not name.endswith(".exit"):
        return False
    return log.start is None or liveness.is_alive(log.start.process) is not False


def _batches(files: list[_File], max_bytes: int) -> Iterator[list[_File]]:
    """Keep a writer's files together, and put editors after the writers that they speak of."""
    batch: list[_File] = []
    batch_bytes = 0
    in_order = sorted(files, key=lambda file: (file.writer.role == "e", file))
    for _, of_writer in itertools.groupby(in_order, key=lambda file: file.writer):
        if batch_bytes >= max_bytes:
            yield batch
            batch, batch_bytes = [], 0
        for file in of_writer:
            batch.append(file)
            batch_bytes += file.size_bytes
    yield batch


def _pack_batch(paths: RunPaths, files: list[_File], max_bytes: int) -> None:
    sizes = _pack_sizes(paths)
    merged = _packs_to_merge(sizes, sum(file.size_bytes for file in files), max_bytes)
    names = {file.name for file in files}
    for pack_name in merged:
        with contextlib.suppress(FileNotFoundError):  # another `compact` has merged it
            index = packs.read_index(str(paths.packs / pack_name))
            names.update(f"{folder}/{name}" for folder in index for name in index[folder])
    number = max((int(name.partition("-")[0]) for name in sizes), default=0) + 1
    with publishing(paths.packs / f"{number:08d}-{random_hex(16)}.zip") as temporary:
        packed_sizes = _write_archive(paths, sorted(names), temporary)
        share(temporary)
    update_pack_list(paths.root)
    for file in files:
        with contextlib.suppress(FileNotFoundError):
            path = f"{paths.root}/{file.name}"
            # A file that has grown after all stays, and readers prefer it.
            if os.stat(path).st_size == packed_sizes.get(file.name):
                os.unlink(path)
    for pack_name in merged:
        (paths.packs / pack_name).unlink(missing_ok=True)


def _packs_to_merge(sizes: dict[str, int], new_bytes: int, max_bytes: int) -> list[str]:
    """Choose the newest packs that are not much larger than what follows, so that few are left."""
    merged = []
    for name in reversed(sizes):
        # A zip has about 200 bytes of its own for each file, which the floor allows for.
        if sizes[name] >= max_bytes or sizes[name] > max(2 * new_bytes, 1 << 20):
            break
        merged.append(name)
        new_bytes += sizes[name]
    return merged


def _write_archive(paths: RunPaths, names: list[str], to: Path) -> dict[str, int]:
    """Write the files as readers see them now, and return their sizes."""
    now = time.localtime()[:6]
    with zipfile.ZipFile(to, "x") as archive:
        for name in names:
            member = zipfile.ZipInfo(name, now)
            member.external_attr = 0o644 << 16
            try:
                source = packs.open_file(f"{paths.root}/{name}")
            except FileNotFoundError:  # an empty .fault file, or a heartbeat, has been deleted
                continue
            with source:
                member.file_size = source.seek(0, os.SEEK_END)
                source.seek(0)
                with archive.open(member, "w") as target:
                    shutil.copyfileobj(source, target)
        archive.comment = packs.index_checksum(archive.infolist())
        sizes = {member.filename: member.file_size for member in archive.infolist()}
    with zipfile.ZipFile(to) as archive:
        if archive.testzip() is not None:
            raise StoreError(f"A pack in {paths.packs} did not read back. Check the disk.")
    return sizes


def _pack_sizes(paths: RunPaths) -> dict[str, int]:
    sizes = {}
    for name in packs.pack_names(paths.root):
        with contextlib.suppress(FileNotFoundError):  # another `compact` has merged it
            sizes[name] = (paths.packs / name).stat().st_size
    return sizes


def _delete_merged_packs(paths: RunPaths) -> None:
    """Delete the packs whose files are all in later ones, as after a kill during a merge."""
    names, contents = packs.pack_names(paths.root), packs.contents(paths.root)
    in_use = {member.pack for members in contents.values() for member in members.values()}
    for name in set(names).difference(map(os.path.basename, in_use)):
        (paths.packs / name).unlink(missing_ok=True)


def _delete_leftovers(record: RunRecord, over: set[WriterId]) -> None:
    """Delete what only running writers need, and the temporary files of stopped ones."""
    paths = record.paths
    # Listed again, since a rank may have joined while the events were read.
    live = {writer.launch for writer in paths.writers() - over}
    launches = {writer.launch for writer in over} - live
    unneeded = [paths.claims / n for n in loose_names(paths.claims) if n[:10] in launches]
    unneeded += [paths.spool / n for n in loose_names(paths.spool) if WriterId.of(n) in over]
    temporary = [*paths.root.glob(".*.tmp"), *paths.root.glob("*/.*.tmp")]
    unneeded += [path for path in temporary if _age_s(path) > _QUIET_S]
    for path in unneeded:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def _age_s(path: Path) -> float:
    try:
        return time.time() - path.stat().st_mtime
    except FileNotFoundError:
        return 0.0
