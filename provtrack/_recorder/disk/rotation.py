"""Releases a live run's old saves, as `keep=` asks, and frees their space.

It all happens on a thread of its own, and from the run's records. So it covers the saves of other
ranks and of earlier attempts, and one process at a time does it for each series.
"""

import contextlib
import os
import time
from typing import Literal

from provtrack._errors import BadValueError, short_repr, warn
from provtrack._format.events import Artifact, Digest, Notice, Pruned
from provtrack._format.paths import StorePaths, names_in, stable_hex
from provtrack._format.quantities import size
from provtrack._format.text import escape, map_text
from provtrack._format.weights import is_checkpoint
from provtrack._recorder.calls import checks
from provtrack._recorder.disk.channel import Channel
from provtrack._recorder.switch import KEEP_VARIABLE
from provtrack._recorder.threads import Tasks
from provtrack._storage import retention
from provtrack._storage.artifacts import ArtifactEntry
from provtrack._storage.run import RunRecord
from provtrack._storage.save_series import series_name

Keep = int | Literal["on-disk"]
MAX_ROTATED_BYTES = 5 << 30
_CHECKS_BEFORE_THE_LIMIT = 20
# A pass reads the events of the whole store, and the next waits this many times as long.
_REST_FACTOR = 50
_IDLE_S = 1.0
_ROTATED = "The store holds copies of saves that the script has since deleted or written over"


def checked_keep(value: object, what: str = "keep") -> Keep | None:
    if isinstance(value, str) and value != "on-disk":
        raise BadValueError(
            f'{what}={short_repr(value)} is not known. Pass how many saves to keep, or "on-disk" '
            "for those that the script itself keeps."
        )
    if value is None or isinstance(value, str):
        return "on-disk" if value else None
    return checks.integer(value, what, range(1, 2**63))


def keep_from_text(text: str, what: str) -> Keep | None:
    return checked_keep(int(text) if text.isascii() and text.isdigit() else text or None, what)


