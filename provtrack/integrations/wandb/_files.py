"""`wandb.save`, and the run's folder: files that are recorded again at the end if they changed."""

import atexit
import glob
import multiprocessing.util
import os
from collections.abc import Callable
from pathlib import Path

from provtrack.integrations._adapter import warn_on_error

_CHECKPOINT_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors")


class Files:
    def __init__(self, log: Callable[[Path, str, str], None]) -> None:
        self._log, self._pid = log, os.getpid()
        self._watched: dict[str, Path] = {}  # a pattern, and what its names are relative to
        self._recorded: dict[Path, tuple[int, int]] = {}

    def watch(self, pattern: str, base: Path) -> None:
        if not self._watched:  # both run before the hook that ends the run
            atexit.register(self.record_watched)
            multiprocessing.util.Finalize(None, self.record_watched, exitpriority=2000)
        self._watched[pattern] = base

    def record(self, pattern: str, base: Path) -> list[str]:
        found = sorted(glob.glob(pattern, recursive=True))
        for path in map(Path, found):
            with warn_on_error(f"wandb.save({pattern!r})"):
                if path.is_dir():
                    if not pattern.endswith("**"):
                        self.record(os.path.join(glob.escape(str(path)), "**"), base)
                    continue
                state = path.stat().st_mtime_ns, path.stat().st_size
                if self._recorded.get(path) != state:
                    self._recorded[path] = state
                    name = path.relative_to(base if path.is_relative_to(base) else path.parent)
                    kind = "checkpoint" if path.suffix in _CHECKPOINT_SUFFIXES else "file"
                    self._log(path, name.as_posix(), kind)
        return found

    def record_watched(self) -> None:
        if os.getpid() == self._pid:
            watched, self._watched = self._watched, {}
            for pattern, base in watched.items():
                self.record(pattern, base)
