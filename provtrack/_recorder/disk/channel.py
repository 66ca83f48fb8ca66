"""One writer's way into the store, shared by everything that records on its behalf."""

from collections.abc import Callable, Sequence
from pathlib import Path

from provtrack._errors import warn
from provtrack._format.events import Event, Gap, Notice, RecordPart
from provtrack._format.paths import RunPaths, SegmentId, WriterId
from provtrack._format.sharing import make_folder
from provtrack._probes.redaction import Redactor
from provtrack._recorder.disk.flusher import Flusher
from provtrack._recorder.disk.objects import Objects

_MAX_NOTICES = 100
_MAX_GAPS_OF_A_KIND = 100
_MAX_WARNINGS_OF_A_KIND = 5


class Channel:
    """Records one writer's events and warnings, and holds its flusher and object store."""

    def __init__(
        self,
        paths: RunPaths,
        writer: WriterId,
        redactor: Redactor,
        flush_interval_s: float,
        on_segment: Callable[[SegmentId], None],
    ) -> None:
        self.paths, self.id, self.redactor = paths, writer, redactor
        self._noticed: dict[str, object] = {}
        self._gaps: dict[str, dict[object, object]] = {}  # by kind
        self.flusher = Flusher(
            paths, writer, flush_interval_s, redactor.text, on_segment, self.notice
        )
        self.objects = Objects(paths.store, self.flusher.sync_later)

    def emit(self, event: Event, *, refers_to: Sequence[str] = ()) -> None:
        """Return once the OS has the event, unless the disk is failing: then it is held."""
        self.flusher.add_event(event)
        if self.flusher.write() and refers_to:
            self.flusher.run_soon(lambda: self.objects.secure(list(refers_to)))

    def notice(self, topic: str, message: str) -> None:
        """Warn and record, once for each topic. It never waits and never raises."""
        if topic in self._noticed or len(self._noticed) >= _MAX_NOTICES:
            return
        token = object()
        if self._noticed.setdefault(topic, token) is token:  # atomic, so one thread wins
            self.flusher.add_event(Notice(message=message))
            warn(self.redactor.text(message))

    def gap(
        self,
        kind: str,
        message: str,
        *,
        affects: Sequence[RecordPart],
        path: str | None = None,
        quiet: bool = False,
    ) -> None:
        """Record that something was missed, and warn unless `quiet`. It never waits or raises.

        A gap is recorded once for each kind and path, or for each message if it has no path. Past
        a limit, one gap with no path stands for all further ones of the kind that affect the same.
        """
        known = self._gaps.setdefault(kind, {})
        key: object = (path or message, *affects)
        if key in known:
            return
        if len(known) >= _MAX_GAPS_OF_A_KIND:
            key, path = frozenset(affects), None
            message = (
                f"There are over {_MAX_GAPS_OF_A_KIND} gaps of the kind {kind}, and further ones "
                f"are not listed. The first of those: {message}"
            )
        token = object()
        if known.setdefault(key, token) is token:  # atomic, so one thread wins
            self.flusher.add_event(
                Gap(kind=kind, affects=list(affects), message=message, path=path)
            )
            if not quiet and len(known) <= _MAX_WARNINGS_OF_A_KIND:
                warn(self.redactor.text(message))

    def failed(self, error: Exception, affects: Sequence[RecordPart] = ()) -> None:
        """Warn that a background task has raised. It is a gap if the task `affects` the record."""
        message = f"A task of provtrack failed, and training goes on: {error!r}"
        if affects:
            self.gap("task_failed", message, affects=affects)
        elif isinstance(error, OSError):
            self.flusher.failed(error)
        else:
            self.notice(f"task {type(error)}", message)

    def failed_on_files(self, error: Exception) -> None:
        """Record that a task which finds, copies or hashes the run's files has raised."""
        self.failed(error, ("inputs", "outputs"))

    def claim(self, task: str) -> bool:
        """Return True to the one process of the attempt that asks first. Nobody waits for it."""
        make_folder(self.paths.claims)
        try:
            self._claim_file(task).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def release_claim(self, task: str) -> None:
        """Let another process of the attempt take over a task that this one has claimed."""
        self._claim_file(task).unlink(missing_ok=True)

    def _claim_file(self, task: str) -> Path:
        return self.paths.claims / f"{self.id.launch}.{task}"
