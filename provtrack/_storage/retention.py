"""Which objects a store must keep, and which saves may be released.

A save is released by a `pruned` event. Its bytes then stay only while something else needs them:
another save, another run's input, or an alias.
"""

import contextlib
import functools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import PurePath

from provtrack._errors import StoreError
from provtrack._format.events import AliasTarget, Artifact, Content, Pruned
from provtrack._format.lines import scan_events
from provtrack._format.paths import StorePaths, names_in
from provtrack._format.sharing import make_folder
from provtrack._format.text import unescape
from provtrack._storage.aliases import live_targets
from provtrack._storage.artifacts import ArtifactEntry, call_id, missing_ranks, read_artifacts
from provtrack._storage.objects import (
    manifests_in,
    members_of,
    read_event_files,
    referenced_digests,
)
from provtrack._storage.run import RunRecord
from provtrack._storage.save_series import series_name

Series = list[ArtifactEntry]  # saves that replace one another, oldest first


def has_pruned_saves(event_files: Iterable[bytes]) -> bool:
    return any(b'"type":"pruned"' in data for data in event_files)


def needed_digests(
    store: StorePaths, event_files: Collection[bytes], also_pruned: Collection[str] = ()
) -> set[str]:
    """Find the objects that a run needs: all that it mentions, less those of its pruned saves."""
    if not (also_pruned or has_pruned_saves(event_files)):
        return referenced_digests(store, event_files)
    lines = [line for data in event_files for line in data.splitlines()]
    events = [next(iter(scan_events(line, source=store).events), None) for line in lines]
    pruned = {save for event in events if isinstance(event, Pruned) for save in event.saves}
    pruned.update(also_pruned)
    released, used, others = list[bytes](), list[bytes](), list[bytes]()
    group_of: dict[object, list[bytes]] = {}  # by the id of an artifact's event, and by its ticket
    for event in events:
        if isinstance(event, Artifact):
            group = used if event.role == "input" else others
            group = released if call_id(event) in pruned else group
            group_of[id(event)] = group_of[event.ticket or id(event)] = group
    for line, event in zip(lines, events, strict=True):
        # A line that is damaged, or joined to the next, keeps its objects.
        is_whole = event is not None and line.count(b',"crc":"') == 1
        key = getattr(event, "ticket", None) or id(event)
        (group_of.get(key, others) if is_whole else others).append(line)
    # A run that resumed from its own save does not hold on to it. A manifest stays for lineage.
    inputs = referenced_digests(store, used) - referenced_digests(store, released)
    manifests = {digest for line in released for digest in manifests_in(line)}
    return referenced_digests(store, others) | inputs | manifests


def needed_by_store(
    store: StorePaths, also_pruned: Mapping[str, Collection[str]] | None = None
) -> set[str]:
    """Find every object that a run or an alias needs, or would if some runs' saves were pruned."""
    digests: set[str] = set()
    for run_id in names_in(store.runs):
        files = read_event_files(store.run(run_id)).values()
        digests |= needed_digests(store, files, (also_pruned or {}).get(run_id, ()))
    return digests | aliased_digests(store, live_targets(store))


def aliased_digests(store: StorePaths, targets: Iterable[tuple[str, AliasTarget]]) -> set[str]:
    saves = _aliased_saves(store, targets)
    return {digest for _, save in saves for digest in files_of(store, save.content)}


def _aliased_saves(
    store: StorePaths, targets: Iterable[tuple[str, AliasTarget]]
) -> Iterator[tuple[str, ArtifactEntry]]:
    entries = functools.cache(lambda run_id: read_artifacts(RunRecord(store.run(run_id))))
    for name, target in targets:
        save = save_named_by(target, entries(target.run_id))
        if save is not None:
            yield name, save


def save_named_by(target: AliasTarget, entries: list[ArtifactEntry]) -> ArtifactEntry | None:
    """Find a save by its event, or by its digest, since a new import writes the events anew."""
    by_event = (entry for entry in entries if target.save in entry.call_ids)
    by_digest = (e for e in entries if e.content and e.content.sha256 == target.sha256)
    return next(by_event, None) or next((e for e in by_digest if e.event.role == "output"), None)


def files_of(store: StorePaths, content: Content | None) -> dict[str, int]:
    """Return the size of each file of the content, by its digest. Without a manifest, none."""
    if content is None:
        return {}
    if content.n_files is None:
        return {content.sha256: content.size_bytes}
    with contextlib.suppress(StoreError):
        return {file.sha256: file.size_bytes or 0 for file in members_of(store, content)}
    return {}


