"""All the checks of a run, and of a store."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from provtrack._errors import StoreError
from provtrack._format.events import Status
from provtrack._format.paths import TABLES, RunPaths, StorePaths, names_in
from provtrack._storage.run import RunRecord, fingerprint
from provtrack._verify.derived import check_derived
from provtrack._verify.digest import run_digest
from provtrack._verify.findings import Finding
from provtrack._verify.hashing import Hasher
from provtrack._verify.objects import all_objects, check_object, objects_of
from provtrack._verify.records import RecordCheck
from provtrack._verify.references import ReferenceCheck

_MAX_PASSES = 3
_FOLDERS = ("events", "journal", *TABLES)


@dataclass(frozen=True)
class Report:
    id: str
    status: Status | None  # None for a run of a newer format
    findings: list[Finding]
    digest: str | None = None  # none while it runs, or if the store's part of it is damaged
    checked: dict[str, int] = field(default_factory=dict)  # records, objects and references

    @property
    def is_intact(self) -> bool:
        return not any(finding.is_damage for finding in self.findings)


def has_records(paths: RunPaths) -> bool:
    """Even a run whose events are all lost, which no other command can see."""
    return paths.summary.exists() or any(names_in(paths.root / each) for each in _FOLDERS)


def runs_in(store: StorePaths) -> list[RunPaths]:
    runs = map(store.run, store.run_ids())
    return list(filter(has_records, runs))


class Verifier:
    """Writes nothing, and takes no notice of what a live run is in the middle of."""

    def __init__(self, store: StorePaths, hasher: Hasher, *, store_only: bool) -> None:
        self._store, self._hasher, self._store_only = store, hasher, store_only
        self._referred_to: set[str] = set()

    def run(self, paths: RunPaths) -> Report:
        try:
            record, digests, findings = self._records(paths)
        except StoreError as error:
            return Report(paths.id, None, [Finding("unverifiable", "record", ".", str(error))])
        objects = objects_of(record)
        self._referred_to.update(objects)
        checks = (check_object(self._store, *each, self._hasher) for each in objects.items())
        findings += filter(None, checks)
        is_citable = record.status != "running" and not any(each.is_damage for each in findings)
        checked = {"records": len(digests), "objects": len(objects), "references": 0}
        if not self._store_only:
            references = ReferenceCheck(record, self._hasher)
            findings += references.findings
            checked["references"] = references.n_checked
        digest = run_digest(digests) if is_citable else None
        return Report(paths.id, record.status, findings, digest, checked)

    def other_objects(self) -> Iterator[Finding]:
        """Those of no run so far. The next run to save the same bytes would rely on them."""
        for sha256 in all_objects(self._store):
            if sha256 not in self._referred_to:
                what = "no run refers to it, so delete it"
                finding = check_object(self._store, sha256, what, self._hasher)
                if finding is not None and finding.state != "missing":  # `gc` has been here
                    yield finding

    def _records(self, paths: RunPaths) -> tuple[RunRecord, dict[str, str], list[Finding]]:
        for _ in range(_MAX_PASSES):
            before = fingerprint(paths)
            check = RecordCheck(record := RunRecord(paths), self._hasher)
            by_path: dict[str, Finding] = {}
            found = [*check.findings, *check_derived(record)]
            for finding in sorted(found, key=lambda each: not each.is_damage):
                by_path.setdefault(finding.path, finding)
            findings = [by_path[path] for path in sorted(by_path)]
            # A run that ends, or is compacted, while it is read may look torn for a moment.
            is_calm = record.status == "running" and not any(f.is_damage for f in findings)
            if is_calm or fingerprint(paths) == before:
                break
        return record, check.digests, findings
