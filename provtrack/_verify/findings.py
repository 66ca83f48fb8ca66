"""The results of verification: a finding about one file, and the report on one run."""

from dataclasses import dataclass, field
from typing import Literal

from provtrack._format.derived import GapSummary
from provtrack._format.events import Status

Place = Literal["record", "object", "disk"]


@dataclass(frozen=True)
class Finding:
    """A file that is not as it was recorded, or that could not be checked.

    Attributes:
        state: `changed` and `missing` are damage. `superseded` means that the run itself replaced
            the file, or that the store has its bytes. `pruned` means that a save's bytes were
            released on purpose.
        place: Whether the file is a record of the run, a stored object, or outside the store.
        path: The path, which is relative to the run for a record and to the store for an object.
        detail: What the file is to the run, and what is wrong with it.
    """

    state: Literal["changed", "missing", "superseded", "pruned", "unverifiable"]
    place: Place
    path: str
    detail: str

    @property
    def is_damage(self) -> bool:
        """Whether the file has changed or is missing."""
        return self.state in ("changed", "missing")


@dataclass(frozen=True)
class VerifiedRun:
    """What verification found in one run.

    Attributes:
        id: The run's id.
        status: The run's status, or None if it is in a newer format and was not checked.
        findings: The files that are not as recorded, or that could not be checked.
        digest: The run's SHA-256, or None if it is live, or damaged inside the store.
        checked: How many `records`, `objects` and `references` were checked.
        gaps: What was never recorded, and so could not be checked. A gap is not damage.
    """

    id: str
    status: Status | None
    findings: list[Finding]
    digest: str | None
    checked: dict[str, int]
    gaps: list[GapSummary] = field(default_factory=list)

    @property
    def is_intact(self) -> bool:
        """Whether no file has changed or is missing."""
        return not any(finding.is_damage for finding in self.findings)


def unreadable(place: Place, path: str, error: OSError, description: str = "") -> Finding:
    """Return the finding for a file that could not be opened.

    In the store that is damage, since no reader can get it. Outside, it may be another user's.
    """
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return Finding("missing", place, path, description)
    detail = f"cannot be read ({error.strerror})"
    if description:
        detail = f"{description}: {detail}"
    is_private = place == "disk" and isinstance(error, PermissionError)
    return Finding("unverifiable" if is_private else "changed", place, path, detail)
