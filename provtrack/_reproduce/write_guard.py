"""Keeps each Python process of a reproduction to the scratch directory's code and files.

It guards against a script's habits, such as a path that it builds from $HOME. It is no sandbox.
"""

import contextlib
import importlib.util
import json
import os
import sys
from collections.abc import MutableMapping
from importlib.machinery import ModuleSpec, PathFinder
from typing import NamedTuple

from provtrack._autolog.files.access import FileAccess
from provtrack._autolog.files.places import PathClassifier, is_library, is_within
from provtrack._autolog.files.watcher import FileWatcher

_VARIABLE = "PROVTRACK_REPRODUCING"
_BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")


class WriteGuard(NamedTuple):
    top: str  # of the scratch directory
    mirror: str
    store: str
    roots: list[str]  # the project's folders
    outputs: list[str]
    began_ns: int

    def send(self, environment: MutableMapping[str, str]) -> None:
        environment[_VARIABLE] = terms = os.path.join(self.top, "fence.json")
        with open(terms, "w") as file:
            json.dump(self, file)
        others = environment.get("PYTHONPATH")
        environment["PYTHONPATH"] = _BOOT + os.pathsep + others if others else _BOOT

    @property
    def log(self) -> str:
        """Holds the first path at which a process was stopped."""
        return os.path.join(self.top, "stopped")

    def is_in_checkout(self, path: str) -> bool:
        is_inside = any(is_within(path, root) for root in self.roots)
        return is_inside and not is_within(path, self.top) and not is_library(path + "/")

    def on_access(self, access: FileAccess) -> None:
        if access.action in ("read", "still open"):
            return
        for path in filter(None, (access.path, access.source)):
            # To remove or rename a link does nothing to what it leads to.
            folder, name = os.path.split(path)
            real = os.path.join(os.path.realpath(folder), name)
            if access.action in ("write", "append"):
                real = os.path.realpath(real)
            if self._is_the_users(real) or self._is_the_users(path):
                with contextlib.suppress(OSError), open(self.log, "xb") as file:
                    file.write(os.fsencode(real))
                raise SystemExit(f"provtrack: stopped before it could change {real}")
        self._make_folder(os.path.dirname(access.path), access)

    def _is_the_users(self, path: str) -> bool:
        if is_within(path, self.top) or is_within(path, self.store):
            return False
        if any(is_within(path, each) for each in (*self.roots, *self.outputs)):
            return True
        is_data = os.path.isfile(path) or os.path.isdir(path)
        return is_data and os.stat(path).st_mtime_ns < self.began_ns

    def _make_folder(self, folder: str, access: FileAccess) -> None:
        """One that the script takes for granted. Made any sooner, it would fail a `mkdir`."""
        if access.action != "remove" and is_within(folder, self.mirror):
            was = folder[len(self.mirror) :]
            if not os.path.exists(folder) and (
                os.path.isdir(was) or any(is_within(each, was) for each in self.outputs)
            ):
                os.makedirs(folder, exist_ok=True)


class _Places(PathClassifier):
    """The project is watched wherever it lies. It may be a home folder, which has caches."""

    def __init__(self, fence: WriteGuard) -> None:
        super().__init__(fence.store)
        self._fence = fence

    def is_foreign(self, path: str) -> bool:
        inner = [path[len(root) :] for root in self._fence.roots if is_within(path, root)]
        is_own = self._fence.is_in_checkout(path) and any("/." not in each for each in inner)
        return not is_own and super().is_foreign(path)


class _EditableFinder:
    """Comes before the finders of editable installs, and leads their answers into the mirror."""

    def __init__(self, fence: WriteGuard) -> None:
        self._fence = fence

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        for finder in later if path is None else ():
            spec = finder.find_spec(name, None) if hasattr(finder, "find_spec") else None
            if spec and spec.origin and self._fence.is_in_checkout(spec.origin):
                if not os.path.exists(mirrored := self._fence.mirror + spec.origin):
                    raise ModuleNotFoundError(f"{spec.origin} is not on record", name=name)
                return importlib.util.spec_from_file_location(name, mirrored)
        return None


def at_boot() -> None:
    try:
        with open(os.environ[_VARIABLE]) as file:
            fence = WriteGuard(*json.load(file))
    except (KeyError, OSError):
        return
    own = (sys.prefix, sys.base_prefix)
    for index, entry in enumerate(sys.path):
        is_pythons = any(is_within(entry, each) and each not in fence.roots for each in own)
        if fence.is_in_checkout(real := os.path.realpath(entry)) and not is_pythons:
            sys.path[index] = fence.mirror + real
    sys.meta_path.insert(sys.meta_path.index(PathFinder) + 1, _EditableFinder(fence))
    watcher = FileWatcher(fence.store, fence.on_access, lambda: None)
    watcher.places = _Places(fence)
    watcher.install()