def stored_series(record: RunRecord) -> dict[tuple[str, int | None], Series]:
    """Group the saves that the store holds whole, by their series and by the rank that saves it."""
    entries = read_artifacts(record)
    series: dict[tuple[str, int | None], Series] = {}
    for entry, missing in zip(entries, missing_ranks(record, entries), strict=True):
        # A save that seems to lack shards may still be under way, and replaces no other.
        if entry.event.role == "output" and entry.stored and not missing:
            rank = None if entry.event.shard else entry.parts[0].writer.rank
            series.setdefault((series_name(entry.event), rank), []).append(entry)
    return series


def newest(series: Series, count: int) -> Series:
    """Return the saves of the last `count` steps. Those that a later attempt rewound come last."""
    moments: dict[object, Series] = {}
    rewound_first = sorted(series, key=lambda save: save.current)
    for save in reversed(rewound_first):
        step = save.event.step
        # Saves of one step are one moment only under different paths, as for several folds.
        key: object = id(save) if step is None else (save.attempt, step)
        if any(other.path == save.path for other in moments.get(key, ())):
            key = id(save)
        moments.setdefault(key, []).append(save)
    return [save for saves in list(moments.values())[:count] for save in saves]


def still_on_disk(series: Series) -> Series:
    """Return the saves that the script has neither deleted nor written over, and the newest."""
    last_at_path = {save.path: save for save in series}
    kept = [save for path, save in last_at_path.items() if not _is_gone(unescape(path or ""))]
    # If even the newest file is not to be seen, this process may be looking at another disk.
    if _is_gone(unescape(series[-1].path or "")):
        return list(last_at_path.values())
    return kept


def _is_gone(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError) and PurePath(path).is_absolute()
    return False


class Protection:
    """Says which of some runs' saves an alias names, or another run has used."""

    def __init__(self, store: StorePaths, saves: Collection[ArtifactEntry]) -> None:
        self._store = store
        self._aliases = {
            save.call_ids[0]: name for name, save in _aliased_saves(store, live_targets(store))
        }
        self._users: dict[str, list[tuple[str, frozenset[str]]]] = {}  # by the digest of a file
        wanted = {digest for save in saves for digest in files_of(store, save.content)}
        for run_id in names_in(store.runs) if wanted else ():
            files = read_event_files(store.run(run_id)).values()
            has_inputs = any(b'"role":"input"' in data for data in files)
            if has_inputs and not wanted.isdisjoint(referenced_digests(store, files)):
                self._add_uses(RunRecord(store.run(run_id)))

    def _add_uses(self, record: RunRecord) -> None:
        uses = (entry for entry in read_artifacts(record) if entry.event.role == "input")
        for files in {frozenset(files_of(self._store, use.content)) for use in uses}:
            for digest in files:
                self._users.setdefault(digest, []).append((record.paths.id, files))

    def reason(self, run_id: str, save: ArtifactEntry, run_saves: Iterable[ArtifactEntry]) -> str:
        """Say why a save must stay. The answer is empty if nothing holds it."""
        if save.call_ids[0] in self._aliases:
            return f"@{self._aliases[save.call_ids[0]]}"
        files = files_of(self._store, save.content)
        for user, used in (use for digest in files for use in self._users.get(digest, ())):
            if user != run_id and self._is_use_of(used, save, run_saves):
                return f"used by {user}"
        return ""

    def _is_use_of(
        self, used: frozenset[str], save: ArtifactEntry, run_saves: Iterable[ArtifactEntry]
    ) -> bool:
        """A file that other saves share, such as a config, does not say which of them was used."""
        files = frozenset(files_of(self._store, save.content))
        if files <= used:
            return True
        others = (other for other in run_saves if other.content != save.content)
        shared = used & files
        return not any(shared <= files_of(self._store, other.content).keys() for other in others)


def move_to_trash(store: StorePaths, digests: Iterable[str]) -> Iterator[str]:
    """Yield each object that was moved. A writer that needs one after all takes it back."""
    for digest in digests:
        make_folder(store.trash)
        with contextlib.suppress(FileNotFoundError):
            os.replace(store.object(digest), store.trashed_object(digest))
            yield digest


def take_back(store: StorePaths, digests: Iterable[str]) -> None:
    """Move these objects out of the trash, if they are in it."""
    for digest in set(names_in(store.trash)).intersection(digests):
        make_folder(store.object(digest).parent, parents=True)
        with contextlib.suppress(FileNotFoundError):
            os.replace(store.trashed_object(digest), store.object(digest))
