"""Writes the inputs and outputs that were found, unless the program has logged them itself."""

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


class Entries:
    def __init__(self, writer: Writer, *, copy: bool) -> None:
        self._channel, self._artifacts, self._copy = writer.channel, writer.artifacts, copy
        self._artifacts.waits_for_inputs = True
        self._names: dict[str, str] = {}  # by path
        self._taken: set[str] = set()
        self._inherited: set[object] = set()

    def use(self, read: FileAccess) -> None:
        logged = self._artifacts.recorded
        since = max(logged.get(("output", each), -1) for each in ancestors(read.path))
        is_known = any(logged.get(("input", each), -1) > since for each in ancestors(read.path))
        if is_known or (event := self._event("input", read)) is None:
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

    def save(self, write: FileAccess, step: int | None = None, *, is_bulk: bool = False) -> bool:
        logged = self._artifacts.recorded
        if any(logged.get(("output", each), -1) > write.at_s for each in ancestors(write.path)):
            return True
        is_regular = os.path.isfile(write.path) or os.path.isdir(write.path)
        if not is_regular or (event := self._event("output", write, step)) is None:
            return False
        copy = None if self._copy and not is_bulk else False
        self._artifacts.save(Path(write.path), event, copy=copy, quiet=True)
        self._artifacts.recorded["output", write.path] = write.at_s  # the next may be under way
        return True

    def inherit(self, run: RunPaths, writer: WriterId) -> None:
        """Take on another process's inputs: what it read, it may have handed to this one."""
        names = [name for name in sorted(names_in(run.events)) if WriterId.of(name) == writer]
        log = WriterLog(run, writer, names)
        late = {digest.ticket: digest.content for digest in log.of(Digest)}
        for event in log.of(Artifact):
            content = event.content or late.get(event.ticket or "")
            identity = event.path, content and content.sha256
            if event.role == "input" and identity not in self._inherited:
                self._inherited.add(identity)
                fields = {"name": unescape(event.name), "path": event.path and unescape(event.path)}
                self._channel.emit(event.model_copy(update={**fields, "content": content}))
                self._artifacts.note(event)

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
        """The base name, with as many folders before it as tell it from another file's."""
        if path not in self._names:
            parts = path.split(os.sep)
            endings = (os.sep.join(parts[-count:]) for count in range(1, len(parts) + 1))
            self._names[path] = name = next((e for e in endings if e not in self._taken), path)
            self._taken.add(name)
        return self._names[path]
