"""Logs the inputs and outputs that were found, unless the program has logged them itself."""

import os
from pathlib import Path
from typing import Literal

from provtrack._autolog.files.access import FileAccess, state_at
from provtrack._autolog.files.folding import ancestors
from provtrack._format.events import Artifact, Digest
from provtrack._format.paths import RunPaths, WriterId, names_in
from provtrack._format.text import unescape
from provtrack._recorder.writer import Writer
from provtrack._storage.writers import WriterLog

MAX_PATHS = 2000
Role = Literal["input", "output"]


class ArtifactLogger:
    def __init__(self, writer: Writer, *, copy: bool) -> None:
        self._channel, self._artifacts, self._copy = writer.channel, writer.artifacts, copy
        self._artifacts.waits_for_inputs = True
        self._names: dict[str, str] = {}  # by path
        self._taken: set[str] = set()
        self._inherited: set[object] = set()

    def log_input(self, read: FileAccess) -> None:
        if self._logged_at_s("input", read.path) > self._logged_at_s("output", read.path):
            return
        event = self._event("input", read)
        if event is None:
            return
        if read.state is not None and state_at(read.path) != read.state:
            self._channel.notice(
                "changed input",
                f"{read.path} changed just after it was read, so it is recorded without a digest.",
            )
            self._channel.emit(event)
        elif read.kind == "dataset":
            self._artifacts.use_dataset(Path(read.path), event)
        elif os.path.exists(read.path):
            self._artifacts.use(Path(read.path), event)
        if not event.is_directory:  # another process may change it, and this one read it again
            self._artifacts.recorded.pop(("input", read.path), None)

    def log_output(self, write: FileAccess, step: int | None = None, *, copy: bool = True) -> bool:
        """Return whether the output is on record, by this call or by the program's own."""
        if self._logged_at_s("output", write.path) > write.at_s:
            return True
        is_regular = os.path.isfile(write.path) or os.path.isdir(write.path)
        event = self._event("output", write, step) if is_regular else None
        if event is None:
            return False
        may_copy = None if self._copy and copy else False  # None leaves it to the file's size
        self._artifacts.save(Path(write.path), event, copy=may_copy, quiet=True)
        self._artifacts.recorded["output", write.path] = write.at_s  # the next may be under way
        return True

    def inherit_inputs(self, run: RunPaths, writer: WriterId) -> None:
        """Log another process's inputs, since it may have handed what it read to this one."""
        names = [name for name in sorted(names_in(run.events)) if WriterId.of(name) == writer]
        log = WriterLog(run, writer, names)
        late_digests = {digest.ticket: digest.content for digest in log.of(Digest)}
        for event in log.of(Artifact):
            content = event.content or late_digests.get(event.ticket or "")
            identity = event.path, content and content.sha256
            if event.role == "input" and identity not in self._inherited:
                self._inherited.add(identity)
                fields = {"name": unescape(event.name), "path": event.path and unescape(event.path)}
                self._channel.emit(event.model_copy(update={**fields, "content": content}))
                self._artifacts.note(event)

    def _logged_at_s(self, role: Role, path: str) -> float:
        """Return when the path, or a folder above it, was last logged in this role, or -1."""
        return max(self._artifacts.recorded.get((role, above), -1) for above in ancestors(path))

    def _event(self, role: Role, access: FileAccess, step: int | None = None) -> Artifact | None:
        if access.path not in self._names and len(self._names) >= MAX_PATHS:
            self._channel.notice(
                "many files",
                f"Over {MAX_PATHS:,} single files were read or written, and further ones, such as "
                f"{access.path}, are not recorded. A folder of their own would count as one.",
            )
            return None
        return Artifact(
            role=role,
            name=access.name or self._name(access.path),
            kind=access.kind,
            step=step,
            path=access.path,
            is_directory=os.path.isdir(access.path),
            metadata={"appended_to_bytes": access.kept_bytes} if access.kept_bytes else {},
        )

    def _name(self, path: str) -> str:
        """Return the base name, with as many folders before it as tell it from another file's."""
        if path not in self._names:
            parts = path.split(os.sep)
            endings = (os.sep.join(parts[-count:]) for count in range(1, len(parts) + 1))
            self._names[path] = next((name for name in endings if name not in self._taken), path)
            self._taken.add(self._names[path])
        return self._names[path]
