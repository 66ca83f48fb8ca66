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
from provtrack._verify.files import files_of, joined, local_path, parts_of
from provtrack._verify.findings import Finding, unreadable
from provtrack._verify.hashing import Hasher

_WORST_FIRST = ("changed", "missing", "unverifiable", "superseded")


class ReferenceCheck:
    def __init__(self, record: RunRecord, hasher: Hasher) -> None:
        self._store, self._hasher = record.paths.store, hasher
        # What the run went on to do, as its records are walked from the last to the first.
        self._written: set[str] = set()
        self._saved: dict[tuple[str, int], Artifact] = {}
        homes = filter(None, (local_path(start.cwd) for start in record.of(Start)))
        self._was_elsewhere = not any(map(os.path.isdir, homes))
        self.n_checked = 0
        self.findings: list[Finding] = []
        parts = list(parts_of(record))
        self._outputs = {local_path(p.event.path) for p in parts if p.event.role == "output"}
        # Every rank may have read it, and the first to do so tells what it was like before.
        first = {_identity(part): part for part in reversed(parts)}
        for part in reversed(parts):
            event, is_output = part.event, part.event.role == "output"
            if not event.stored and first[_identity(part)] is part:
                self.n_checked += 1
                self.findings[:0] = self._check(part)
            if is_output and (path := local_path(event.path)):
                self._written.add(path)
                self._saved.setdefault(_family(part), event)

    def _check(self, part: ArtifactPart) -> list[Finding]:
        """One finding at the most: a directory's is that of its worst file."""
        event, path = part.event, local_path(part.event.path)
        what = f"{event.role} {event.name}"
        files = files_of(self._store, part)
        if path is None or files is None or REDACTED in path:
            detail = f"{what}: {_why_not(part)}"
            return [Finding("unverifiable", "disk", event.path or event.name, detail)]
        found = [each for file in files.items() if (each := self._file(*file, part))]
        if event.is_directory and event.role == "input":
            found += self._added(path, files)
        if not found:
            return []
        worst = min(found, key=lambda each: _WORST_FIRST.index(each.state))
        if event.is_directory and os.path.isdir(path):
            n_more = sum(each.is_damage == worst.is_damage for each in found) - 1
            what += f", file {os.path.relpath(worst.path, path)}"
            what += f" and {n_more:,} more" if n_more else ""
        detail = f"{what}: {worst.detail}" if worst.detail else what
        return [Finding(worst.state, "disk", path, detail)]

    def _file(self, path: str, sha256: str, part: ArtifactPart) -> Finding | None:
        try:
            if self._hasher.file(path) == sha256:
                return None
            finding = Finding("changed", "disk", path, "")
        except OSError as error:
            finding = unreadable("disk", path, error)
        last = self._saved.get(_family(part)) if part.event.role == "output" else None
        is_gone = finding.state == "missing"
        if not self._written.isdisjoint(ancestors(path)):
            reason = "the run wrote over it"
        elif is_gone and last is not None and last.path != part.event.path:
            reason = f"rotated away, for {last.path}"
        elif self._hasher.intact_object(self._store, sha256):
            reason = "not so on the disk, but the store has its bytes"
        elif is_gone and self._was_elsewhere:
            return Finding("unverifiable", "disk", path, "the run's directory is not here either")
        else:
            return finding
        return Finding("superseded", "disk", path, reason)

    def _added(self, folder: str, files: dict[str, str]) -> Iterator[Finding]:
        """A program that is given the folder now would read these too."""
        try:
            tree = list_tree(Path(folder), os.path.realpath(self._store.root))
        except OSError:
            return
        for path in sorted(joined(folder, name) for name in tree.files):
            if path not in files and self._outputs.isdisjoint(ancestors(path)):
                yield Finding("changed", "disk", path, "added since")


def _identity(part: ArtifactPart) -> object:
    event = part.event
    return event.role, event.stored, event.path or event.name, part.content and part.content.sha256


def _family(part: ArtifactPart) -> tuple[str, int]:
    """Saves that replace one another: their paths differ in numbers alone, such as the step."""
    letters = (each for each in part.event.path or "" if not each.isdigit())
    return "".join(letters), part.writer.rank


def _why_not(part: ArtifactPart) -> str:
    path = part.event.path
    if path is None:
        return "it was no file"
    if REDACTED in path:
        return "its path held a secret"
    if local_path(path) is None:
        return "it is not on this machine"
    return "the list of its files is lost" if part.content else "it has no digest"
