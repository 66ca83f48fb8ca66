"""Describes the code that is opening a file, from the stack."""

import os
import sys
from types import FrameType
from typing import NamedTuple

from provtrack._autolog.files import paths

_HOOK_FILES = tuple(
    os.path.join(os.path.dirname(__file__), name) for name in ("watcher.py", "library_hooks.py")
)


class Caller(NamedTuple):
    is_tracker: bool  # provtrack, or another tracker
    is_script: bool
    functions: set[str]  # the names of all that are on the stack
    files: list[str]  # and their files

    def kind_among(self, kinds: dict[str, str]) -> str | None:
        return next((kind for name, kind in kinds.items() if name in self.functions), None)

    def is_under(self, *packages: str) -> bool:
        return any(f"-packages/{name}/" in file for file in self.files for name in packages)


def find_caller(*, is_native: bool = False) -> Caller:
    """Look at the frames above the hooks. A wrapper of provtrack's is the first if `is_native`."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frames or frame.f_code.co_filename not in _HOOK_FILES:
            frames.append(frame)
        frame = frame.f_back
    files = [frame.f_code.co_filename for frame in frames]
    first = next((file for file in files if not paths.is_standard_library(file)), "")
    # With no frame, it is the interpreter that opens the script; past pathlib, it is the caller.
    nearest = next((file for file in files if "pathlib" not in file), None)
    is_provtrack = paths.is_within(first, paths.PROVTRACK_FOLDER) and not is_native
    is_mlflows_store = any("-packages/mlflow/store/" in file for file in files)
    return Caller(
        is_tracker=is_provtrack or is_mlflows_store or "-packages/wandb/" in first,
        is_script=nearest is not None and not paths.is_library(nearest),
        functions={frame.f_code.co_name for frame in frames},
        files=files,
    )
