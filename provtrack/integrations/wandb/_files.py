"""The files of `wandb.save` and of `run.dir`."""

import atexit
import glob
import multiprocessing.util
import os
from collections.abc import Callable
from pathlib import Path

from provtrack.integrations._adapter import warn_on_error

_CHECKPOINT_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors")


class SavedFiles:
    """Records files that match a pattern, and again at the end those that have changed."""

    def __init__(self, log: Callable[[Path, str, str], None]) -> None:
        self._log, self._pid = log, os.getpid()
        self._watched: dict[str, Path] = {}  # the folder that each pattern's names start from
        self._recorded: dict[Path, tuple[int, int]] = {}  # each file's mtime and size

    def watch(self, pattern: str, base: Path, *, may_hook_exit: bool) -> None:
        """Have `record_watched` record these files: at `finish` or, if allowed, at exit."""
        if may_hook_exit and not self._watched:  # both run before the hook that ends the run
            atexit.register(self.record_watched)
            multiprocessing.util.Finalize(None, self.record_watched, exitpriority=2000)
        self._watched[pattern] = base

    def record(self, pattern: str, base: Path) -> list[str]:
        """Record the new and changed files that match, and return every path that matches."""
        matches = sorted(glob.glob(pattern, recursive=True))
        for path in map(Path, matches):
            with warn_on_error(f"wandb.save({pattern!r})"):
                if path.is_dir():
                    if not pattern.endswith("**"):
                        self.record(os.path.join(glob.escape(str(path)), "**"), base)
                    continue
                version = path.stat().st_mtime_ns, path.stat().st_size
                if self._recorded.get(path) != version:
                    self._recorded[path] = version
                    name = path.relative_to(base if path.is_relative_to(base) else path.parent)
                    kind = "checkpoint" if path.suffix in _CHECKPOINT_SUFFIXES else "file"
                    self._log(path, name.as_posix(), kind)
        return matches

    def record_watched(self) -> None:
        if os.getpid() == self._pid:  # a forked child inherits the exit hooks
            watched, self._watched = self._watched, {}
            for pattern, base in watched.items():
                self.record(pattern, base)


Files = SavedFiles  # as saved checkpoints name it
