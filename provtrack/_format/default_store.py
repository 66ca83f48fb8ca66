"""Where a store that is given by a relative path, or not at all, lies once a script has moved."""

import contextlib
import os
import sys

_start_folder: str | None = None  # where this process was when it first imported provtrack
with contextlib.suppress(OSError):
    _start_folder = os.getcwd()


def default_store() -> str:
    """Return `PROVTRACK_STORE`, else `provruns`, as seen from the folder where the script began.

    A script that moves into an output folder so keeps one store. One that moves out of its project,
    or to a folder that has a store, has chosen another.
    """
    given = os.environ.get("PROVTRACK_STORE") or "provruns"
    if os.path.isabs(given) or given.startswith("~") or ":/" in given:
        return given
    folder = _where_hydra_began()
    if folder is None and not os.path.isdir(given) and _is_below_start_folder():
        folder = _start_folder
    return os.path.join(folder, given) if folder else given


def _where_hydra_began() -> str | None:
    module = sys.modules.get("hydra.core.hydra_config")
    with contextlib.suppress(Exception):  # no job is running
        return str(module.HydraConfig.get().runtime.cwd) if module else None
    return None


def _is_below_start_folder() -> bool:
    if _start_folder is None:
        return False
    prefix = os.path.join(_start_folder, "")
    # These hold many projects, so a move within one is a move to a project.
    wide = (os.path.expanduser("~"), os.environ.get("TMPDIR") or "/tmp")
    if any(os.path.join(folder, "").startswith(prefix) for folder in wide):
        return False
    with contextlib.suppress(OSError):
        return os.getcwd().startswith(prefix)
    return False
