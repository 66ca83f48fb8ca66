"""Checks the inputs, and the outputs that were not copied, against the disk."""

import os
from collections.abc import Iterator
from pathlib import Path

from provtrack._autolog.files.folding import ancestors
from provtrack._format.events import Artifact, Start
from provtrack._probes.redaction import REDACTED
from provtrack._probes.tree import list_tree
from provtrack._storage.artifacts import ArtifactPart
from provtrack._storage.run import RunRecord
from provtrack._verify.files import Hasher, files_of, joined, local_path, parts_of
from provtrack._verify.findings import Finding, unreadable

_WORST_FIRST = ("changed", "missing", "unverifiable", "superseded")


class ReferenceCheck:
    """Hashes the files that one run refers to outside the store."""

    def __init__(self, record: RunRecord, hasher: Hasher) -> None:
        self._store, self._hasher = record.paths.store, hasher
        # Artifacts are walked backwards, so these hold what the run did later.
        self._written_later: set[str] = set()
        self._last_saves: dict[tuple[str, int], Artifact] = {}
        directories = filter(None, (local_path(start.cwd) for start in record.of(Start)))
        self._ran_elsewhere = not any(map(os.path.isdir, directories))
        self.n_checked = 0
        self.findings: list[Finding] = []
        parts = parts_of(record)
        self._outputs = {local_path(p.event.path) for p in parts if p.event.role == "output"}
        # Every rank may have read a file. The first read tells what it was like before the run.
        first_uses = {_identity(part): part for part in reversed(parts)}
        for part in reversed(parts):
            event, path = part.event, local_path(part.event.path)
            if not event.stored and first_uses[_identity(part)] is part:
                self.n_checked += 1
                self.findings[:0] = self._check(part)
            if event.role == "output" and path is not None:
                self._written_later.add(path)
                self._last_saves.setdefault(_rotation_key(part), event)

    def _check(self, part: ArtifactPart) -> list[Finding]:
        """Return at most one finding. For a directory it is that of its worst file."""
        event, path = part.event, local_path(part.event.path)
        description = f"{event.role} {event.name}"
        files = files_of(self._store, part)
        if path is None or files is None or REDACTED in path:
            detail = f"{description}: {_why_unverifiable(part)}"
            return [Finding("unverifiable", "disk", event.path or event.name, detail)]
        checks = (self._check_file(file, sha256, part) for file, sha256 in files.items())
        findings = list(filter(None, checks))
        if event.is_directory and event.role == "input":
            findings += self._added_files(path, files)
        if not findings:
            return []
        worst = min(findings, key=lambda finding: _WORST_FIRST.index(finding.state))
        if event.is_directory and os.path.isdir(path):
            description += f", file {os.path.relpath(worst.path, path)}"
            n_more = sum(finding.is_damage == worst.is_damage for finding in findings) - 1
            if n_more:
                description += f" and {n_more:,} more"
        detail = f"{description}: {worst.detail}" if worst.detail else description
        return [Finding(worst.state, "disk", path, detail)]

    def _check_file(self, path: str, sha256: str, part: ArtifactPart) -> Finding | None:
        try:
            if self._hasher.file(path) == sha256:
                return None
            finding = Finding("changed", "disk", path, "")
        except OSError as error:
            finding = unreadable("disk", path, error)
        last = self._last_saves.get(_rotation_key(part)) if part.event.role == "output" else None
        is_gone = finding.state == "missing"
        if not self._written_later.isdisjoint(ancestors(path)):
            reason = "the run wrote over it"
        elif is_gone and last is not None and last.path != part.event.path:
            reason = f"rotated away, for {last.path}"
        elif self._hasher.intact_object(self._store, sha256):
            reason = "not so on the disk, but the store has its bytes"
        elif is_gone and self._ran_elsewhere:
            return Finding("unverifiable", "disk", path, "the run's directory is not here either")
        else:
            return finding
        return Finding("superseded", "disk", path, reason)

    def _added_files(self, folder: str, files: dict[str, str]) -> Iterator[Finding]:
        """Report the new files of an input folder, since a program would now read them too."""
        try:
            tree = list_tree(Path(folder), os.path.realpath(self._store.root))
        except OSError:
            return
        for path in sorted(joined(folder, name) for name in tree.files):
            if path not in files and self._outputs.isdisjoint(ancestors(path)):
                yield Finding("changed", "disk", path, "added since")


def _identity(part: ArtifactPart) -> object:
    event = part.event
    sha256 = part.content.sha256 if part.content else None
    return event.role, event.stored, event.path or event.name, sha256


def _rotation_key(part: ArtifactPart) -> tuple[str, int]:
    """Return a key shared by saves that replace one another, whose paths differ only in digits."""
    letters = (char for char in part.event.path or "" if not char.isdigit())
    return "".join(letters), part.writer.rank


def _why_unverifiable(part: ArtifactPart) -> str:
    path = part.event.path
    if path is None:
        return "it was no file"
    if REDACTED in path:
        return "its path held a secret"
    if local_path(path) is None:
        return "it is not on this machine"
    return "the list of its files is lost" if part.content else "it has no digest"
