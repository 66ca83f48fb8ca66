"""The files of `wandb.save` and of `run.dir`."""

import atexit
import glob
import multiprocessing.util
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import provtrack
from provtrack.integrations._adapter import warn_on_error
from provtrack.integrations._calls import as_run_id

_CHECKPOINT_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors")


class SavedFiles:
    """Records files that match a pattern, and again at the end those that have changed."""

    def __init__(self, log: Callable[[Path, str, str], None]) -> None:
        self._log, self._pid = log, os.getpid()
        self._watched: list[tuple[str, Path]] = []  # a pattern, and where its names start from
        self._recorded: dict[str, tuple[Path, int, int]] = {}  # each name's file, mtime and size

    def watch(self, pattern: str, base: Path, *, may_hook_exit: bool) -> None:
        """Have `record_watched` record these files: at `finish` or, if allowed, at exit."""
        if may_hook_exit and not self._watched:  # both run before the hook that ends the run
            atexit.register(self.record_watched)
            multiprocessing.util.Finalize(None, self.record_watched, exitpriority=2000)
        if (pattern, base) not in self._watched:
            self._watched.append((pattern, base))

    def record(self, pattern: str, base: Path) -> list[str]:
        """Record the new and changed files that match, and return every path that matches."""
        matches = sorted(glob.glob(pattern, recursive=True))
        for path in map(Path, matches):
            with warn_on_error(f"wandb.save({pattern!r})"):
                if path.is_dir():
                    if not pattern.endswith("**"):
                        self.record(os.path.join(glob.escape(str(path)), "**"), base)
                    continue
                name = path.relative_to(base if path.is_relative_to(base) else path.parent)
                if self.mark_recorded(path, name.as_posix()):
                    self._log(path, name.as_posix(), kind_of(path))
        return matches

    def mark_recorded(self, path: Path, name: str) -> bool:
        """Remember that the store has the file as it is now, and return whether that is new."""
        version = path, path.stat().st_mtime_ns, path.stat().st_size
        is_new = self._recorded.get(name) != version
        self._recorded[name] = version
        return is_new

    def record_watched(self) -> None:
        if os.getpid() == self._pid:  # a forked child inherits the exit hooks
            watched, self._watched = self._watched, []
            for pattern, base in watched:
                self.record(pattern, base)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state["_watched"], dict):  # as saved checkpoints have it
            self._watched = list(state["_watched"].items())


def kind_of(path: Path) -> str:
    return "checkpoint" if path.suffix in _CHECKPOINT_SUFFIXES else "file"


def restore_file(store: Path | None, run_path: str, name: str, target: Path) -> None:
    """Copy the newest save of a name, by the run `[[entity/]project/]id`, to `target`."""
    try:
        view = provtrack.open_store(store).run(as_run_id(run_path.rpartition("/")[2]))
        source = view.artifact_path(name)
    except provtrack.ProvtrackError as error:
        raise ValueError(f"File {name} not found in {run_path}. {error}") from error
    if source.resolve() != target.resolve():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.copyfile(source, target)


Files = SavedFiles  # as saved checkpoints name it
