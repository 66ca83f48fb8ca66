"""Ties the events that this process may not have caused to its programs, or calls them gaps."""

import contextlib
import os
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from provtrack._autolog.files import paths
from provtrack._autolog.files.access import AffectedPart, FileAccess, gap
from provtrack._autolog.files.native import pythons
from provtrack._autolog.files.native.claims import Claims, Use
from provtrack._autolog.files.native.notify import ANY_PROCESS, memory_file
from provtrack._autolog.files.native.programs import Programs
from provtrack._autolog.files.native.uses import FileUse, UseTracker

_CLAIM_WAIT_S = 5.0  # a followed process claims what its native code did well within this time
_GIT_S = 3.0  # how near to a sign of git a read of the checkout is taken to be git's
_LISTING_S = 10.0
_MAX_UNTIED = 10_000
_MAX_HELD = 100_000


class Window(NamedTuple):
    """The times between which an event happened."""

    since_s: float
    at_s: float


class _Untied(NamedTuple):
    at_s: float
    suspects: set[int]


class Ties:
    """A use is tied if the kernel names the program, or the program holds or names the file."""

    def __init__(
        self,
        programs: Programs,
        claims: Claims,
        classifier: paths.PathClassifier,
        on_use: Callable[[FileUse, float, str | None], None],
        on_gap: Callable[[FileAccess], None],
    ) -> None:
        self.uses = UseTracker()
        self._programs, self._claims, self._classifier = programs, claims, classifier
        self._on_use, self._on_gap = on_use, on_gap
        self._project = os.getcwd()
        self._held: set[str] = set()  # for writing, by a program or by this process
        self._untied: dict[tuple[Use, str], _Untied] = {}

    def note_held(self, path: str) -> None:
        if len(self._held) < _MAX_HELD:
            self._held.add(path)

    def add(self, path: str, mask: int, pid: int, window: Window, suspects: set[int]) -> None:
        """Take an event that one of `suspects` may have caused."""
        for use in self.uses.add(path, mask, pid):
            self._judge(use, window, suspects)

    def note_renamed(self, path: str) -> None:
        """A new file that the script goes on to rename was written for the script."""
        untied = self._untied.pop(("write", path), None)
        if untied is not None and not self._claims.claimants("write", path):
            self._on_use(FileUse("write", path, ANY_PROCESS), untied.at_s, None)

    def finish_writes(self) -> None:
        """Hand on what programs are still writing, unless a followed process has it open too."""
        now = time.monotonic()
        self._claims.refresh()
        for use in self.uses.unfinished_writes():
            if not self._claims.is_claimed_by_another(use.path):
                self._judge(use, Window(now - _CLAIM_WAIT_S, now), {0})

    def take_due(self, *, everything: bool) -> dict[tuple[Use, str], bool]:
        """Return the uses that nobody has claimed, each with whether git was running then."""
        limit_s = time.monotonic() - (0 if everything else _CLAIM_WAIT_S)
        due = [key for key, untied in self._untied.items() if untied.at_s <= limit_s]
        if due:
            self._claims.refresh()
        unclaimed = {}
        for key in due:
            at_s, suspects = self._untied.pop(key)
            # A Python counts as a program while it starts up, before it can say that it listens.
            if not self._claims.claimants(*key) and not all(map(self._programs.listens, suspects)):
                unclaimed[key] = any(abs(at_s - git) < _GIT_S for git in self._claims.git_times_s)
        return unclaimed

    def report(self, unclaimed: dict[tuple[Use, str], bool]) -> None:
        """Record these as gaps. It may wait for git, so no lock is held."""
        by_git = [path for (use, path), was_git in unclaimed.items() if was_git and use == "read"]
        in_checkout = _tracked_by_git(by_git, self._project) if by_git else set()
        for use, path in unclaimed:
            if use == "read" and path in in_checkout:
                continue
            if use == "write" and (("read", path) in unclaimed or not os.path.exists(path)):
                continue
            affects: list[AffectedPart]
            if use == "write":
                verb, affects = "written", ["outputs"]
            elif ("write", path) not in unclaimed:
                verb, affects = "read", ["inputs"]
            elif os.path.exists(path):
                verb, affects = "read and written", ["inputs", "outputs"]
            else:
                continue  # it was scratch
            message = (
                f"{path} was {verb} during the run, but it is not known by which process. If the "
                "run used it, name it with --input or --output, or log it."
            )
            self._on_gap(gap("unattributed_file", message, path, affects))

    def _judge(self, use: FileUse, window: Window, suspects: set[int]) -> None:
        if use.action == "remove":
            self._on_use(use, window.at_s, None)
            return
        kind: Use = "write" if use.action == "write" else "read"
        if kind == "read" and paths.is_code(use.path):
            for mentions in self._programs.mentions(window.since_s):
                if use.path in mentions.cut_off_pythons:  # it may end before it is seen in /proc
                    self._on_gap(pythons.unfollowed(mentions.cut_off_pythons[use.path]))
            return
        if self._programs.owns(use.pid) or use.path in self._held:
            self._on_use(use, window.at_s, None)
            return
        program = self._program_that_names(kind, use.path, window) if suspects else None
        if program is not None:
            self._on_use(use, window.at_s, program)
        elif self._is_worth_a_gap(use.path):
            suspects = suspects | {0} if use.pid == ANY_PROCESS else suspects
            earlier = self._untied.get((kind, use.path), _Untied(window.at_s, set()))
            self._untied[kind, use.path] = _Untied(earlier.at_s, earlier.suspects | suspects)

    def _program_that_names(self, use: Use, path: str, window: Window) -> str | None:
        """Return the program whose command names the file, unless a followed process writes it."""
        self._claims.refresh()
        others = self._claims.claimants(use, path) - {self._claims.pid}
        if use == "write" and not others.isdisjoint(self._programs.living):
            return None
        for mentions in self._programs.mentions(window.since_s):
            if mentions.covers(use, path, self._classifier.is_too_wide):
                return mentions.program
        return None

    def _is_worth_a_gap(self, path: str) -> bool:
        """A folder such as /tmp may be watched for one file's sake, and everybody uses it."""
        folder = os.path.dirname(path)
        if len(self._untied) >= _MAX_UNTIED:
            message = f"Too many files in {folder} were opened by unknown processes to list them."
            self._on_gap(gap("limit_reached", message, folder))
            return False
        return folder == self._project or not self._classifier.is_too_wide(folder)


def _tracked_by_git(files: Collection[str], folder: str) -> set[str]:
    """Return those that are in the checkout, which git reads to compare them with the commit."""
    import subprocess  # these are too slow to import at the start of every Python

    from provtrack._probes.children import start_program

    command = ["git", "-C", folder, "-c", "core.fsmonitor=false", "ls-files", "-z"]
    with contextlib.suppress(OSError, subprocess.TimeoutExpired), open(memory_file(), "rb") as out:
        git = start_program(command, os.environ.copy(), stdout=out.fileno())
        try:
            git.wait(_LISTING_S)
        finally:
            git.kill()
        out.seek(0)
        names = map(os.fsdecode, out.read().split(b"\0"))
        return {os.path.join(folder, name) for name in names} & set(files)
    return set()
