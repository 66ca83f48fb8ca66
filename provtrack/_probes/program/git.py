"""Reads the state of a git checkout without changing it."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from provtrack._probes.children import Child, start_program

MAX_DIFF_BYTES = 8 * 2**20
# An audit event, by which the watcher of files knows that git may be reading the checkout.
GIT_IS_RUNNING = "provtrack.git"
_TIMEOUT_S = 10.0
_POLL_S = 0.05

_GIT = ("git", "-c", "core.fsmonitor=false", "-c", "diff.suppressBlankEmpty=false")
# `git diff` will not do: it obeys the user's display settings, and rewrites the index even when
# told to take no optional locks.
_DIFF = (
    "diff-index",
    "--patch",
    "--binary",
    "--no-color",
    "--no-ext-diff",
    "--no-textconv",
    "--src-prefix=a/",
    "--dst-prefix=b/",
    "--ignore-submodules=untracked",
)
# These would point git at another repository, or strip the context from the diff.
_UNSET_VARIABLES = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_DIFF_OPTS"}
# With no protocol allowed, a partial clone cannot fetch the objects that it lacks.
_SET_VARIABLES = {"GIT_OPTIONAL_LOCKS": "0", "GIT_ALLOW_PROTOCOL": "", "GIT_TERMINAL_PROMPT": "0"}


@dataclass(frozen=True)
class Checkout:
    """A working tree. `remote` and `diff` are as git gave them, not yet redacted.

    `dirty` is false only when the tracked files are known to match `commit`. `diff` is None when
    they do, and when it could not be taken. `problem` then says why.
    """

    root: str
    commit: str | None
    branch: str | None
    remote: str | None
    dirty: bool
    diff: bytes | None
    problem: str | None = None


class _GitError(Exception):
    pass


def read_checkout(directory: Path) -> Checkout | None:
    """Describe the checkout around `directory`. Return None without git or a repository."""
    root = _line(directory, "rev-parse", "--show-toplevel")
    if root is None:
        return None
    top = Path(root)
    commit = _line(top, "rev-parse", "--verify", "--quiet", "HEAD")
    ref = _line(top, "symbolic-ref", "--quiet", "HEAD")
    diff = problem = None
    try:
        diff = _output(top, *_DIFF, commit, "--") if commit else None
    except (OSError, _GitError) as error:
        problem = str(error)
    return Checkout(
        root=root,
        commit=commit,
        branch=ref.removeprefix("refs/heads/") if ref else None,
        remote=_remote(top),
        dirty=diff != b"",
        diff=diff or None,
        problem=problem,
    )


def _remote(root: Path) -> str | None:
    """Return the URL of `origin`, else of the first remote."""
    listing = _line(root, "config", "--get-regexp", r"^remote\..*\.url$") or ""
    urls: dict[str, str] = {}
    for line in listing.splitlines():
        key, _, url = line.partition(" ")
        urls.setdefault(key, url)
    return urls.get("remote.origin.url") or next(iter(urls.values()), None)


def _line(directory: Path, *arguments: str) -> str | None:
    try:
        return os.fsdecode(_output(directory, *arguments)).removesuffix("\n") or None
    except (OSError, _GitError):
        return None


def _output(directory: Path, *arguments: str) -> bytes:
    """Return what git prints. Raise if it is missing, fails, prints too much or is too slow."""
    environ = {
        name: value for name, value in os.environ.copy().items() if name not in _UNSET_VARIABLES
    }
    with _scratch_file() as output:
        command = [*_GIT, "-C", str(directory), *arguments]
        sys.audit(GIT_IS_RUNNING)
        _wait(start_program(command, environ | _SET_VARIABLES, stdout=output.fileno()), output)
        output.seek(0)
        return output.read()


def _scratch_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # a container may have no folder that can be written
        return open(os.memfd_create("git"), "w+b")
    return tempfile.TemporaryFile()


def _wait(process: Child, output: IO[bytes]) -> None:
    deadline, status = time.monotonic() + _TIMEOUT_S, None
    problem = f"git took over {_TIMEOUT_S:.0f} s"
    while time.monotonic() < deadline:
        # The wait is short, so that a diff of gigabytes is dropped before it fills the memory.
        with contextlib.suppress(subprocess.TimeoutExpired):
            status = process.wait(_POLL_S)
        sys.audit(GIT_IS_RUNNING)
        if os.fstat(output.fileno()).st_size > MAX_DIFF_BYTES:
            problem = f"they are over {MAX_DIFF_BYTES >> 20} MiB"
            break
        if status == 0:
            return
        if status is not None:
            raise _GitError(f"git exited with status {status}; `git diff HEAD` shows why")
    process.kill()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_TIMEOUT_S)
    raise _GitError(problem)
