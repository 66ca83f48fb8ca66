"""Gives what is made in a shared store the access that the store's own folder gives.

A store is shared with its group if the group may write to that folder, or if the folder is setgid,
and with everyone if all may write to it. Otherwise the umask alone decides.
"""

import contextlib
import os
import stat
from pathlib import Path

MARKER_NAME = "store.json"
_READ = stat.S_IRGRP | stat.S_IROTH
_GROUP_PROJECT = stat.S_ISGID | stat.S_IRWXG


def make_store_folder(root: Path) -> None:
    """Make a store's folder. In a group's folder it is the group's, unless the umask hides it."""
    if root.is_dir():
        return
    root.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(OSError):
        mode = stat.S_IMODE(root.stat().st_mode)
        if mode & stat.S_IRGRP and root.parent.stat().st_mode & _GROUP_PROJECT == _GROUP_PROJECT:
            root.chmod(mode | _GROUP_PROJECT)


def make_folder(path: Path, *, parents: bool = False) -> None:
    """Make a folder in a store, unless it is there."""
    try:
        path.mkdir()
    except FileNotFoundError:
        if not parents:
            raise
        make_folder(path.parent, parents=True)
        make_folder(path)
    except OSError:
        if not path.is_dir():
            raise
    else:
        share(path)


def share(path: Path) -> None:
    """Open a new file or folder to those who share its store. It never raises.

    They may write to a folder, but only read a file, since each file has one writer.
    """
    if not hasattr(os, "chown"):
        return
    with contextlib.suppress(OSError):
        root = next((folder for folder in path.parents if (folder / MARKER_NAME).exists()), None)
        if root is None:
            return
        store = root.stat()
        granted = _granted(store.st_mode)
        if not granted:
            return
        status = path.stat()
        if status.st_gid != store.st_gid:
            try:
                os.chown(path, -1, store.st_gid)
            except OSError:  # the user is not in that group
                # The file's own group then gets what everyone does.
                granted = (granted & stat.S_IRWXO) * 0o11
        if not stat.S_ISDIR(status.st_mode):
            granted &= _READ
        if granted & ~status.st_mode:
            path.chmod(stat.S_IMODE(status.st_mode) | granted)


def _granted(store_mode: int) -> int:
    granted = 0
    if store_mode & (stat.S_IWGRP | stat.S_ISGID):
        granted |= store_mode & _GROUP_PROJECT
    if store_mode & stat.S_IWOTH:
        granted |= store_mode & (stat.S_IRWXG | stat.S_IRWXO)
    return granted
