"""Takes a commit out of the user's repository without changing it or running any of its code."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from provtrack._errors import StoreError

# With no protocol allowed, a partial clone cannot fetch the objects that it lacks.
_OFFLINE = {"GIT_OPTIONAL_LOCKS": "0", "GIT_ALLOW_PROTOCOL": "", "GIT_TERMINAL_PROMPT": "0"}
# With no settings there is no hook, filter or monitor to run.
_NO_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


@dataclass(frozen=True)
class Repository:
    """A clone on this machine that has the run's commit."""

    top: str
    objects: str
    commit: str

    @classmethod
    def holding(cls, commit: str | None, places: Iterable[str]) -> Self | None:
        if commit is None or not re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", commit):
            return None
        for place in places:
            if _query(place, "cat-file", "-e", f"{commit}^{{commit}}") is not None:
                answer = _query(place, "rev-parse", "--show-toplevel", "--git-path", "objects")
                lines = os.fsdecode(answer or b"").splitlines()
                if len(lines) == 2:
                    return cls(lines[0], os.path.realpath(os.path.join(place, lines[1])), commit)
        return None

    def read(self, name: str) -> bytes | None:
        """Return a file as it was committed, or None if it was not."""
        return _query(self.top, "cat-file", "blob", f"{self.commit}:{name}")

    def check_out(self, folder: Path) -> None:
        """Check the commit out into a new repository, which borrows this one's objects."""
        kind = "sha1" if len(self.commit) == 40 else "sha256"
        _run_checked(folder, "init", "--quiet", "--template=", f"--object-format={kind}")
        (folder / ".git/objects/info/alternates").write_bytes(os.fsencode(self.objects) + b"\n")
        _run_checked(folder, "update-ref", "--no-deref", "HEAD", self.commit)
        _run_checked(folder, "read-tree", "--reset", "-u", "HEAD")


def apply_diff(folder: Path, diff: Path) -> bool:
    """Apply a diff, and return whether all of it fitted. Git refuses paths outside `folder`."""
    arguments = ("apply", "--reject", "--whitespace=nowarn", str(diff))
    return _git(folder, arguments, _NO_SETTINGS).returncode == 0


def without_git_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Leave out Git's variables, which may point at the user's repository."""
    return {name: value for name, value in environment.items() if not name.startswith("GIT_")}


def _query(folder: str, *arguments: str) -> bytes | None:
    try:
        done = _git(folder, arguments, {})
    except (OSError, ValueError):
        return None
    return None if done.returncode else done.stdout


def _run_checked(folder: Path, *arguments: str) -> None:
    done = _git(folder, arguments, _NO_SETTINGS)
    if done.returncode:
        reason = os.fsdecode(done.stderr).strip()
        raise StoreError(f"The commit cannot be checked out: {reason}. Fetch all of it first.")


def _git(
    folder: str | Path, arguments: Iterable[str], settings: Mapping[str, str]
) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(
        ["git", "-c", "core.fsmonitor=false", *arguments],
        cwd=folder,
        env={**without_git_variables(os.environ), **_OFFLINE, **settings},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
