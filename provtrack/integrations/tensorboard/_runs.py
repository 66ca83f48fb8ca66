"""Decides which run a writer logs to. Writers share a run only if their folders are related."""

import contextlib
import gc
import os
import re
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import provtrack
from provtrack.integrations._adapter import next_trial_id, store_path
from provtrack.integrations._calls import script_name

# The importer has the same splits. Neither may import the other, so a test compares them.
_SPLIT = re.compile(r"train(ing)?|val(id|idation)?|dev|eval(uation)?|test(ing)?", re.IGNORECASE)
_RANK_SUFFIX = re.compile(r"[-_./]rank[-_]?[0-9]+(?=/|$)", re.IGNORECASE)

_lock = threading.RLock()
_group_of_run: dict[provtrack.Run, "_WriterGroup"] = {}
_group_of_root: dict[Path, "_WriterGroup"] = {}


class _WriterGroup:
    """The writers that log to one run."""

    def __init__(
        self, name: str, purge_step: int | None, users_run: provtrack.Run | None = None
    ) -> None:
        self.name, self._purge_step = name, purge_step
        self.run = users_run  # else None, until the run starts
        self.is_users_run = users_run is not None
        self.thread = threading.current_thread()
        self.open_writers: weakref.WeakSet[Destination] = weakref.WeakSet()
        self.folders: set[Path] = set()  # its root and splits, but not those that lie inside them
        self.contexts: dict[str, str | None] = {}  # by folder
        self.hparams: dict[str, str] = {}  # the repr of each value
        self.written: set[str] = set()  # the folders that have values in this attempt

    def open_run(self) -> provtrack.Run:
        """Start the run, or reopen it as its next attempt. A user's run is not reopened."""
        if self.run is not None and (self.is_users_run or self.run.is_open):
            return self.run
        options: dict[str, Any] = {"name": self.name, "resume": "allow"}
        if self.run is not None:
            options.update(store=store_path(self.run), run_id=self.run.id)
        elif self._purge_step is not None:
            options["run_id"] = next_trial_id() or _earlier_run_id(self.name)
        else:
            options["run_id"] = next_trial_id()
        self.run = provtrack.start_run(script_name(), activate=_can_activate_run(), **options)
        self.thread = threading.current_thread()
        self.written.clear()
        _group_of_run[self.run] = self
        return self.run

    def end_attempt(self) -> None:
        """End the run, so that its writers' next value reopens it. A user's run stays open."""
        if self.run is not None and not self.is_users_run:
            for writer in self.open_writers:
                writer.forget_run()
            self.run.end()

    def context_for(self, folder: str, split: str | None) -> str | None:
        """Return the split, else None for the first folder and the name of any further one."""
        if folder not in self.contexts:
            context = split
            if context is None and self.contexts:
                context = Path(folder).name
            is_taken = context in self.contexts.values()
            self.contexts[folder] = folder if is_taken else context
        return self.contexts[folder]


