"""Finds the bytes that the run read, by their digests, and puts them in the scratch directory."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from provtrack._autolog.files.places import is_within
from provtrack._probes.tree import list_tree
from provtrack._reproduce.original import Original, Remarks
from provtrack._reproduce.scratch import Scratch
from provtrack._storage.artifacts import ArtifactPart
from provtrack._verify.files import Hasher, files_of, joined, local_path

# Past this, a file that the run only read is linked to.
MAX_COPIED_BYTES = 1 << 30
_MAX_UNRECORDED_FILES = 200_000


@dataclass
class Input:
    name: str
    path: str | None
    sha256: str | None
    origin: str  # disk, store or commit; else changed, missing, unchecked or "not a file"
    sources: dict[str, Path | bytes] = field(default_factory=dict)  # by each file's path


class InputPlan:
    def __init__(self, original: Original, hasher: Hasher, remarks: Remarks) -> None:
        self._original, self._hasher, self._remarks = original, hasher, remarks
        self.inputs = [self._find(part) for part in original.inputs()]

    def add_unrecorded(self, paths: Iterable[str], known: Iterable[str]) -> None:
        """Files that the command or the user names, as they are now."""
        taken = {*known, *(path for each in self.inputs for path in each.sources)}
        for path in dict.fromkeys(paths):
            found = self._as_it_is(path).items()
            if new := {p: s for p, s in found if not (p in taken or self._original.was_written(p))}:
                self.inputs.append(Input(os.path.basename(path), path, None, "unchecked", new))
                taken.update(new)

    def build(self, scratch: Scratch) -> None:
        room = MAX_COPIED_BYTES
        for each in self.inputs:
            for path, source in each.sources.items():
                if each.sha256 is None and os.path.exists(scratch.mirror(path)):
                    continue  # the commit has it as it was
                if isinstance(source, bytes):
                    scratch.vacancy(path).write_bytes(source)
                elif (size := source.stat().st_size) <= room or self._original.was_written(path):
                    scratch.copy(source, path)
                    room -= size
                else:
                    scratch.vacancy(path).symlink_to(source)

    def _find(self, part: ArtifactPart) -> Input:
        event, path = part.event, local_path(part.event.path)
        sha256 = part.content.sha256 if part.content else None
        if path is None:
            return Input(event.name, event.path, sha256, "not a file")
        if (files := files_of(self._original.store, part)) is None:
            found = Input(event.name, path, None, "unchecked", self._as_it_is(path))
            if not found.sources:
                self._lacks(found, path, None)
            return found
        found = Input(event.name, path, sha256, "disk")
        for file, digest in files.items():
            if (located := self._locate(file, digest)) is None:
                self._lacks(found, file, digest)
                break
            origin, found.sources[file] = located
            found.origin = found.origin if origin == "disk" else origin
        return found

    def _locate(self, path: str, sha256: str) -> tuple[str, Path | bytes] | None:
        original = self._original
        if self._hasher.matches(path, sha256):
            return "disk", Path(path)
        if stored := self._hasher.intact_object(original.store, sha256):
            return "store", stored
        for place in original.places_of(path):
            if self._hasher.matches(place, sha256):
                return "disk", Path(place)
        data = original.committed(path)
        is_it = data is not None and hashlib.sha256(data).hexdigest() == sha256
        return ("commit", data or b"") if is_it else None

    def _lacks(self, found: Input, path: str, sha256: str | None) -> None:
        found.origin = "changed" if os.path.exists(path) else "missing"
        how = "is missing" if found.origin == "missing" else "has changed"
        if self._original.was_written(path):
            how = "was written over by the run itself"
        self._remarks.obstacles.append(
            f"The input {path} {how}, and the store has no copy. Put it back"
            + (f": its SHA-256 was {sha256}." if sha256 else ".")
        )

    def _as_it_is(self, path: str) -> dict[str, Path | bytes]:
        store = os.path.realpath(self._original.store.root)
        place = next(filter(os.path.exists, self._original.places_of(path)), None)
        if place is None or is_within(os.path.realpath(place), store):
            return {}
        if not os.path.isdir(place):
            return {path: Path(place)} if os.path.isfile(place) else {}
        tree = list_tree(Path(place), store, max_files=_MAX_UNRECORDED_FILES)
        if not tree.is_complete:
            self._remarks.caveats.append(
                f"{path} has no digest and over {_MAX_UNRECORDED_FILES:,} files: it is left out."
            )
            return {}
        names = (name for name in tree.files if ".git" not in name.split("/"))
        return {joined(path, name): Path(place, name) for name in names}
