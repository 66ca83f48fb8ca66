"""Runs every check on a run, and checks the stored objects."""

import contextlib
from collections.abc import Iterator

from provtrack._errors import StoreError
from provtrack._format.events import Code, KeptText
from provtrack._format.packs import PACKS, DamagedPackError, pack_names
from provtrack._format.paths import RunPaths, StorePaths, names_in
from provtrack._format.tables import TABLES
from provtrack._storage.aliases import live_targets, read_aliases
from provtrack._storage.artifacts import read_artifacts
from provtrack._storage.gaps import read_gaps
from provtrack._storage.objects import members_of, read_event_files
from provtrack._storage.retention import aliased_digests, has_pruned_saves, needed_digests
from provtrack._storage.run import RunRecord, fingerprint
from provtrack._verify.digest import run_digest
from provtrack._verify.files import Hasher, parts_of
from provtrack._verify.findings import Finding, VerifiedRun, unreadable
from provtrack._verify.records import RecordCheck, check_derived
from provtrack._verify.references import ReferenceCheck

_MAX_PASSES = 3
_FOLDERS = ("events", "journal", *TABLES)


def has_records(paths: RunPaths) -> bool:
    """Return whether anything is left of a run. Other commands see only one that has events."""
    paths.refresh()
    if paths.summary.exists() or pack_names(paths.root):
        return True
    return any(names_in(paths.root / folder) for folder in _FOLDERS)


class Verifier:
    """Checks the runs of one store. It writes nothing, and allows for a live run's writes."""

    def __init__(self, store: StorePaths, hasher: Hasher, *, store_only: bool) -> None:
        self._store, self._hasher, self._store_only = store, hasher, store_only
        self._checked_objects: set[str] = set()

    def check_run(self, paths: RunPaths) -> VerifiedRun:
        try:
            record, digests, findings = self._check_records(paths)
        except DamagedPackError as error:
            return VerifiedRun(
                paths.id, None, [Finding("changed", "record", PACKS, str(error))], None, {}
            )
        except StoreError as error:
            newer_format = Finding("unverifiable", "record", ".", str(error))
            return VerifiedRun(paths.id, None, [newer_format], None, {})
        objects = _objects_of(record)
        self._checked_objects.update(objects)
        for sha256, description in objects.items():
            findings += _check_object(self._store, sha256, description, self._hasher)
        before, findings = findings, self._with_pruning(paths, findings)
        n_objects = len(objects) - len(set(before).difference(findings))  # some have been freed
        is_damaged = any(finding.is_damage for finding in findings)
        digest = None if is_damaged or record.status == "running" else run_digest(digests)
        checked = {"records": len(digests), "objects": n_objects, "references": 0}
        if not self._store_only:
            references = ReferenceCheck(record, self._hasher)
            findings += references.findings
            checked["references"] = references.n_checked
        return VerifiedRun(paths.id, record.status, findings, digest, checked, read_gaps(record))

    def _with_pruning(self, paths: RunPaths, findings: list[Finding]) -> list[Finding]:
        """Add the pruned saves. The run is read again, since it may have been pruned meanwhile."""
        files = read_event_files(paths).values()
        if not has_pruned_saves(files):
            return findings
        store, pruned = self._store, []
        needed = needed_digests(store, files)
        with contextlib.suppress(StoreError):  # `check_aliases` reports a damaged one
            targets = [each for each in live_targets(store) if each[1].run_id == paths.id]
            needed |= aliased_digests(store, targets)
        for save in read_artifacts(RunRecord(paths)):
            if save.pruned is not None and save.content is not None:
                step = "" if save.event.step is None else f" of step {save.event.step}"
                detail = f"output {save.event.name}{step}, on {save.pruned.time:%Y-%m-%d}"
                pruned.append(Finding("pruned", "object", _place(save.content.sha256), detail))
        places = set(map(_place, needed))
        return pruned + [
            finding
            for finding in findings
            if (finding.state, finding.place) != ("missing", "object") or finding.path in places
        ]

    def check_aliases(self) -> Iterator[Finding]:
        for log in read_aliases(self._store):
            for writer in log.damaged:
                path = f"aliases/{log.folder.name}/{writer}.jsonl"
                yield Finding("changed", "record", path, f"a move of @{log.name}: set it again")

    def check_other_objects(self) -> Iterator[Finding]:
        """Check the objects of no run so far. A run that saves the same bytes will rely on them."""
        remedy = "no run refers to it, so delete it"
        for sha256 in _all_objects(self._store):
            if sha256 not in self._checked_objects:
                findings = _check_object(self._store, sha256, remedy, self._hasher)
                # An object that is missing here was taken by `gc` after the listing.
                yield from (finding for finding in findings if finding.state != "missing")

    def _check_records(self, paths: RunPaths) -> tuple[RunRecord, dict[str, str], list[Finding]]:
        """Return the run, the digests of its records, and the worst finding for each file.

        A run that ends or is compacted while it is read may look torn, so it is then read again.
        """
        for _ in range(_MAX_PASSES):
            before = fingerprint(paths)
            record = RunRecord(paths)
            check = RecordCheck(record, self._hasher)
            findings = [*check.findings, *check_derived(record)]
            worst: dict[str, Finding] = {}
            for finding in sorted(findings, key=lambda finding: not finding.is_damage):
                worst.setdefault(finding.path, finding)
            is_damaged = any(finding.is_damage for finding in findings)
            if (record.status == "running" and not is_damaged) or fingerprint(paths) == before:
                break
        return record, check.digests, [worst[path] for path in sorted(worst)]


