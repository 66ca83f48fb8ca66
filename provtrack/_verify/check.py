"""Runs every check on a run, and on the objects that belong to no run."""

from collections.abc import Iterator

from provtrack._errors import StoreError
from provtrack._format.paths import RunPaths, StorePaths, names_in
from provtrack._format.tables import TABLES
from provtrack._storage.run import RunRecord, fingerprint
from provtrack._verify.derived import check_derived
from provtrack._verify.digest import run_digest
from provtrack._verify.files import Hasher
from provtrack._verify.findings import Finding, VerifiedRun
from provtrack._verify.objects import all_objects, check_object, objects_of
from provtrack._verify.records import RecordCheck
from provtrack._verify.references import ReferenceCheck

_MAX_PASSES = 3
_FOLDERS = ("events", "journal", *TABLES)


def has_records(paths: RunPaths) -> bool:
    """Return whether anything is left of a run. Other commands see only one that has events."""
    paths.refresh()
    return paths.summary.exists() or any(names_in(paths.root / folder) for folder in _FOLDERS)


class Verifier:
    """Checks the runs of one store. It writes nothing, and allows for a live run's writes."""

    def __init__(self, store: StorePaths, hasher: Hasher, *, store_only: bool) -> None:
        self._store, self._hasher, self._store_only = store, hasher, store_only
        self._checked_objects: set[str] = set()

    def check_run(self, paths: RunPaths) -> VerifiedRun:
        try:
            record, digests, findings = self._check_records(paths)
        except StoreError as error:
            newer_format = Finding("unverifiable", "record", ".", str(error))
            return VerifiedRun(paths.id, None, [newer_format], None, {})
        objects = objects_of(record)
        self._checked_objects.update(objects)
        for sha256, description in objects.items():
            findings += check_object(self._store, sha256, description, self._hasher)
        is_damaged = any(finding.is_damage for finding in findings)
        digest = None if is_damaged or record.status == "running" else run_digest(digests)
        checked = {"records": len(digests), "objects": len(objects), "references": 0}
        if not self._store_only:
            references = ReferenceCheck(record, self._hasher)
            findings += references.findings
            checked["references"] = references.n_checked
        return VerifiedRun(paths.id, record.status, findings, digest, checked)

    def check_other_objects(self) -> Iterator[Finding]:
        """Check the objects of no run so far. A run that saves the same bytes will rely on them."""
        remedy = "no run refers to it, so delete it"
        for sha256 in all_objects(self._store):
            if sha256 not in self._checked_objects:
                findings = check_object(self._store, sha256, remedy, self._hasher)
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