class Rotation:
    """Hears of each save that a writer has stored, and keeps the store to each series' rule."""

    def __init__(self, channel: Channel, world_size: int | None) -> None:
        self._channel, self._world_size = channel, world_size or 1
        self._rules: dict[str, Keep] = {}  # by the name of the series
        self._thread: Tasks | None = None
        self._is_due = False
        self._rests_until_s = 0.0
        self._claims: set[str] = set()
        self._unchecked_bytes = 0
        # What this writer moved to the trash, and the saves that were under way at that time.
        self._trashed: list[tuple[set[str], set[str]]] = []
        self.default: Keep | None = None  # for checkpoints and models
        try:
            self.default = keep_from_text(os.environ.get(KEEP_VARIABLE, ""), KEEP_VARIABLE)
        except BadValueError as error:
            warn(f"{error} Every save is kept.")

    def set_rule(self, event: Artifact, keep: Keep) -> None:
        self._rules[_series_of(event)] = keep

    def on_stored(self, event: Artifact, size_bytes: int) -> None:
        name = _series_of(event)
        if self.default is not None and is_checkpoint(event):
            self._rules.setdefault(name, self.default)
        if name not in self._rules:
            self._unchecked_bytes += size_bytes * self._world_size
            if self._unchecked_bytes * _CHECKS_BEFORE_THE_LIMIT < MAX_ROTATED_BYTES:
                return
        self._is_due = True
        with contextlib.suppress(RuntimeError):  # Python is shutting down, and `finish` does it
            self._thread = self._thread or Tasks(
                "rotate", self._failed, tick=self._pass_if_due, interval_s=_IDLE_S
            )
            self._thread.submit(self._pass_if_due)

    def finish(self, timeout_s: float) -> None:
        """Make a last pass, since the script may have deleted files after its last save."""
        if self._thread is not None:
            self._thread.submit(self._last_pass)
            self._thread.wait(timeout_s)
        elif self._is_due:
            try:
                self._last_pass()
            except Exception as error:
                self._failed(error)

    def stop(self) -> None:
        if self._thread is not None:
            self._thread.stop(0.1)

    def _failed(self, error: Exception) -> None:
        self._channel.notice("keep", f"Old saves stay in the store for now: {error}")

    def _pass_if_due(self) -> None:
        began_s = time.monotonic()
        if (self._is_due or self._trashed) and began_s >= self._rests_until_s:
            try:
                self._pass()
            finally:
                self._rests_until_s = began_s + (time.monotonic() - began_s) * _REST_FACTOR

    def _last_pass(self) -> None:
        try:
            self._pass()
        finally:
            self._rests_until_s = float("inf")
            for task in self._claims:
                self._channel.release_claim(task)

    def _pass(self) -> None:
        self._is_due = False
        rules = {name: keep for name, keep in self._rules.copy().items() if self._claim(name)}
        may_warn = self._unchecked_bytes > 0 and self._claim("")
        if rules or may_warn:
            record = RunRecord(self._channel.paths)
            by_name = [(name, s) for (name, _), s in retention.stored_series(record).items()]
            self._release([(series, rules[name]) for name, series in by_name if name in rules])
            if may_warn:
                self._warn_if_large(record, [s for name, s in by_name if name not in self._rules])
        self._unchecked_bytes = 0
        self._purge()

    def _claim(self, series: str) -> bool:
        task = f"keep-{stable_hex(12, series)}"
        if task not in self._claims and self._channel.claim(task):
            self._claims.add(task)
        return task in self._claims

    def _release(self, ruled: list[tuple[retention.Series, Keep]]) -> None:
        store, run_id = self._channel.paths.store, self._channel.paths.id
        saves = [save for series, _ in ruled for save in series]
        old = [save for series, keep in ruled for save in _not_kept(series, keep)]
        if not old:
            return
        protection = retention.Protection(store, old)
        old = [save for save in old if not protection.reason(run_id, save, saves)]
        if old:
            self._channel.emit(Pruned(saves=[call for save in old for call in save.call_ids]))
            digests = {digest for save in old for digest in retention.files_of(store, save.content)}
            moved = set(retention.move_to_trash(store, digests - retention.needed_by_store(store)))
            self._trashed.append((moved, _saves_under_way(store)))

    def _purge(self) -> None:
        """Delete what was trashed, once no save that may have counted on it is still under way.

        A save that begins after the move finds no object, and writes its own.
        """
        if not self._trashed:
            return
        store = self._channel.paths.store
        under_way = _saves_under_way(store)
        needed = retention.needed_by_store(store)
        waiting = []
        for digests, earlier in self._trashed:
            retention.take_back(store, digests & needed)
            if earlier & under_way:
                waiting.append((digests - needed, earlier))
            else:
                for digest in digests - needed:
                    store.trashed_object(digest).unlink(missing_ok=True)
        self._trashed = waiting

    def _warn_if_large(self, record: RunRecord, unruled: list[retention.Series]) -> None:
        store, rotated, kept = record.paths.store, dict[str, int](), set[str]()
        for series in unruled:
            on_disk = set(map(id, retention.still_on_disk(series)))
            for save in series:
                (kept if id(save) in on_disk else rotated).update(
                    retention.files_of(store, save.content)
                )
        size_bytes = sum(n_bytes for digest, n_bytes in rotated.items() if digest not in kept)
        was_said = any(notice.message.startswith(_ROTATED) for notice in record.of(Notice))
        if size_bytes > MAX_ROTATED_BYTES and not was_said:
            self._channel.notice(
                "rotated",
                f"{_ROTATED}: {size(size_bytes)} so far. To keep only what the script does, pass "
                f'keep="on-disk" to log_artifact, or set {KEEP_VARIABLE}=on-disk. To release them '
                f"now, run `provtrack prune {record.paths.id} --keep-last N`.",
            )


def _series_of(event: Artifact) -> str:
    """Name the series as a reader will, from text that is escaped as it is on disk."""
    text = map_text({"name": event.name, "path": event.path}, escape)
    return series_name(event.model_copy(update=text))


def _not_kept(series: retention.Series, keep: Keep) -> list[ArtifactEntry]:
    kept = retention.still_on_disk(series) if keep == "on-disk" else retention.newest(series, keep)
    ids = set(map(id, kept))
    return [save for save in series if id(save) not in ids]


def _saves_under_way(store: StorePaths) -> set[str]:
    """Name the imports, and the copies of live runs, that have begun and are not yet on record."""
    under_way = {path.name for path in store.runs.glob(".import-*.tmp")}
    for run in map(store.run, names_in(store.runs)):
        if names_in(run.heartbeats):
            record = RunRecord(run)
            if record.status == "running":
                events = record.attempts[-1].of(Artifact)
                begun = {e.ticket for e in events if e.ticket and e.role == "output"}
                under_way |= begun - {digest.ticket for digest in record.of(Digest)}
    return under_way