class Destination:
    """The run and the context that one writer logs to. It lives exactly as long as the writer."""

    def __init__(self, log_dir: str, purge_step: int | None, *, is_default_folder: bool) -> None:
        path = Path(_RANK_SUFFIX.sub("", log_dir) or log_dir)
        self._split = path.name if _SPLIT.fullmatch(path.name) else None
        self.name = str(path.parent if self._split else path)
        self._folder, self._purge_step = str(path), purge_step
        self._run: provtrack.Run | None = None  # from its first value until it is closed
        self.context: str | None = None
        with _lock:
            group = self._group_of_users_run()
            # A default folder is named by the second, so two quick trials may be given the same.
            if group is None and not is_default_folder:
                group = self._group_of_folder()
            self._group = group or _WriterGroup(self.name, purge_step)
            self.hparams = self._group.hparams
            self._group.open_writers.add(self)
            if purge_step is not None and self._folder in self._group.written:
                self._group.end_attempt()  # only earlier attempts can be rewound
            # With `writer = SummaryWriter(...)` in a loop, the last trial's writer is dropped only
            # after this one is made. The run then starts at the first value, when it can be active.
            if self._group.run is not None or _can_activate_run():
                self._open_run()

    def run(self) -> provtrack.Run:
        """Return the run to log to, which reopens a writer that was closed."""
        run = self._run
        if run is None:
            with _lock:
                self._group.open_writers.add(self)
                run = self._run = self._open_run()
                self.context = self._group.context_for(self._folder, self._split)
                self._group.written.add(self._folder)
        return run

    def forget_run(self) -> None:
        self._run = None

    def flush(self) -> None:
        if self._group.run is not None:
            self._group.run.flush()

    def close(self) -> None:
        with _lock:
            group, self._run = self._group, None
            is_last = set(group.open_writers) == {self}
            group.open_writers.discard(self)
            if is_last and group.run is not None and not group.is_users_run:
                group.run.end()
            else:
                self.flush()

    def _open_run(self) -> provtrack.Run:
        run = self._group.open_run()
        if self._purge_step is not None:
            run.rewind(self._purge_step)
            self._purge_step = None
        return run

    def _group_of_users_run(self) -> _WriterGroup | None:
        active = provtrack.active_run(strict=False)
        if active is None:
            return None
        group = _group_of_run.setdefault(active, _WriterGroup(self.name, None, active))
        return group if group.is_users_run else None

    def _group_of_folder(self) -> _WriterGroup:
        root, folder = Path(os.path.abspath(self.name)), Path(os.path.abspath(self._folder))
        if root not in _group_of_root:
            related = [
                group
                for group in _group_of_root.values()
                if group.open_writers and any(_are_nested(folder, other) for other in group.folders)
            ]
            if len(related) == 1:  # a folder that holds several runs is part of none
                return related[0]
            _group_of_root[root] = _WriterGroup(self.name, self._purge_step)
        _group_of_root[root].folders.add(folder)
        return _group_of_root[root]


class FixedDestination:
    """A run that someone else has chosen, and will end. `name` is the writer's folder."""

    def __init__(
        self, run: provtrack.Run, name: str, context: Callable[[], str | None] = lambda: None
    ) -> None:
        self._run, self.name, self._context = run, name, context
        self.hparams: dict[str, str] = {}

    @property
    def context(self) -> str | None:
        return self._context()

    def run(self) -> provtrack.Run:
        return self._run

    def flush(self) -> None:
        self._run.flush()

    close = flush


def _are_nested(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)


def _can_activate_run() -> bool:
    """End the runs whose writers were dropped, and return whether this thread then has none."""
    _end_abandoned_runs()
    if _thread_has_run():
        gc.collect()  # a dropped writer is often in a cycle, with the trainer that held it
        _end_abandoned_runs()
    return not _thread_has_run()


def _end_abandoned_runs() -> None:
    for run, group in list(_group_of_run.items()):
        is_ours_to_end = group.thread is threading.current_thread() or not group.thread.is_alive()
        if is_ours_to_end and not group.open_writers and not group.is_users_run and group.run:
            group.run.end()
        if not run.is_open or not run.id:
            del _group_of_run[run]


def _thread_has_run() -> bool:
    """Return whether a run is active, other than one that another thread's writers started."""
    active = provtrack.active_run(strict=False)
    if active is None:
        return False
    group = _group_of_run.get(active)
    return group is None or group.is_users_run or group.thread is threading.current_thread()


def _earlier_run_id(name: str) -> str | None:
    """Return the id of the run that an earlier launch of the script left for this folder."""
    with contextlib.suppress(provtrack.ProvtrackError):  # there is no store yet
        for view in provtrack.open_store(search_parents=False).runs(experiment=script_name()):
            if view.name == name:
                begun_by_another_rank = view.status == "running" and view.attempts == 1
                return None if begun_by_another_rank else view.id
    return None
