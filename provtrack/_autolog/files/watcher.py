"""Sees a process open, rename and remove files, through Python's audit events."""

import itertools
import os
import stat
import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from provtrack._autolog.files import paths
from provtrack._autolog.files.access import Action, FileAccess, open_for_writing, state_at
from provtrack._autolog.files.folding import MANY_FILES, ancestors
from provtrack._autolog.patching import after_import, replace, warn_once, watch
from provtrack._probes.tree import FileState, file_state

_LOADERS = {"_next_data", "_worker_loop"}  # the functions in which a DataLoader reads samples
# Under these functions a file's folder stands for it, as an artifact of this kind.
_FOLDER_READERS = {"from_pretrained": "model", "load_from_disk": "dataset"}
_FOLDER_WRITERS = {"save_pretrained": "model", "save_to_disk": "dataset"}
_MAX_REMEMBERED = 100_000
# These functions open their files in native code, which raises no audit event. A row has the
# module, the function, the position and keyword of the path, and what is done to the file.
_NATIVE: list[tuple[str, str, int, str, Action]] = [
    ("torch.serialization", "save", 1, "f", "write"),
    ("torch.jit._serialization", "save", 1, "f", "write"),
    ("torch.jit._serialization", "load", 0, "f", "read"),
    ("torch.jit._script", "ScriptModule.save", 1, "f", "write"),
    ("torch.jit._script", "RecursiveScriptModule.save", 1, "f", "write"),
    ("pyarrow.parquet.core", "ParquetWriter.__init__", 1, "where", "write"),
    ("pyarrow.parquet.core", "ParquetFile.__init__", 1, "source", "read"),
    ("pyarrow.parquet.core", "read_table", 0, "source", "read"),
    ("pandas.io.parquet", "to_parquet", 1, "path", "write"),
    ("safetensors", "serialize_file", 1, "filename", "write"),
]


class _Caller(NamedTuple):
    is_tracker: bool  # provtrack, or another tracker
    is_script: bool
    functions: set[str]  # the names of all that are on the stack

    def kind_among(self, kinds: dict[str, str]) -> str | None:
        return next((kind for name, kind in kinds.items() if name in self.functions), None)


