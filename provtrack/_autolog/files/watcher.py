"""Sees a process open, rename and remove files, through Python's audit events and other hooks."""

import atexit
import itertools
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from provtrack._autolog.files import paths
from provtrack._autolog.files.access import Action, FileAccess, open_for_writing, state_at
from provtrack._autolog.files.callers import Caller, find_caller
from provtrack._autolog.files.folding import ancestors
from provtrack._autolog.files.library_hooks import Intent, LibraryHooks, absolute
from provtrack._autolog.files.native import hints, pythons
from provtrack._autolog.files.native.claims import Claims
from provtrack._autolog.files.native.observer import Observer, can_observe, unseen_program
from provtrack._autolog.files.reads import MAX_REMEMBERED, ReadMemory
from provtrack._autolog.patching import after_import, warn_once, watch
from provtrack._probes.tree import FileState

_LOADERS = {"_next_data", "_worker_loop"}  # the functions in which a DataLoader reads samples
# Under these functions a file's folder stands for it, as an artifact of this kind.
_FOLDER_READERS = {"from_pretrained": "model", "load_from_disk": "dataset"}
_FOLDER_WRITERS = {"save_pretrained": "model", "save_to_disk": "dataset"}
_TRACKERS_WITH_DATABASES = ("optuna", "mlflow", "trackio", "aim")
_SYSTEM_QUERIES = ("git", "uname", "sysctl", "file")
_NATIVE_FILES = "the files of native code and child programs"


