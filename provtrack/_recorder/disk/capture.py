"""Records the code and the environment, once an attempt, off the training thread."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from provtrack._format.events import Code, Git
from provtrack._format.paths import stable_hex
from provtrack._probes.program.environment import read_environment
from provtrack._probes.program.git import read_checkout
from provtrack._probes.program.sources import (
    MAX_FILE_BYTES,
    MAX_FILES,
    entry_script,
    is_small_file,
    project_modules,
)
from provtrack._recorder.disk.channel import Channel
from provtrack._recorder.disk.texts import keep_source, kept_by


class Capture:
    """Records the git checkout, the source files and the environment.

    If `scripts` are given, they are the program, in place of this process's modules.
    """

    def __init__(self, channel: Channel, cwd: str | None, scripts: list[Path] | None) -> None:
        self._channel = channel
        self._scripts = scripts
        self._entry = entry_script() if scripts is None else None
        self._cwd = cwd
        self._root: Path | None = None
        self._seen: set[Path] = set()

    def at_start(self) -> None:
        with self._failure_as_a_gap():
            self._capture_all()

    def _capture_all(self) -> None:
        if not self._channel.claim(f"code-{stable_hex(16, self._entry, self._scripts)}"):
            return
        self._channel.emit(read_environment())
        # An installed program's own folder says nothing about the project that it was run in.
        if self._entry is None or {"site-packages", "bin"} & set(self._entry.parts[-6:]):
            checkout = read_checkout(Path(self._cwd)) if self._cwd else None
        else:
            checkout = read_checkout(self._entry.parent)
        git = None
        if checkout is not None:
            git = Git(
                root=checkout.root,
                commit=checkout.commit,
                branch=checkout.branch,
                remote=checkout.remote and self._channel.redactor.text(checkout.remote),
                dirty=checkout.dirty,
                diff=keep_source(self._channel, checkout.diff, "") if checkout.diff else None,
            )
            if checkout.problem:
                changes = f"may have uncommitted changes that were not listed ({checkout.problem})"
                self._gap(Path(checkout.root), changes)
        self._root = Path(checkout.root) if checkout else self._root_without_git()
        self._record(git, self._new_files())

    def update(self) -> None:
        """Add the modules that have been imported since."""
        with self._failure_as_a_gap():
            files = {} if self._root is None else self._new_files()
            if files:
                self._record(None, files)

    @contextlib.contextmanager
    def _failure_as_a_gap(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            message = f"The code could not all be captured: {error!r}"
            self._channel.gap("code_not_captured", message, affects=["code"], quiet=True)
            raise

    def _gap(self, path: Path, problem: str) -> None:
        message = f"{path} {problem}, so that code is not on record."
        self._channel.gap(
            "code_not_captured", message, affects=["code"], path=str(path), quiet=True
        )

    def _left_out(self, path: Path) -> None:
        if path in self._seen:
            return
        if is_small_file(path):
            self._gap(path, f"is past the limit of {MAX_FILES:,} source files")
        elif os.path.isfile(path):
            self._gap(path, f"is over {MAX_FILE_BYTES >> 20} MiB")
        else:
            self._gap(path, "was imported, and is no file now")

    def _root_without_git(self) -> Path:
        cwd = Path(self._cwd or "/")
        if self._entry is None or (self._entry.is_relative_to(cwd) and len(cwd.parts) > 1):
            return cwd
        return self._entry.parent

    def _new_files(self) -> dict[str, str]:
        assert self._root is not None
        files = {}
        if self._scripts is None:
            paths = project_modules(self._root, self._entry, self._left_out)
        else:
            paths = [path for path in self._scripts if path.is_relative_to(self._root)]
        for path in paths:
            if path not in self._seen:
                self._seen.add(path)
                try:
                    source = path.read_bytes()
                except OSError as error:
                    self._gap(path, f"cannot be read ({error.strerror})")
                else:
                    files[self._relative(path)] = keep_source(self._channel, source, path.name)
        return files

    def _record(self, git: Git | None, files: dict[str, str]) -> None:
        entry = self._relative(self._entry) if self._entry else None
        digests = list(files.values())
        if git is not None and git.diff:
            digests.append(git.diff)
        event = Code(root=str(self._root), entry=entry, files=files, git=git)
        self._channel.emit(event, refers_to=digests)
        kept_by(self._channel).copies.extend(digests)

    def _relative(self, path: Path) -> str:
        return os.path.relpath(path, self._root).replace(os.sep, "/")
