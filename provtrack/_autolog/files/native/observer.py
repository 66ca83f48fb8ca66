"""Reads the kernel's events, on a thread and whenever order matters, and hands on accesses."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from provtrack._autolog.files import paths
from provtrack._autolog.files.access import INFERRED, FileAccess, gap, state_at
from provtrack._autolog.files.native import notify, processes
from provtrack._autolog.files.native.claims import Claims
from provtrack._autolog.files.native.folders import WatchedFolders
from provtrack._autolog.files.native.held import HeldFile, HeldFiles
from provtrack._autolog.files.native.mentions import Mentions
from provtrack._autolog.files.native.programs import Programs
from provtrack._autolog.files.native.python_opens import PythonOpens, real_folder, real_path
from provtrack._autolog.files.native.ties import Ties, Window
from provtrack._autolog.files.native.uses import FileUse, UseTracker
from provtrack._autolog.files.reads import ReadMemory
from provtrack._autolog.patching import warn_once
from provtrack._recorder.threads import start_thread
from provtrack._unpatched import RLock

_SEARCH_S = 0.01  # the longest that one search for folders keeps its caller
_TICK_S, _IDLE_TICK_S = 0.25, 1.0  # with child programs to look at, and with none
# The least times between two listings of this process's descriptors, and of its many mappings.
_WHEN_IDLE, _BEFORE_A_WRITE, _WHEN_NEEDED = (1.0, 5.0), (0.02, 1.0), (0.0, 0.2)
# After each round the thread rests this many times as long as the round took, within bounds.
_REST_FACTOR, _MIN_REST_S, _MAX_REST_S = 100, 0.002, 0.2
_MAX_NEW_FILES = 10_000
_WHOLE_WRITE = notify.CREATED | notify.MODIFIED | notify.CLOSED_WRITABLE
_GONE = (0, 0, 0)  # the state of an input that was removed before it could be looked at


def can_observe() -> bool:
    return sys.platform == "linux" and os.path.isdir("/proc/self/fd")


def unseen_program(command: Sequence[str]) -> FileAccess:
    """Return the gap for a program that starts where provtrack cannot observe it."""
    name = os.path.basename(command[0])
    message = f"The files of {name} are not on record, since they can be seen only on Linux."
    return gap("process_not_followed", message)


class Observer:
    """Sees the native opens of this process, and all opens of the programs that it starts.

    `on_access` is called with a lock held that every `open` needs, so it must not wait.
    """

    def __init__(
        self,
        classifier: paths.PathClassifier,
        reads: ReadMemory,
        claims: Claims,
        on_access: Callable[[FileAccess], None],
        *,
        is_supervisor: bool = False,
    ) -> None:
        self.claims = claims
        self.folders = WatchedFolders(classifier, on_access)
        self.programs = Programs(claims, on_access)
        self._classifier, self._reads, self._on_access = classifier, reads, on_access
        self._is_supervisor = is_supervisor  # its own opens are all provtrack's
        self._pid = os.getpid()
        self._lock = RLock()
        self._is_busy = self._is_closed = False
        self._own, self._python = UseTracker(), PythonOpens()
        self._ties = Ties(self.programs, claims, classifier, self._hand_on, on_access)
        self._held = HeldFiles(classifier, self.folders)
        self._others: list[tuple[notify.Event, Window]] = []
        self._given: dict[str, str] = {}  # the path that the script used, by the real one
        self._updated: set[str] = set()  # files that a library has opened for update
        self._unclosed: set[str] = set()  # opened just now, perhaps by this process
        self._drained_at_s = self._own_files_at_s = self._mapped_files_at_s = time.monotonic()
        self._began_ns = time.time_ns()
        self._n_full_folders = 0
        reads.on_full = self.note_whole_folder

    def start(self, places: Iterable[str]) -> None:
        """Watch the working directory and these paths. A large tree is finished on the thread."""
        self.claims.refresh()
        if self.claims.is_first:  # such as a log that the command's output is sent to
            for path, hold in processes.open_files(self._pid).items():
                if hold.can_write and os.path.isfile(path):
                    self.claims.exclude(path)
        self.watch(places)
        self.folders.add(os.getcwd(), is_recursive=True)
        self._begin()

    def start_in_fork(self, parent: "Observer") -> None:
        """Take over in a forked child, unless inotify would tell it no more than its parent."""
        self._given, self._updated = parent._given, parent._updated
        self._python.seen = parent._python.seen
        parent.folders.close()
        if not (parent.folders.knows_own_events and self.folders.descriptors):
            self._is_closed = True
            self.folders.close()
            return
        self._held.pass_over(self._pid)
        self.folders.take_over(parent.folders)
        self._begin()

    def watch(self, places: Iterable[str]) -> None:
        with self._turn() as is_free:
            for place in places:
                self.folders.add_place_of(place)
            if is_free:
                self._search()

    def watch_if_room(self, folder: str) -> None:
        with self._turn() as is_free:
            if is_free:
                self.folders.add_if_room(real_folder(folder))
                self._search()

    def exclude(self, path: str) -> None:
        """Leave out a file, or all that is in a folder, in every process of the command."""
        with self._turn():
            self.claims.exclude(os.path.realpath(path))

    def is_temporary(self, path: str) -> bool:
        """Whether any process of the command has made the path, or its folder, with `tempfile`."""
        with self._turn():
            return self.claims.is_temporary(path)

    def follow_only(self, pid: int, mentions: Mentions) -> None:
        with self._turn():
            self.programs.follow_only(pid, mentions)

    def python_opens(self, path: str, *, is_read: bool, is_write: bool, by_script: bool) -> None:
        """Note an open that is about to happen, and that a hook has seen."""
        real = real_path(path)
        with self._turn() as is_free:
            if is_free:
                self._drain()
            if by_script and is_free and is_write:  # it may come from a file that is held open
                self._list_own_files(*_BEFORE_A_WRITE)
            if by_script and is_free and os.path.dirname(real) not in self.folders:
                self.folders.add_if_room(os.path.dirname(real))
                self._search()
            if by_script and real != path:
                self._given[real] = path
            self._python.expect(real, is_write=is_write)
            if is_read and not paths.is_code(real):
                self.claims.claim("read", real)
            if is_write:
                self.claims.claim("write", real)

    def python_moves(self, source: str, target: str | None) -> None:
        """Note a rename or a removal that is about to happen. What came before it goes first."""
        with self._turn() as is_free:
            if is_free:
                self._drain()
                self._judge_others()
            source = real_path(source)
            for uses in (self._own, self._ties.uses):
                uses.forget(source)
            if target is not None:
                self._ties.note_renamed(source)
            # What comes from an unwatched place may be native code's work, seen only as it arrives.
            is_known = source in self._python.seen or os.path.dirname(source) in self.folders
            if target is not None and is_known:
                real = os.path.join(real_folder(os.path.dirname(target)), os.path.basename(target))
                self._python.expect(real, is_open=False, is_write=True)
                self.claims.claim("write", real)

    def library_updates(self, path: str) -> None:
        """Note that a library has this file open for update, and that its read is on record."""
        self.watch([path])
        with self._turn():
            real = real_path(path)
            self._updated.add(real)
            self._ties.note_held(real)

    def python_spawns(self, command: Sequence[str], folder: str) -> Mentions:
        mentions = Mentions(command, folder)
        self.watch(mentions.places)
        with self._turn():
            if mentions.program == "git":
                self.claims.note_git(time.monotonic())
            else:
                self.programs.spawned(mentions)
        return mentions

    def provtrack_starts(self, command: Sequence[str]) -> None:
        if os.path.basename(command[0]) == "git":
            with self._turn():
                self.claims.note_git(time.monotonic())

    def note_whole_folder(self, folder: str) -> None:
        """Note that a folder is on record as a whole, so that reads in it add nothing."""
        with self._turn():
            real = real_folder(folder)
            self._reads.full_folders.add(real)
            self.folders.mute_reads(real)
            self.claims.claim_folder(real)

    def drain(self) -> None:
        """Hand on what this process's native code has done so far."""
        with self._turn() as is_free:
            if is_free:
                self._drain()

    def catch_up(self) -> None:
        """Hand on all that has happened, with the files that are still open, and the gaps."""
        with self._turn() as is_free:
            if not is_free:
                return
            self._drain()
            self._judge_others(always_look=True)
            self._list_own_files(*_WHEN_NEEDED)
            self.programs.report_unfollowed()
            for use in self._own.unfinished_writes():
                self._hand_on(use, time.monotonic(), None)
            self._ties.finish_writes()
            unclaimed = self._ties.take_due(everything=True)
        self._ties.report(unclaimed)

    def forget_reads(self) -> None:
        with self._turn():
            self._updated = set()
            self._own.forget_reads()
            self._ties.uses.forget_reads()
            self.folders.unmute_all()
            real_folder.cache_clear()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self.folders.close()
            self.claims.close()

    @contextlib.contextmanager
    def _turn(self) -> Iterator[bool]:
        """Take the lock. Yield False in a nested call, as from a signal handler or our own open."""
        with self._lock:
            was_busy, self._is_busy = self._is_busy, True
            try:
                yield not was_busy and not self._is_closed
            finally:
                self._is_busy = was_busy

    def _begin(self) -> None:
        with self._turn():
            self._search()
        self.claims.announce("listens" if self.folders.descriptors else "followed")
        start_thread("observer", self._run)

    def _run(self) -> None:
        try:
            while not self._is_closed:
                is_searching = self.folders.is_searching
                tick_s = _TICK_S if self.programs.are_any else _IDLE_TICK_S
                notify.wait(self.folders.descriptors, 0 if is_searching else tick_s)
                began_s = time.thread_time()
                self._round()
                rest_s = 0 if is_searching else (time.thread_time() - began_s) * _REST_FACTOR
                notify.wait([], min(max(rest_s, _MIN_REST_S), _MAX_REST_S))
        except Exception as error:
            warn_once("the files of native code and child programs", error)

    def _round(self) -> None:
        with self._turn() as is_free:
            if not is_free:
                return
            self._search()
            self._drain()
            self._judge_others(always_look=True)
            self._list_own_files(*_WHEN_IDLE)
            self._python.expire(self._drained_at_s)
            self.programs.report_unfollowed()
            unclaimed = self._ties.take_due(everything=False)
        self._ties.report(unclaimed)

    def _search(self) -> None:
        if not self._is_closed:
            self.folders.search(_SEARCH_S)

    def _drain(self) -> None:
        since_s, self._drained_at_s = self._drained_at_s, time.monotonic()
        for event in notify.in_order(self.folders.events()):
            if event.pid == self._pid and event.mask & notify.CLOSED_WRITABLE:
                self._list_own_files(*_BEFORE_A_WRITE)
            window = Window(since_s, time.monotonic())
            if event.mask & notify.OVERFLOWED:
                message = (
                    "Files were opened faster than the kernel could queue the events, so some that "
                    "native code or a child program used may be missing."
                )
                self._on_access(gap("limit_reached", message))
            elif event.mask & notify.IS_FOLDER:
                self._on_folder_event(event, window)
            else:
                self._on_file_event(event, window)

    def _on_file_event(self, event: notify.Event, window: Window) -> None:
        if event.pid not in (self._pid, notify.ANY_PROCESS):
            self._others.append((event, window))
            return
        path = os.path.join(event.folder, event.name)
        mask = self._python.unexplained(path, event.mask)
        if event.folder in self._reads.full_folders:
            self.folders.mute_reads(event.folder)
            mask &= ~(notify.OPENED | notify.ACCESSED | notify.CLOSED_READ_ONLY)
        if event.pid == notify.ANY_PROCESS:
            if mask:
                self._others.append((event._replace(mask=mask), window))
        elif mask and not self._is_supervisor and not self._is_left_out(path):
            for use in self._own.add(path, mask, event.pid):
                self._hand_on(use, window.at_s, None)
        if mask & notify.OPENED and not mask & (notify.CLOSED_READ_ONLY | notify.CLOSED_WRITABLE):
            self._unclosed.add(path)

    def _on_folder_event(self, event: notify.Event, window: Window) -> None:
        folder = os.path.join(event.folder, event.name)
        if event.mask & (notify.DELETED | notify.MOVED_FROM):
            self.folders.forget(folder)
        if not (event.mask & (notify.CREATED | notify.MOVED_TO) and self.folders.wants(folder)):
            return
        self.folders.add(folder, is_recursive=True)
        self._search()
        if event.mask & notify.MOVED_TO and folder in self._python.seen:
            return
        # What was written before the folder was watched is put down to whoever made the folder.
        self.claims.refresh()
        for parent, name in self._new_files_in(folder):
            if not self.claims.claimants("write", os.path.join(parent, name)):
                self._on_file_event(notify.Event(_WHOLE_WRITE, parent, name, event.pid), window)

    def _new_files_in(self, folder: str) -> Iterator[tuple[str, str]]:
        n_files = 0
        for parent, subfolders, names in os.walk(folder):
            if self._classifier.is_ignored_folder(parent):
                subfolders.clear()
                continue
            n_files += len(names)
            if n_files > _MAX_NEW_FILES:
                message = f"{folder} appeared with too many files in it to tell who wrote them."
                self._on_access(gap("limit_reached", message, folder, ["outputs"]))
                return
            for name in names:
                with contextlib.suppress(OSError):
                    if os.lstat(os.path.join(parent, name)).st_ctime_ns >= self._began_ns:
                        yield parent, name

    def _judge_others(self, *, always_look: bool = False) -> None:
        if not (self._others or always_look):
            return
        for program in self.programs.look():
            for file in self._held.new_in(program.pid, with_mapped=False):
                if not (program.is_our_copy and self.claims.is_claimed(file.path)):
                    self._on_held(file, program.pid, self._ties.uses)
        self._list_unclosed_files()
        others, self._others = self._others, []
        suspects_by_time: dict[float, set[int]] = {}
        for event, window in others:
            if window.since_s not in suspects_by_time:
                suspects_by_time[window.since_s] = self.programs.suspects(window.since_s)
            suspects = suspects_by_time[window.since_s]
            is_possible = suspects and not self.programs.is_stranger(event.pid)
            if is_possible or event.pid == notify.ANY_PROCESS:
                path = os.path.join(event.folder, event.name)
                if not self._is_left_out(path):
                    self._ties.add(path, event.mask, event.pid, window, suspects)
        self._mute_folders_of_workers()

    def _mute_folders_of_workers(self) -> None:
        """Forked workers claim under this process's id, and their folders are on its record."""
        if len(self.claims.full_folders) != self._n_full_folders:
            self._n_full_folders = len(self.claims.full_folders)
            for folder, pid in self.claims.full_folders.items():
                if pid == self.claims.pid or self._is_supervisor:
                    self.folders.mute_reads(folder)

    def _list_unclosed_files(self) -> None:
        """A file that is mapped, or watched by inotify, is read with no event until it closes."""
        unclosed, self._unclosed = self._unclosed, set()
        if any(path not in self._own or self._own.is_undecided(path) for path in unclosed):
            self._list_own_files(*_WHEN_NEEDED)

    def _list_own_files(self, interval_s: float, mapped_interval_s: float) -> None:
        now = time.monotonic()
        if self._is_supervisor or now - self._own_files_at_s < interval_s:
            return
        with_mapped = now - self._mapped_files_at_s >= mapped_interval_s
        self._own_files_at_s = now
        self._mapped_files_at_s = now if with_mapped else self._mapped_files_at_s
        for file in self._held.new_in(self._pid, with_mapped=with_mapped):
            if file.path not in self._python.seen:
                self._on_held(file, self._pid, self._own)

    def _on_held(self, file: HeldFile, pid: int, uses: UseTracker) -> None:
        if self._is_left_out(file.path):
            return
        self.folders.add_if_room(os.path.dirname(file.path))
        if file.is_read:
            self._hand_on(FileUse("read", file.path, pid, state_at(file.path)), time.monotonic())
        if file.is_writable:
            self._ties.note_held(file.path)
            uses.note_writable(file.path, pid, is_changed=file.is_changed)

    def _is_left_out(self, path: str) -> bool:
        return self._classifier.is_ignored(path) or self.claims.is_excluded(path)

    def _hand_on(self, use: FileUse, at_s: float, named_by: str | None = None) -> None:
        path = self._given.get(use.path, use.path)
        metadata = {INFERRED: f"the command of {named_by} names it"} if named_by else None
        access = FileAccess("read", path, at_s, is_observed=True, metadata=metadata)
        if use.action == "remove":
            self._on_access(access._replace(action="remove"))
        elif use.action == "write":
            self.claims.claim("write", use.path)
            if os.path.isfile(path):
                self._on_access(access._replace(action="write"))
        elif not paths.is_code(path):
            self.claims.claim("read", use.path)
            if use.path not in self._updated:
                self._hand_on_read(use, access)

    def _hand_on_read(self, use: FileUse, access: FileAccess) -> None:
        path, folder = access.path, os.path.dirname(access.path)
        if use.action == "update":
            if use.path not in self._python.seen:
                message = (
                    f"{path} was read and changed by native code or a child program, so what it "
                    "held before is not known. Name it with --input, or call use_artifact first."
                )
                self._on_access(gap("unattributed_file", message, path, ["inputs"]))
        elif folder not in self._reads.full_folders:
            if self._reads.is_first(folder, path):
                self._on_access(access._replace(state=use.state or state_at(path)))
            elif not os.path.lexists(path) and not self.claims.claimants("write", use.path):
                self._on_access(access._replace(state=use.state or _GONE))
