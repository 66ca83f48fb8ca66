"""Where the store lies when the caller names none: for recording, and for reading."""

import contextlib
import os
import sys

_NAME = "provruns"

_start_folder: str | None = None  # where this process was when it first imported provtrack
with contextlib.suppress(OSError):
    _start_folder = os.getcwd()


def default_store() -> str:
    """Return `PROVTRACK_STORE`, else `provruns`, as seen from the folder where the script began.

    A script that moves into an output folder so keeps one store. One that moves out of its project,
    or to a folder that has a store, has chosen another.
    """
    given = os.environ.get("PROVTRACK_STORE") or _NAME
    if os.path.isabs(given) or given.startswith("~") or ":/" in given:
        return given
    folder = _where_hydra_began()
    if folder is None and not os.path.isdir(given) and _is_below_start_folder():
        folder = _start_folder
    return os.path.join(folder, given) if folder else given


def store_above() -> str | None:
    """Find the project's store in a folder above, if none is named and the default one is absent.

    The search ends at the root of a repository. It never enters a folder that holds many projects,
    or one of another user, who could have put a store there to be found.
    """
    if os.environ.get("PROVTRACK_STORE"):
        return None
    with contextlib.suppress(OSError):
        default = os.path.abspath(default_store())
        if os.path.lexists(default):
            return None
        folder = os.path.dirname(default)
        # A user who works in a colleague's project means that project's store.
        owners = {os.stat(folder).st_uid, os.geteuid() if hasattr(os, "geteuid") else 0}
        while not (os.path.lexists(os.path.join(folder, ".git")) or _holds_many_projects(folder)):
            folder = os.path.dirname(folder)
            if _holds_many_projects(folder) or os.stat(folder).st_uid not in owners:
                return None
            store = os.path.join(folder, _NAME)
            if os.path.isdir(os.path.join(store, "runs")):
                return store if os.lstat(store).st_uid in owners else None
    return None


def _holds_many_projects(folder: str) -> bool:
    """Tell whether this is home, the temporary folder, a folder above either, or a disk's root."""
    prefix = os.path.join(os.path.realpath(folder), "")
    wide = (os.path.expanduser("~"), os.environ.get("TMPDIR") or "/tmp")
    if any(os.path.join(os.path.realpath(each), "").startswith(prefix) for each in wide):
        return True
    return folder == os.path.dirname(folder)


def _where_hydra_began() -> str | None:
    module = sys.modules.get("hydra.core.hydra_config")
    with contextlib.suppress(Exception):  # no job is running
        return str(module.HydraConfig.get().runtime.cwd) if module else None
    return None


def _is_below_start_folder() -> bool:
    if _start_folder is None:
        return False
    with contextlib.suppress(OSError):
        is_below = os.getcwd().startswith(os.path.join(_start_folder, ""))
        # A move within a folder that holds many projects is a move to a project.
        return is_below and not _holds_many_projects(_start_folder)
    return False
