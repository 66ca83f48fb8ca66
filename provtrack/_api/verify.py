"""Checking a run, or a whole store, against its digests."""

import re
from dataclasses import dataclass, field

from provtrack._api.formatting import SHORT_DIGEST_DIGITS
from provtrack._api.progress import current_listener
from provtrack._api.run_view import RunView
from provtrack._api.store import Store
from provtrack._errors import BadTypeError, BadValueError, NotFoundError, short_repr
from provtrack._format.derived import GapSummary
from provtrack._format.paths import RUN_ID, RunPaths, StorePaths
from provtrack._verify.check import Verifier, has_records
from provtrack._verify.files import Hasher
from provtrack._verify.findings import Finding, VerifiedRun

__all__ = ["Finding", "VerifiedRun", "VerifyResult"]


@dataclass(frozen=True)
class VerifyResult:
    """What `RunView.verify` or `Store.verify` found.

    Attributes:
        runs: The findings and the digest of each run that was checked.
        other_objects: The damaged aliases, and objects of no run. Only `Store.verify` looks.
        expected: The digest that was given as `expect`, as 12 to 64 hex digits.
    """

    runs: list[VerifiedRun]
    other_objects: list[Finding] = field(default_factory=list)
    expected: str | None = None

    @property
    def findings(self) -> list[Finding]:
        """The findings of every run, and then those of the other objects."""
        return [finding for run in self.runs for finding in run.findings] + self.other_objects

    @property
    def gaps(self) -> list[GapSummary]:
        """What the runs never recorded, so that no check can vouch for it. `ok` ignores these."""
        return [gap for run in self.runs for gap in run.gaps]

    @property
    def digest(self) -> str | None:
        """The run's digest, if exactly one run was checked and it has one."""
        return self.runs[0].digest if len(self.runs) == 1 else None

    @property
    def is_intact(self) -> bool:
        """Whether no file has changed or is missing."""
        return not any(finding.is_damage for finding in self.findings)

    @property
    def matches(self) -> bool | None:
        """Whether the run has the expected digest, or None if none was expected."""
        return None if self.expected is None else (self.digest or "").startswith(self.expected)

    @property
    def ok(self) -> bool:
        """Whether everything is intact, and the digest is the expected one if one was given."""
        return self.is_intact and self.matches is not False

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"<VerifyResult ok={self.ok} runs={len(self.runs)} findings={len(self.findings)}>"


def verify_run(run: RunPaths, *, expect: str | None, store_only: bool) -> VerifyResult:
    expected = None if expect is None else _parse_digest(expect)
    if not has_records(run):
        raise NotFoundError(f"Run {run.id} is no longer at {run.root}. Open the store again.")
    listener = current_listener()
    verifier = Verifier(run.store, Hasher(listener.add_bytes), store_only=store_only)
    reports = [verifier.check_run(paths) for paths in listener.through([run])]
    return VerifyResult(reports, expected=expected)


def verify_store(store: StorePaths, *, store_only: bool) -> VerifyResult:
    listener = current_listener()
    verifier = Verifier(store, Hasher(listener.add_bytes), store_only=store_only)
    runs = [run for run in map(store.run, store.run_ids()) if has_records(run)]
    if not runs:
        return VerifyResult([], [*verifier.check_other_objects(), *verifier.check_aliases()])
    reports, other_objects = [], []
    for run in listener.through(runs):
        reports.append(verifier.check_run(run))
        if run is runs[-1]:  # This is inside the loop, whose end takes the progress line away.
            other_objects = [*verifier.check_other_objects(), *verifier.check_aliases()]
    return VerifyResult(reports, other_objects)


def find_run_to_verify(store: Store, ref: str) -> RunView:
    """Find a run as `Store.run` does, or by its id even if all of its events are lost."""
    if RUN_ID.fullmatch(ref) and has_records(store._paths.run(ref)):
        return RunView(store._paths.run(ref))
    return store.run(ref)


def _parse_digest(given: object) -> str:
    problem = (
        f"{short_repr(given)} is not a digest of 64 hex digits, nor its first "
        f"{SHORT_DIGEST_DIGITS} or more. Give one from `verify`."
    )
    if not isinstance(given, str):
        raise BadTypeError(problem)
    digest = given.strip().lower().removeprefix("sha256:")
    if not re.fullmatch(f"[0-9a-f]{{{SHORT_DIGEST_DIGITS},64}}", digest):
        raise BadValueError(problem)
    return digest
