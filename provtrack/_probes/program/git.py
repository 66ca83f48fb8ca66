"""Reads the state of a git checkout without changing it."""

import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from provtrack._forks import no_fork

MAX_DIFF_BYTES = 8 * 2**20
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
    they do, and when it is too large or too slow to take.
    """

    root: str
    commit: str | None
    branch: str | None
    remote: str | None
    dirty: bool
    diff: bytes | None


def read_checkout(directory: Path) -> Checkout | None:
    """Describe the checkout around `directory`. Return None without git or a repository."""
    root = _line(directory, "rev-parse", "--show-toplevel")
    if root is None:
        return None
    top = Path(root)
    commit = _line(top, "rev-parse", "--verify", "--quiet", "HEAD")
    ref = _line(top, "symbolic-ref", "--quiet", "HEAD")
    diff = _output(top, *_DIFF, commit, "--") if commit else None
    return Checkout(
        root=root,
        commit=commit,
        branch=ref.removeprefix("refs/heads/") if ref else None,
        remote=_remote(top),
        dirty=diff != b"",
        diff=diff or None,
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
    return os.fsdecode(_output(directory, *arguments) or b"").removesuffix("\n") or None


def _output(directory: Path, *arguments: str) -> bytes | None:
    """Return what git prints, or None if it is missing, fails, prints too much or is too slow."""
    environ = {
        name: value for name, value in os.environ.copy().items() if name not in _UNSET_VARIABLES
    }
    try:
        with no_fork():
            process = subprocess.Popen(
                [*_GIT, *arguments],
                cwd=directory,
                env=environ | _SET_VARIABLES,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
    except OSError:
        return None
    with process:
        try:
            return _collect(process)
        finally:
            process.kill()


def _collect(process: subprocess.Popen[bytes]) -> bytes | None:
    deadline = time.monotonic() + _TIMEOUT_S
    while time.monotonic() < deadline:
        try:
            # The wait is short, so that a diff of gigabytes is dropped before it fills the memory.
            output, _ = process.communicate(timeout=_POLL_S)
        except subprocess.TimeoutExpired as unfinished:
            if len(unfinished.output or b"") > MAX_DIFF_BYTES:
                return None
        else:
            return output if process.returncode == 0 and len(output) <= MAX_DIFF_BYTES else None
    return None
