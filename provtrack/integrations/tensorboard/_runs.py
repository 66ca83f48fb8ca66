"""Which run a writer belongs to: writers share one only if their folders are parts of one."""

import contextlib
import gc
import os
import re
import threading
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import provtrack
from provtrack.integrations._adapter import Attachment, active_run, next_id_from_environment
from provtrack.integrations._calls import Beside, Own, is_open, new_run_id, script_name

_SPLIT = re.compile(r"train(ing)?|val(id|idation)?|dev|eval(uation)?|test(ing)?", re.IGNORECASE)
_RANK = re.compile(r"[-_./]rank[-_]?[0-9]+(?=/|$)", re.IGNORECASE)

_lock = threading.RLock()
_by_run: dict[provtrack.Run, "_Shared"] = {}
_by_root: dict[Path, "_Shared"] = {}


class _Shared:
    """A run, and the writers that log to it."""

    def __init__(self, name: str, purge_step: int | None) -> None:
        self.name, self._purge_step = name, purge_step
        self.attachment: Attachment | None = None  # until the run starts
        self.thread = threading.current_thread()
        self.open: weakref.WeakSet[Seat] = weakref.WeakSet()
        self.folders: set[Path] = set()  # its root and splits, but not those that lie inside them
        self.contexts: dict[str, str | None] = {}
        self.hparams: dict[str, Any] = {}

    @property
    def is_users(self) -> bool:
        return self.attachment is not None and not self.attachment.is_owner

    def run(self) -> provtrack.Run:
        """Started if need be, or reopened as its next attempt. A user's is not reopened."""
        before = self.attachment
        if before is not None and (self.is_users or is_open(before.run)):
            return before.run
        options: dict[str, Any]
        if before is not None:
            options = {"store": before.run.path.parent.parent, "run_id": before.run.id}
        else:
            run_id = next_id_from_environment()
            if run_id is None and self._purge_step is not None:
                run_id = _run_named(self.name)
            options = {"run_id": run_id}
        start = Own if _is_thread_free() else Beside
        self.attachment = start(script_name(), name=self.name, resume="allow", **options)
        self.thread, _by_run[self.attachment.run] = threading.current_thread(), self
        return self.attachment.run

    def context_for(self, folder: str, split: str | None) -> str | None:
        if folder not in self.contexts:
            wanted = split or (Path(folder).name if self.contexts else None)
            self.contexts[folder] = folder if wanted in self.contexts.values() else wanted
        return self.contexts[folder]


class Seat:
    """One writer's place in a run. It lives exactly as long as the writer."""

    def __init__(self, log_dir: str, purge_step: int | None, *, is_named: bool) -> None:
        path = Path(_RANK.sub("", log_dir) or log_dir)
        self._split = path.name if _SPLIT.fullmatch(path.name) else None
        self._name = str(path.parent if self._split else path)
        self._folder, self._purge_step = str(path), purge_step
        self._run: provtrack.Run | None = None  # from its first value until it is closed
        self.context: str | None = None
        with _lock:
            # A default folder is named by the second, so two quick trials may be given the same.
            shared = self._users_run() or (self._run_of_folder() if is_named else None)
            self._shared = shared or _Shared(self._name, purge_step)
            self._shared.open.add(self)
            # With `writer = SummaryWriter(...)` in a loop, the last trial's writer goes only after
            # this one is made. Then the run starts at the first value, to become the active one.
            if self._shared.attachment is not None or _is_thread_free():
                self._start()

    def run(self) -> provtrack.Run:
        """The run to write to now."""
        if (run := self._run) is None:
            with _lock:
                self._shared.open.add(self)
                run = self._run = self._start()
                self.context = self._shared.context_for(self._folder, self._split)
        return run

    def flush(self) -> None:
        if self._shared.attachment is not None:
            self._shared.attachment.run.flush()

    def close(self) -> None:
        with _lock:
            shared, self._run = self._shared, None
            was_open = self in shared.open
            shared.open.discard(self)
            if was_open and not shared.open and shared.attachment and not shared.is_users:
                shared.attachment.close()
            else:
                self.flush()

    def log_hparams(
        self, hparams: Mapping[str, Any], name: str | None
    ) -> contextlib.AbstractContextManager[provtrack.Run]:
        """Gives the run that they describe: this one, or a child if this one has other values."""
        run, known = self.run(), self._shared.hparams
        if all(repr(value) == known.get(key, repr(value)) for key, value in hparams.items()):
            run.log_params(hparams)
            known |= {key: repr(value) for key, value in hparams.items()}
            return contextlib.nullcontext(run)
        return Beside(
            script_name(),
            name=f"{self._name}/{name or 'hparams'}",
            params=hparams,
            parent=run.id or None,
            store=run.path.parent.parent,
            run_id=new_run_id(),
            rank=0,
            world_size=1,
            system_interval=None,
        ).run

    def _start(self) -> provtrack.Run:
        run = self._shared.run()
        if self._purge_step is not None:
            run.rewind(self._purge_step)
            self._purge_step = None
        return run

    def _users_run(self) -> _Shared | None:
        if (active := active_run()) is None:
            return None
        if active not in _by_run:
            shared = _by_run[active] = _Shared(self._name, None)
            shared.attachment = Attachment()
        return _by_run[active] if _by_run[active].is_users else None

    def _run_of_folder(self) -> _Shared:
        root, folder = Path(os.path.abspath(self._name)), Path(os.path.abspath(self._folder))
        if root not in _by_root:
            nested = {
                shared
                for shared in _by_root.values()
                if shared.open
                for other in shared.folders
                if folder.is_relative_to(other) or other.is_relative_to(folder)
            }
            if len(nested) == 1:  # a folder that holds several runs is part of none
                return nested.pop()
            _by_root[root] = _Shared(self._name, self._purge_step)
        _by_root[root].folders.add(folder)
        return _by_root[root]


def _is_thread_free() -> bool:
    """Whether a run can start on this thread, once those whose writers it dropped have ended."""
    here = threading.current_thread()

    def is_held() -> bool:
        for run, shared in list(_by_run.items()):
            is_unattended = shared.thread is here or not shared.thread.is_alive()
            if shared.attachment and is_unattended and not shared.open:
                shared.attachment.close()
            if not is_open(run) or not run.id:
                del _by_run[run]
        holder = _by_run.get(active) if (active := active_run()) else None
        return active is not None and (holder is None or holder.is_users or holder.thread is here)

    if not is_held():
        return True
    gc.collect()  # a dropped writer is often in a cycle, with the trainer that held it
    return not is_held()


def _run_named(name: str) -> str | None:
    """The run that an earlier launch left for this folder."""
    with contextlib.suppress(provtrack.ProvtrackError):  # there is no store yet
        for view in provtrack.open_store().runs(experiment=script_name()):
            if view.name == name:
                begun_by_another_rank = view.status == "running" and view.attempts == 1
                return None if begun_by_another_rank else view.id
    return None
