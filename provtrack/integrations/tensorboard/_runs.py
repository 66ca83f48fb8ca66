"""Which run a writer belongs to. Writers that are open together share one, with a context each."""

import contextlib
import gc
import os
import re
import threading
import uuid
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import provtrack
from provtrack.integrations._adapter import Attachment
from provtrack.integrations._calls import Beside, is_open, script_name

_SPLIT = re.compile(r"train(ing)?|val(id|idation)?|dev|eval(uation)?|test(ing)?", re.IGNORECASE)
_RANK = re.compile(r"[-_./]rank[-_]?[0-9]+(?=/|$)", re.IGNORECASE)

_lock = threading.RLock()
_by_run_id: dict[str, "_Shared"] = {}
_by_folder: dict[str, "_Shared"] = {}


class _Shared:
    """A run, and the writers that have logged to it."""

    def __init__(self, name: str, run_id: str | None) -> None:
        self.name = name
        self.open: weakref.WeakSet[Seat] = weakref.WeakSet()
        self.written: weakref.WeakSet[Seat] = weakref.WeakSet()
        self.has_points = False
        self.contexts: dict[str, str | None] = {}
        self.hparams: dict[str, Any] = {}
        self.attachment = Attachment(script_name(), name=name, run_id=run_id, resume="allow")
        _by_run_id[self.run.id] = self

    @property
    def run(self) -> provtrack.Run:
        return self.attachment.run

    def reopen(self) -> None:
        """As the run's next attempt. Someone else's run is not reopened."""
        if self.attachment.is_owner and not is_open(self.run):
            start = Beside if provtrack.active_run() else Attachment
            store, run_id = self.run.path.parent.parent, self.run.id
            self.attachment = start(
                script_name(), name=self.name, store=store, run_id=run_id, resume="allow"
            )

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
        self._folder = str(path)
        # A default folder is named by the second, so two quick trials may be given the same.
        self._root = os.path.abspath(self._name) if is_named else None
        self._purge_step = purge_step
        self.context: str | None = None
        with _lock:
            shared = self._find_run()
            self._came_late = shared.has_points
            self._enter(shared)

    def run(self) -> provtrack.Run:
        """The run to write to now."""
        if not self._is_ready:
            with _lock:
                self._get_ready()
        return self._shared.run

    def flush(self) -> None:
        self._shared.run.flush()

    def close(self) -> None:
        with _lock:
            was_open, self._is_ready = self in self._shared.open, False
            self._shared.open.discard(self)
            if was_open and not self._shared.open and self._shared.attachment.is_owner:
                self._shared.attachment.close()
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
            run_id=uuid.uuid4().hex[:12],
            rank=0,
            world_size=1,
            system_interval=None,
        ).run

    def _find_run(self) -> _Shared:
        active = provtrack.active_run()
        same_folder = _by_folder.get(self._root or "")
        if active is not None:
            shared = _by_run_id.get(active.id)
            if shared is None or shared.run is not active:
                return _Shared(self._name, None)
            if shared is same_folder or not shared.attachment.is_owner or _any_left(shared.open):
                return shared
            shared.attachment.close()  # its writers were dropped without being closed
        if same_folder is not None and same_folder.attachment.is_owner:
            same_folder.reopen()
            return same_folder
        return _Shared(self._name, None if self._purge_step is None else _run_named(self._name))

    def _enter(self, shared: _Shared) -> None:
        self._shared, self._is_ready = shared, False
        shared.open.add(self)
        if self._purge_step is not None:
            shared.run.rewind(self._purge_step)
        if self._root is not None and not self._came_late:
            _by_folder[self._root] = shared

    def _get_ready(self) -> None:
        shared = self._shared
        is_elsewhere = _by_folder.get(self._root or "") is not shared
        may_be_next = self._came_late and is_elsewhere and shared.attachment.is_owner
        if may_be_next and not _any_left(shared.written):
            # `writer = SummaryWriter(...)` in a loop: the last trial's writer went only after
            # this one had been made.
            shared.attachment.close()
            newcomers, fresh = list(shared.open), _Shared(self._name, None)
            shared.open.clear()
            for seat in {self, *newcomers}:
                seat._came_late = False
                seat._enter(fresh)
            shared = fresh
        shared.reopen()
        shared.open.add(self)
        shared.written.add(self)
        shared.has_points = self._is_ready = True
        self.context = shared.context_for(self._folder, self._split)


def _any_left(seats: "weakref.WeakSet[Seat]") -> bool:
    if seats:
        gc.collect()  # a dropped writer is often in a cycle, with the trainer that held it
    return bool(seats)


def _run_named(name: str) -> str | None:
    """The run that an earlier launch left for this folder."""
    if os.environ.get("PROVTRACK_RUN_ID"):
        return None
    with contextlib.suppress(provtrack.ProvtrackError):  # there is no store yet
        for view in provtrack.open_store().runs(experiment=script_name()):
            if view.name == name:
                begun_by_another_rank = view.status == "running" and view.attempts == 1
                return None if begun_by_another_rank else view.id
    return None