class FileWatcher:
    """Hands on each access that may make an input or an output, just before it happens."""

    def __init__(
        self,
        classifier: paths.PathClassifier,
        on_access: Callable[[FileAccess], None],
        on_child: Callable[[], None],
    ) -> None:
        self.classifier = classifier
        self.being_written: list[str] = []  # by native code, at this moment
        self._on_access, self._on_child = on_access, on_child
        self._read_states: dict[str, dict[str, FileState]] = {}  # by folder, then by path
        self._full_folders: set[str] = (
            set()
        )  # folders with so many reads that further ones add nothing
        self._temporary: set[str] = set()
        self._may_have_open_files = False

    def install(self) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "os.rename": self._on_rename,
            "os.remove": self._on_remove,
            "shutil.rmtree": self._on_remove,
            "tempfile.mkstemp": self._on_temporary,
            "tempfile.mkdtemp": self._on_temporary,
            **dict.fromkeys(
                ("subprocess.Popen", "os.system", "os.posix_spawn"), self._on_subprocess
            ),
        }

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:  # every `id()` comes through here too
                try:
                    handlers[event](*arguments)
                except Exception as error:
                    warn_once("a file", error)

        sys.addaudithook(audit)
        for module, *call in _NATIVE:
            after_import(module, self._watch_native, *call)
        after_import("safetensors", self._watch_safe_open)

    def observe(self) -> None:
        """From now on, see also what native code and child programs open."""

    def catch_up(self) -> None:
        """Hand on what native code and child programs have done so far."""

    def expect(self, values: object) -> None:
        """Watch the paths among these params, wherever they lead."""

    def forget_reads(self) -> None:
        self._read_states, self._full_folders = {}, set()

    def _on_open(self, given: object, mode: object, flags: int) -> None:
        path = _absolute(given)
        if path is None or flags & getattr(os, "O_DIRECTORY", 0):
            return
        if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND):
            self._note("read", path)
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._note("write" if flags & (os.O_TRUNC | os.O_EXCL) else "append", path)

    def _note(self, action: Action, path: str, *, is_native: bool = False) -> None:
        if action == "read":
            self._note_read(path, is_native)
        else:
            self._note_write(action, path, is_native)

    def _note_read(self, path: str, is_native: bool) -> None:
        folder = os.path.dirname(path)
        if folder in self._full_folders:
            return
        snapshot = paths.hub_snapshot(path) if "/snapshots/" in path else None
        if snapshot is None and self.classifier.is_ignored(path):
            return
        caller = _caller(is_native)
        if caller.is_tracker:
            return
        if snapshot is not None:
            folder, kind, name = snapshot
            if self._is_first_read(folder, path):
                self._on_access(FileAccess("read", folder, time.monotonic(), kind=kind, name=name))
            return
        if is_native and os.path.isdir(path):  # a folder of Parquet files
            if not self.classifier.is_too_wide(path):
                self._on_access(FileAccess("read", path, time.monotonic(), kind="dataset"))
            return
        if path.endswith(".py") and not caller.is_script:
            return  # it is an import or a traceback, and code is captured separately
        if self._is_temporary(path) or not self._is_first_read(folder, path):
            return
        access = FileAccess("read", path, time.monotonic(), state_at(path))
        folder_kind = caller.kind_among(_FOLDER_READERS)
        if folder_kind and not self.classifier.is_too_wide(folder):
            access = access._replace(path=folder, state=None, kind=folder_kind)
        elif caller.functions & _LOADERS:
            access = access._replace(kind="dataset")
        elif "copyfile" in caller.functions:
            access = access._replace(kind="copy")
        self._on_access(access)
        if self._may_have_open_files:  # what is read now may yet end up in them
            still_open = list(itertools.filterfalse(self.classifier.is_ignored, open_for_writing()))
            self._may_have_open_files = bool(still_open)
            for file in still_open:
                self._on_access(FileAccess("still open", file, time.monotonic()))

    def _note_write(self, action: Action, path: str, is_native: bool) -> None:
        if self.classifier.is_ignored(path):
            return
        caller, folder = _caller(is_native), os.path.dirname(path)
        if caller.is_tracker or os.path.isdir(path):  # tempfile opens its folder for writing
            return
        access = FileAccess(action, path, time.monotonic(), state_at(path))
        folder_kind = caller.kind_among(_FOLDER_WRITERS)
        if folder_kind and not self.classifier.is_too_wide(folder):
            access = access._replace(path=folder, state=None, kind=folder_kind)
        self._on_access(access._replace(is_temporary=self._is_temporary(path)))
        self._may_have_open_files = True

    def _is_first_read(self, folder: str, path: str) -> bool:
        """Whether the path is a regular file that has not been read in its present state."""
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return False
        if len(self._read_states) > _MAX_REMEMBERED:
            self._read_states = {}
        known = self._read_states.setdefault(folder, {})
        state = file_state(status)
        if not stat.S_ISREG(status.st_mode) or known.get(path) == state:
            return False
        known[path] = state
        if len(known) >= (_MAX_REMEMBERED if self.classifier.is_too_wide(folder) else MANY_FILES):
            self._full_folders.add(folder)
            known.clear()
        return True

    def _on_rename(self, old: object, new: object, old_fd: int, new_fd: int) -> None:
        source, path = _absolute(old), _absolute(new)
        if source is None or path is None or (old_fd, new_fd) != (-1, -1):
            return
        if not self.classifier.is_ignored(path):
            access = FileAccess("rename", path, time.monotonic(), state_at(path), source=source)
            self._on_access(access._replace(is_temporary=self._is_temporary(path)))

    def _on_remove(self, given: object, folder_fd: int | None = None) -> None:
        path = _absolute(given)
        if path is not None and folder_fd in (-1, None):
            self._temporary.discard(path)
            if not self.classifier.is_ignored(path):
                self._on_access(FileAccess("remove", path, time.monotonic()))

    def _on_temporary(self, given: object) -> None:
        path = _absolute(given)
        if path and len(self._temporary) < _MAX_REMEMBERED:
            self._temporary.add(path)

    def _is_temporary(self, path: str) -> bool:
        return bool(self._temporary) and not self._temporary.isdisjoint(ancestors(path))

    def _on_subprocess(self, *_: object) -> None:
        if not _caller(is_native=False).is_tracker:
            self._on_child()

    def _watch_native(
        self, module: Any, function: str, position: int, keyword: str, action: Action
    ) -> None:
        def before(*args: Any, **kwargs: Any) -> None:
            path = _absolute(args[position] if len(args) > position else kwargs.get(keyword))
            self.being_written.append(path if path and action == "write" else "")
            if path is not None:
                self._note(action, path, is_native=True)

        def always() -> None:
            del self.being_written[-1:]

        class_name, _, name = function.rpartition(".")
        owner = getattr(module, class_name) if class_name else module
        watch(owner, name, before=before, always=always)

    def _watch_safe_open(self, module: Any) -> None:
        """Replace `safe_open`, since a native class can be neither patched nor subclassed."""
        native, note = module.safe_open, self._note

        class Watched(type):
            def __call__(cls, filename: object, *args: Any, **kwargs: Any) -> Any:
                path = _absolute(filename)
                if path is not None:
                    try:
                        note("read", path, is_native=True)
                    except Exception as error:
                        warn_once("safe_open", error)
                return native(filename, *args, **kwargs)

            def __instancecheck__(cls, value: object) -> bool:
                return isinstance(value, native)

        replace(module, "safe_open", Watched("safe_open", (), {"__doc__": native.__doc__}))


def _absolute(given: object) -> str | None:
    if not isinstance(given, str | bytes | os.PathLike):
        return None
    try:
        return os.path.abspath(os.fsdecode(given))
    except OSError:  # the working directory is gone
        return None


def _caller(is_native: bool) -> _Caller:
    """Describe the code that opens a file, from the stack above this module."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frames or frame.f_globals is not globals():
            frames.append(frame)
        frame = frame.f_back
    files = [frame.f_code.co_filename for frame in frames]
    first = next((file for file in files if not paths.is_standard_library(file)), "")
    # With no frame, it is the interpreter that opens the script; past pathlib, it is the caller.
    nearest = next((file for file in files if "pathlib" not in file), None)
    is_provtrack = paths.is_within(first, paths.PROVTRACK_FOLDER) and not is_native
    return _Caller(
        is_tracker=is_provtrack or "-packages/wandb/" in first,
        is_script=nearest is not None and not paths.is_library(nearest),
        functions={frame.f_code.co_name for frame in frames},
    )