def _objects_of(record: RunRecord) -> dict[str, str]:
    """Return a description of each of the run's objects, by its digest."""
    objects: dict[str, str] = {}
    store = record.paths.store
    for code in record.of(Code):
        objects |= {sha256: f"source file {path}" for path, sha256 in code.files.items()}
        if code.git and code.git.diff:
            objects[code.git.diff] = "uncommitted changes"
    for text in record.of(KeptText):
        if text.kept is not None:
            objects.setdefault(text.kept, f"kept text of the file {text.sha256[:12]}")
    for part in parts_of(record):
        content, artifact = part.content, f"{part.event.role} {part.event.name}"
        if content is None:
            continue
        files = {}
        if content.n_files is None:
            files[content.sha256] = artifact
        else:
            if content.members is None:
                objects[content.sha256] = f"list of the files of {artifact}"
            with contextlib.suppress(StoreError):  # The manifest's own check reports this.
                files = {m.sha256: f"{artifact}/{m.path}" for m in members_of(store, content)}
        for sha256, description in files.items():
            # An input or a reference is in the store too, if some run saved the same bytes.
            store.refresh_objects(sha256)
            if part.event.stored or store.object(sha256).exists():
                objects[sha256] = description
    return objects


def _all_objects(store: StorePaths) -> Iterator[str]:
    store.refresh_objects()
    for folder in sorted(names_in(store.objects)):
        names = sorted(names_in(store.objects / folder))
        yield from (name for name in names if len(name) == 64 and name[:2] == folder)


def _place(sha256: str) -> str:
    return f"objects/{sha256[:2]}/{sha256}"


def _check_object(
    store: StorePaths, sha256: str, description: str, hasher: Hasher
) -> list[Finding]:
    """Return one finding if the object is damaged or missing, and otherwise none."""
    store.refresh_objects(sha256)
    store.fetch(store.object(sha256))  # unlike `fetch_object`, this lets a mirror drop it at once
    path = _place(sha256)
    for file in store.places_of(sha256):
        try:
            is_intact = hasher.file(file) == sha256
        except FileNotFoundError:
            continue
        except OSError as error:
            return [unreadable("object", path, error, description)]
        return [] if is_intact else [Finding("changed", "object", path, description)]
    return [Finding("missing", "object", path, description)]
