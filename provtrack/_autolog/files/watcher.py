"""Sees a process open, rename and remove files, through Python's audit events."""

import functools
import os
import stat
import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from provtrack._autolog.files import places
from provtrack._autolog.files.access import MANY_FILES, Action, FileAccess, state_at
from provtrack._autolog.files.descriptors import open_for_writing
from provtrack._autolog.patching import after_import, failed, replace, watch
from provtrack._probes.tree import FileState, file_state

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))) + os.sep
_LOADERS = {"_next_data", "_worker_loop"}
_MAX_REMEMBERED = 100_000
# Native code opens these functions' files, unseen: the module, the function, the argument.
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
    is_ours: bool  # provtrack's own doing, or another tracker's
    is_script: bool
    functions: set[str]


class FileWatcher:
    """Hands on each access that may make an input or an output, just before it happens."""

    def __init__(
        self,
        store: str | places.PathClassifier,
        on_access: Callable[[FileAccess], None],
        on_child: Callable[[], None],
    ) -> None:
        self.places = places.PathClassifier(store) if isinstance(store, str) else store
        self.being_written: list[str] = []  # by native code, at this moment
        self._on_access, self._on_child = on_access, on_child
        self._read: dict[str, dict[str, FileState]] = {}  # by folder, then by path
        self._full: set[str] = set()
        self._temporary: set[str] = set()
        self._may_have_open_files = False

    def install(self) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "open": self._opened,
            "os.rename": self._renamed,
            "os.remove": self._removed,
            "shutil.rmtree": self._removed,
            "tempfile.mkstemp": self._made_temporary,
            "tempfile.mkdtemp": self._made_temporary,
            **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn"), self._started),
        }

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:  # every `id()` comes through here too
                try:
                    handlers[event](*arguments)
                except Exception as error:
                    failed("a file", error)

        sys.addaudithook(audit)
        for native in _NATIVE:
            after_import(native[0], functools.partial(self._watch_native, *native[1:]))
        after_import("safetensors", self._watch_safe_open)

    def forget_reads(self) -> None:
        self._read, self._full = {}, set()

    def _opened(self, given: object, mode: object, flags: int) -> None:
        if (path := _absolute(given)) is None or flags & getattr(os, "O_DIRECTORY", 0):
            return
        if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND):
            self._note("read", path)
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._note("write" if flags & (os.O_TRUNC | os.O_EXCL) else "append", path)

    def _note(self, action: Action, path: str, *, is_native: bool = False) -> None:
        folder = os.path.dirname(path)
        if action == "read" and folder in self._full:
            return
        if action == "read" and "/snapshots/" in path and (hub := places.hub_snapshot(path)):
            if not _caller(is_native).is_ours and self._is_news(hub[0], path):
                self._on_access(FileAccess("read", hub[0], time.monotonic(), None, *hub[1:]))
            return
        if self.places.is_foreign(path) or (caller := _caller(is_native)).is_ours:
            return
        if action == "read" and is_native and os.path.isdir(path):  # of Parquet files
            if not self.places.is_too_wide(path):
                self._on_access(FileAccess("read", path, time.monotonic(), kind="dataset"))
            return
        if action == "read" and path.endswith(".py") and not caller.is_script:
            return  # an import, or a traceback: code is captured apart
        is_temporary = self._is_temporary(path)
        if action == "read" and (is_temporary or not self._is_news(folder, path)):
            return
        if action != "read" and os.path.isdir(path):
            return  # as tempfile opens its folder
        access = FileAccess(
            action, path, time.monotonic(), state_at(path), is_temporary=is_temporary
        )
        pretrained = "from_pretrained" if action == "read" else "save_pretrained"
        if pretrained in caller.functions and not self.places.is_too_wide(folder):
            access = access._replace(path=folder, state=None, kind="model")
        elif action == "read" and caller.functions & _LOADERS:
            access = access._replace(kind="dataset")
        elif action == "read" and "copyfile" in caller.functions:
            access = access._replace(kind="copy")
        self._on_access(access)
        if action != "read":
            self._may_have_open_files = True
        elif self._may_have_open_files:  # what is read now may yet end up in them
            still_open = [each for each in open_for_writing() if not self.places.is_foreign(each)]
            self._may_have_open_files = bool(still_open)
            for each in still_open:
                self._on_access(FileAccess("still open", each, time.monotonic()))

    def _is_news(self, folder: str, path: str) -> bool:
        """Whether it is a file that was not yet read as it is now."""
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return False
        if len(self._read) > _MAX_REMEMBERED:
            self._read = {}
        known = self._read.setdefault(folder, {})
        state = file_state(status)
        if not stat.S_ISREG(status.st_mode) or known.get(path) == state:
            return False
        known[path] = state
        if len(known) >= (_MAX_REMEMBERED if self.places.is_too_wide(folder) else MANY_FILES):
            self._full.add(folder)
            known.clear()
        return True

    def _renamed(self, old: object, new: object, old_fd: int, new_fd: int) -> None:
        source, path = _absolute(old), _absolute(new)
        if source is None or path is None or (old_fd, new_fd) != (-1, -1):
            return
        if not self.places.is_foreign(path):
            access = FileAccess("rename", path, time.monotonic(), state_at(path), source=source)
            self._on_access(access._replace(is_temporary=self._is_temporary(path)))

    def _removed(self, given: object, folder_fd: int | None = None) -> None:
        if (path := _absolute(given)) is not None and folder_fd in (-1, None):
            self._temporary.discard(path)
            if not self.places.is_foreign(path):
                self._on_access(FileAccess("remove", path, time.monotonic()))

    def _made_temporary(self, given: object) -> None:
        if (path := _absolute(given)) and len(self._temporary) < _MAX_REMEMBERED:
            self._temporary.add(path)

    def _is_temporary(self, path: str) -> bool:
        while self._temporary and path not in self._temporary:
            if path == (path := os.path.dirname(path)):
                return False
        return bool(self._temporary)

    def _started(self, *_: object) -> None:
        if not _caller(is_native=False).is_ours:
            self._on_child()

    def _watch_native(
        self, function: str, position: int, keyword: str, action: Action, module: Any
    ) -> None:
        def before(*args: Any, **kwargs: Any) -> None:
            path = _absolute(args[position] if len(args) > position else kwargs.get(keyword))
            self.being_written.append(path if path and action == "write" else "")
            if path is not None:
                self._note(action, path, is_native=True)

        def always() -> None:
            del self.being_written[-1:]

        kind, _, function = function.rpartition(".")
        watch(getattr(module, kind) if kind else module, function, before=before, always=always)

    def _watch_safe_open(self, module: Any) -> None:
        """It is a native class, which can be neither changed nor subclassed."""
        native, note = module.safe_open, self._note

        class Watched(type):
            def __call__(cls, filename: object, *args: Any, **kwargs: Any) -> Any:
                if (path := _absolute(filename)) is not None:
                    try:
                        note("read", path, is_native=True)
                    except Exception as error:
                        failed("safe_open", error)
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
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frames or frame.f_globals is not globals():
            frames.append(frame)
        frame = frame.f_back
    files = [frame.f_code.co_filename for frame in frames]
    first = next((file for file in files if not places.is_standard_library(file)), "")
    # With no frame, it is the interpreter that opens the script; past pathlib, it is the caller.
    nearest = next((file for file in files if "pathlib" not in file), None)
    return _Caller(
        is_ours=(first.startswith(_PACKAGE) and not is_native) or "-packages/wandb/" in first,
        is_script=nearest is not None and not places.is_library(nearest),
        functions={frame.f_code.co_name for frame in frames},
    )
