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
from provtrack._autolog.files.paths import PathClassifier, is_library, is_within
from provtrack._autolog.files.watcher import FileWatcher

_VARIABLE = "PROVTRACK_REPRODUCING"
_BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")


class WriteGuard(NamedTuple):
    """The paths that a process must keep to. They reach it in a file in the scratch directory."""

    scratch: str
    mirror: str
    store: str
    roots: list[str]  # These are the project's folders.
    outputs: list[str]
    began_ns: int

    def add_to(self, environment: MutableMapping[str, str]) -> None:
        """Make each Python process that starts with this environment call `install`."""
        environment[_VARIABLE] = os.path.join(self.scratch, "write_guard.json")
        with open(environment[_VARIABLE], "w") as file:
            json.dump(self, file)
        others = environment.get("PYTHONPATH")
        environment["PYTHONPATH"] = _BOOT + os.pathsep + others if others else _BOOT

    @property
    def log(self) -> str:
        """The file that holds the first path at which a process was stopped."""
        return os.path.join(self.scratch, "stopped")

    def is_in_checkout(self, path: str) -> bool:
        is_inside = any(is_within(path, root) for root in self.roots)
        return is_inside and not is_within(path, self.scratch) and not is_library(path + "/")

    def on_access(self, access: FileAccess) -> None:
        if access.action in ("read", "still open"):
            return
        for path in filter(None, (access.path, access.source)):
            # To remove or rename a link does nothing to what it leads to.
            folder, name = os.path.split(path)
            real = os.path.join(os.path.realpath(folder), name)
            if access.action in ("write", "append"):
                real = os.path.realpath(real)
            if self._is_user_file(real) or self._is_user_file(path):
                with contextlib.suppress(OSError), open(self.log, "xb") as file:
                    file.write(os.fsencode(real))
                raise SystemExit(f"provtrack: stopped before it could change {real}")
        self._make_folder(os.path.dirname(access.path), access)

    def _is_user_file(self, path: str) -> bool:
        if is_within(path, self.scratch) or is_within(path, self.store):
            return False
        if any(is_within(path, place) for place in (*self.roots, *self.outputs)):
            return True
        is_data = os.path.isfile(path) or os.path.isdir(path)
        return is_data and os.stat(path).st_mtime_ns < self.began_ns

    def _make_folder(self, folder: str, access: FileAccess) -> None:
        """Make a folder that the script takes for granted. Any sooner, it would fail a `mkdir`."""
        if access.action == "remove" or not is_within(folder, self.mirror):
            return
        original = folder[len(self.mirror) :]
        if not os.path.exists(folder) and (
            os.path.isdir(original) or any(is_within(output, original) for output in self.outputs)
        ):
            os.makedirs(folder, exist_ok=True)


class _ProjectClassifier(PathClassifier):
    """Has the project watched wherever it lies, but for hidden folders, which may be caches."""

    def __init__(self, guard: WriteGuard) -> None:
        super().__init__(guard.store)
        self._guard = guard

    def is_ignored(self, path: str) -> bool:
        inner = [path[len(root) :] for root in self._guard.roots if is_within(path, root)]
        in_project = self._guard.is_in_checkout(path) and any("/." not in part for part in inner)
        return not in_project and super().is_ignored(path)


class _EditableFinder:
    """Comes before the finders of editable installs, and leads their answers into the mirror."""

    def __init__(self, guard: WriteGuard) -> None:
        self._guard = guard

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if path is not None:  # A submodule follows its package.
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, None) if hasattr(finder, "find_spec") else None
            if spec and spec.origin and self._guard.is_in_checkout(spec.origin):
                mirrored = self._guard.mirror + spec.origin
                if not os.path.exists(mirrored):
                    raise ModuleNotFoundError(f"{spec.origin} is not on record", name=name)
                return importlib.util.spec_from_file_location(name, mirrored)
        return None


def install() -> None:
    """Guard this process, if it is part of a reproduction."""
    try:
        with open(os.environ[_VARIABLE]) as file:
            guard = WriteGuard(*json.load(file))
    except (KeyError, OSError):
        return
    prefixes = [prefix for prefix in (sys.prefix, sys.base_prefix) if prefix not in guard.roots]
    for index, entry in enumerate(sys.path):
        real = os.path.realpath(entry)
        if guard.is_in_checkout(real) and not any(is_within(entry, prefix) for prefix in prefixes):
            sys.path[index] = guard.mirror + real
    sys.meta_path.insert(sys.meta_path.index(PathFinder) + 1, _EditableFinder(guard))
    FileWatcher(_ProjectClassifier(guard), guard.on_access, lambda: None).install()
