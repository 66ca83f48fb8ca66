"""Sees the files of a command's programs, such as a shell script's steps, for its supervisor."""

import os
import sys
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from typing import Any

from provtrack._autolog import commands
from provtrack._autolog.files.access import READ_BY_STEP, FileAccess
from provtrack._autolog.files.folding import ancestors
from provtrack._autolog.files.library_hooks import absolute
from provtrack._autolog.files.native.claims import Claims
from provtrack._autolog.files.native.mentions import Mentions
from provtrack._autolog.files.native.observer import Observer, can_observe, unseen_program
from provtrack._autolog.files.paths import PathClassifier
from provtrack._autolog.files.reads import ReadMemory
from provtrack._autolog.files.resolver import AccessResolver
from provtrack._autolog.patching import warn_once

_PROGRAMS_FILES = "the files of the command's programs"


class CommandObserver:
    """Gives the supervisor's resolver what the command's programs read and write.

    Args:
        inputs: Paths that are on record already, as code or by the user's word.
        outputs: Paths that the supervisor will record at the end.
    """

    def __init__(
        self,
        classifier: PathClassifier,
        resolver: AccessResolver,
        inputs: Iterable[str],
        outputs: Iterable[str],
    ) -> None:
        # Files that may hold what a Python program printed, and so may come from its inputs.
        self.written_from_python: set[str] = set()
        self.on_read_for_python: Callable[[], None] = lambda: None
        self._classifier, self._resolver = classifier, resolver
        self._inputs = set(map(os.path.realpath, inputs))
        self._outputs = set(map(os.path.realpath, outputs))
        self._mentions = Mentions([], "/")
        self._observer: Observer | None = None

    def start(self, command: Sequence[str], environment: MutableMapping[str, str]) -> None:
        """Watch the project and the paths that the command names, before it starts."""
        if not can_observe():
            if not commands.starts_python(command):
                self._resolver.add(unseen_program(command))
            return
        try:
            reads, claims = ReadMemory(self._classifier, self._on_access), Claims()
            claims.send(environment)
            for path in self._inputs:
                claims.claim_folder(path)
            self._observer = Observer(
                self._classifier, reads, claims, self._on_access, is_supervisor=True
            )
            sys.addaudithook(self._audit)
            self._observer.provtrack_starts(["git"])  # the capture of the code is under way
            self._observer.start([])
            self._mentions = self._observer.python_spawns(command, os.getcwd())
        except Exception as error:
            warn_once(_PROGRAMS_FILES, error)

    def follow(self, pid: int) -> None:
        if self._observer is not None:
            self._observer.follow_only(pid, self._mentions)

    def close(self) -> None:
        """Hand on what is left, and stop. The audit hook cannot be removed, and stays idle."""
        if self._observer is not None:
            try:
                self._observer.catch_up()
            except Exception as error:
                warn_once(_PROGRAMS_FILES, error)
            self._observer.close()
            self._observer = None

    def _on_access(self, access: FileAccess) -> None:
        is_about_inputs = access.action == "read" or "inputs" in access.affects
        named = self._inputs if is_about_inputs else self._outputs
        if access.kind != "limit_reached" and not named.isdisjoint(ancestors(access.path)):
            return
        if access.action == "write" and access.path in self._mentions.written_from_python:
            if self._observer and not self._observer.claims.is_claimed_by_another(access.path):
                self.written_from_python.add(access.path)
        elif access.action != "read":
            self._resolver.add(access)
        elif access.path in self._mentions.read_for_python:
            self._resolver.add(access)
            self.on_read_for_python()
        else:
            metadata = (access.metadata or {}) | {READ_BY_STEP: "a step of the command"}
            self._resolver.add(access._replace(metadata=metadata))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Tell the observer of what the supervisor does itself, such as hashing a file."""
        observer = self._observer
        if observer is None or event not in ("open", "provtrack.git"):
            return
        try:
            if event == "open":
                path = absolute(arguments[0])
                if path is not None and not self._classifier.is_ignored(path):
                    observer.python_opens(path, is_read=True, is_write=False, by_script=False)
            else:
                observer.provtrack_starts(["git"])
        except Exception as error:
            warn_once(_PROGRAMS_FILES, error)