class FileWatcher:
    """Hands on each access that may make an input or an output.

    Those that a hook sees come just before they happen. After `observe`, so do those that only the
    kernel sees, just after they have happened.
    """

    def __init__(
        self,
        classifier: paths.PathClassifier,
        on_access: Callable[[FileAccess], None],
        on_child: Callable[[], None],
    ) -> None:
        self.classifier = classifier
        self._on_access, self._on_child = on_access, on_child
        self._libraries = LibraryHooks(self._on_library_call)
        self.being_written = self._libraries.being_written
        self._reads = ReadMemory(classifier, on_access)
        self._observer: Observer | None = None
        self._is_observing = False
        self._temporary: set[str] = set()
        self._updated: dict[str, FileState | None] = {}  # as they were when a library opened them
        self._may_have_open_files = False

    def install(self) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "os.rename": self._on_rename,
            "os.remove": self._on_remove,
            "shutil.rmtree": self._on_remove,
            "tempfile.mkstemp": self._on_temporary,
            "tempfile.mkdtemp": self._on_temporary,
            "sqlite3.connect": self._libraries.on_sqlite_connect,
            "os.listdir": self._on_listing,
            "os.scandir": self._on_listing,
            "os.chdir": self._on_chdir,
            "subprocess.Popen": lambda _, words, folder, env: self._on_spawn(words, folder, env),
            "os.posix_spawn": lambda _, words, env: self._on_spawn(words, None, env),
            "os.system": lambda line: self._on_spawn(["sh", "-c", line], None, None),
            "provtrack.git": lambda: self._on_own_program(["git"]),
            "os.exec": self._on_exec,
        }

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:  # every `id()` comes through here too
                try:
                    handlers[event](*arguments)
                except Exception as error:
                    warn_once("a file", error)

        sys.addaudithook(audit)
        self._libraries.install()

    def observe(self) -> None:
        """From now on, see also what native code and child programs open."""
        self._is_observing = True
        if not can_observe():
            return
        try:
            claims = Claims()
            claims.send(os.environ)
            self._observer = Observer(self.classifier, self._reads, claims, self._on_observed)
            self._observer.start(hints.paths_among(hints.at_start()))
        except Exception as error:
            warn_once(_NATIVE_FILES, error)
            return
        os.register_at_fork(after_in_child=self._observe_in_fork)
        atexit.register(self.catch_up)
        after_import("multiprocessing.connection", self._watch_results)

    def catch_up(self) -> None:
        """Hand on what native code and child programs have done so far."""
        try:
            if self._observer is not None:
                self._observer.catch_up()
                return
            for path, state in self._updated.copy().items():
                self._updated[path] = state_at(path)
                if self._updated[path] not in (state, None):
                    self._on_observed(FileAccess("write", path, time.monotonic(), is_observed=True))
        except Exception as error:
            warn_once(_NATIVE_FILES, error)

    def expect(self, values: object) -> None:
        """Watch the paths among these params, wherever they lead."""
        try:
            if self._observer is not None:
                self._observer.watch(hints.paths_among(values))
        except Exception as error:
            warn_once(_NATIVE_FILES, error)

    def leave_out(self, path: str) -> None:
        if self._observer is not None:
            self._observer.exclude(path)

    def forget_reads(self) -> None:
        self._reads.forget()
        self._updated = {}
        if self._observer is not None:
            self._observer.forget_reads()

    def _on_open(self, given: object, mode: object, flags: int) -> None:
        path = absolute(given)
        if path is None or flags & getattr(os, "O_DIRECTORY", 0):
            return
        is_read = not flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND)
        write: Action | None = None
        if flags & (os.O_WRONLY | os.O_RDWR):
            write = "write" if flags & (os.O_TRUNC | os.O_EXCL) else "append"
        self._note(path, is_read=is_read, write=write, is_native=False)

    def _on_library_call(self, intent: Intent, path: str) -> None:
        if intent != "update":
            is_read = intent == "read"
            self._note(path, is_read=is_read, write=None if is_read else "write", is_native=True)
        elif path not in self._updated and not self.classifier.is_ignored(path):
            self._note_update(path)

    def _note(self, path: str, *, is_read: bool, write: Action | None, is_native: bool) -> None:
        if write is None and os.path.dirname(path) in self._reads.full_folders:
            return
        snapshot = paths.hub_snapshot(path) if is_read and "/snapshots/" in path else None
        if snapshot is None and self.classifier.is_ignored(path):
            return
        caller = find_caller(is_native=is_native)
        if self._observer is not None and not (snapshot and self.classifier.is_ignored(path)):
            by_script = not (caller.is_tracker or self._is_temporary(path) or paths.is_code(path))
            self._observer.python_opens(
                path, is_read=is_read, is_write=write is not None, by_script=by_script
            )
        if caller.is_tracker:
            return
        if snapshot is not None:
            folder, kind, name = snapshot
            if self._reads.is_first(folder, path):
                self._on_access(FileAccess("read", folder, time.monotonic(), kind=kind, name=name))
        elif is_read and is_native and os.path.isdir(path):  # such as a folder of Parquet files
            self._note_folder_read(path)
        elif is_read:
            self._note_read(path, caller)
        if write is not None:
            self._note_write(write, path, caller)

    def _note_folder_read(self, folder: str) -> None:
        if not self.classifier.is_too_wide(folder):
            self._on_access(FileAccess("read", folder, time.monotonic(), kind="dataset"))
            if self._observer is not None:
                self._observer.note_whole_folder(folder)

    def _note_read(self, path: str, caller: Caller) -> None:
        folder = os.path.dirname(path)
        if path.endswith(".py") and not caller.is_script:
            return  # it is an import or a traceback, and code is captured separately
        if self._is_temporary(path) or not self._reads.is_first(folder, path):
            return
        if self._observer is not None and self._observer.is_temporary(path):
            return
        access = FileAccess("read", path, time.monotonic(), state_at(path))
        folder_kind = caller.kind_among(_FOLDER_READERS)
        if paths.is_checkpoint(folder) and "_save_checkpoint" not in caller.functions:
            folder_kind = "model" if os.path.exists(f"{folder}/trainer_state.json") else folder_kind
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

    def _note_write(self, action: Action, path: str, caller: Caller) -> None:
        if os.path.isdir(path):  # tempfile opens its folder for writing
            return
        access = FileAccess(action, path, time.monotonic(), state_at(path))
        folder, folder_kind = os.path.dirname(path), caller.kind_among(_FOLDER_WRITERS)
        if folder_kind and not self.classifier.is_too_wide(folder):
            access = access._replace(path=folder, state=None, kind=folder_kind)
        self._on_access(access._replace(is_temporary=self._is_temporary(path)))
        self._may_have_open_files = True

    def _note_update(self, path: str) -> None:
        """A database is an input as it was first opened, and an output only if it then changes."""
        if find_caller(is_native=True).is_under(*_TRACKERS_WITH_DATABASES):
            self.leave_out(path)
            return
        self._note(path, is_read=True, write=None, is_native=True)
        self._updated[path] = state_at(path)
        if self._observer is not None:
            self._observer.library_updates(path)
        if self._is_observing:
            self._on_access(FileAccess("may change", path, time.monotonic()))

    def _on_observed(self, access: FileAccess) -> None:
        if access.action == "gap":
            self._on_access(access)
        elif access.action != "read":
            self._on_access(access._replace(is_temporary=self._is_temporary(access.path)))
        elif not self._is_temporary(access.path):
            self._on_access(access._replace(kind="dataset") if _is_loader_worker() else access)

    def _on_rename(self, old: object, new: object, old_fd: int, new_fd: int) -> None:
        source, path = absolute(old), absolute(new)
        if source is None or path is None or (old_fd, new_fd) != (-1, -1):
            return
        if not self.classifier.is_ignored(path):
            if self._observer is not None:
                self._observer.python_moves(source, path)
            access = FileAccess("rename", path, time.monotonic(), state_at(path), source=source)
            self._on_access(access._replace(is_temporary=self._is_temporary(path)))

    def _on_remove(self, given: object, folder_fd: int | None = None) -> None:
        path = absolute(given)
        if path is None or folder_fd not in (-1, None):
            return
        if not self.classifier.is_ignored(path):
            if self._observer is not None:
                self._observer.python_moves(path, None)
            self._on_access(FileAccess("remove", path, time.monotonic()))
        self._temporary.discard(path)

    def _on_temporary(self, given: object) -> None:
        path = absolute(given)
        if path and len(self._temporary) < MAX_REMEMBERED:  # past that, they count as other files
            self._temporary.add(path)
            if self._observer is not None:
                self._observer.claims.note_temporary(path)

    def _is_temporary(self, path: str) -> bool:
        return bool(self._temporary) and not self._temporary.isdisjoint(ancestors(path))

    def _on_listing(self, given: object) -> None:
        """A script that lists a folder is likely to open what is in it."""
        folder = absolute(given)
        if self._observer is None or folder is None or folder in self._observer.folders:
            return
        if self.classifier.is_ignored_folder(folder) or _is_listed_for_imports(folder):
            return
        if not find_caller().is_tracker:
            self._observer.watch_if_room(folder)

    def _on_chdir(self, given: object) -> None:
        folder = absolute(given)
        if self._observer is not None and folder is not None:
            self._observer.watch([folder])

    def _on_spawn(
        self, words: Sequence[Any], folder: object, environment: Mapping[Any, Any] | None
    ) -> None:
        command = [os.fsdecode(word) for word in words]
        if not command or find_caller().is_tracker:
            self._on_own_program(command)
            return
        self._on_child()
        if self._observer is not None:
            self._observer.python_spawns(command, absolute(folder or ".") or "/")
        if not self._is_observing:
            return
        if pythons.is_cut_off(command, environment):
            self._on_access(pythons.unfollowed(command))
        is_harmless = pythons.is_python(command) or os.path.basename(command[0]) in _SYSTEM_QUERIES
        if self._observer is None and not is_harmless:
            self._on_access(unseen_program(command))

    def _on_own_program(self, command: Sequence[str]) -> None:
        if self._observer is not None and command:
            self._observer.provtrack_starts(command)

    def _on_exec(self, _: object, words: Sequence[Any], environment: object) -> None:
        if self._observer is not None:
            self._observer.claims.announce("followed")  # and no longer listening

    def _observe_in_fork(self) -> None:
        parent, self._observer = self._observer, None
        if parent is None or "_execute_child" in find_caller().functions:
            return  # subprocess calls its `preexec_fn`, and then runs another program
        try:
            self._observer = Observer(
                self.classifier, self._reads, parent.claims, self._on_observed
            )
            self._observer.start_in_fork(parent)
        except Exception as error:
            warn_once(_NATIVE_FILES, error)

    def _watch_results(self, module: Any) -> None:
        """A worker reports its files before its result, since it may be killed just after."""

        def before(*_: object) -> None:
            if self._observer is not None:
                self._observer.drain()

        if hasattr(module.Connection, "_send_bytes"):
            watch(module.Connection, "_send_bytes", before=before)


def _is_loader_worker() -> bool:
    worker = sys.modules.get("torch.utils.data._utils.worker")
    return getattr(worker, "_worker_info", None) is not None


def _is_listed_for_imports(folder: str) -> bool:
    """Tell a search for code, as in an editable package's checkout, from one for the script's data.

    Other jobs and git read such a folder all the time, and each of those reads would be a gap.
    """
    if [folder] == sys.path[:1]:  # the script's own
        return False
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("provtrack."):
        frame = frame.f_back
    return folder in sys.path or frame.f_code.co_filename.startswith("<frozen importlib")
