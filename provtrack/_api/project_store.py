"""Finds the project's store for a reader who works in one of the project's subfolders.

Recording does not look for it: a job that records to `./provruns` may go on to copy that folder.
"""

import os

from provtrack._api.progress import current_listener
from provtrack._format.default_store import store_above


def given_or_found(path: str | os.PathLike[str] | None) -> str | os.PathLike[str] | None:
    """Return the given store, else the one in a folder above, else None for the default one."""
    found = store_above() if path is None else None
    if found is None:
        return path
    current_listener().found_store(found)
    return found
