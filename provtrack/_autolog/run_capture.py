"""The capture of one process in one run: its files, training steps and output."""

import sys
from pathlib import Path

from provtrack._autolog.attach import sender
from provtrack._autolog.child_context import ChildContext
from provtrack._autolog.console import Console
from provtrack._autolog.files.access import Spool
from provtrack._autolog.files.artifacts import ArtifactLogger
from provtrack._autolog.files.resolver import AccessResolver
from provtrack._autolog.files.watcher import FileWatcher
from provtrack._autolog.steps import StepLogger
from provtrack._format.events import Notice
from provtrack._format.tables import CONSOLE_STREAMS, RANK_STREAMS
from provtrack._probes.program.sources import entry_script
from provtrack._recorder.run import Run, writer_of
from provtrack._recorder.threads import Tasks

_TICK_S = 0.5
_TERMINATION_WAIT_S = 0.8  # mpirun kills a second after it terminates


class RunCapture:
    def __init__(
        self, run: Run, watcher: FileWatcher, context: ChildContext, started_by: ChildContext | None
    ) -> None:
        """Take the settings of `context`, and inherit the inputs of the sender of `started_by`."""
        writer = writer_of(run)
        assert writer is not None
        self.run, self.writer, self.watcher = run, writer, watcher
        self.logged_once: set[str] = set()  # the params that keep their first value
        self.context = context.sent_by(writer)
        watcher.classifier.add_store(self.context.store)
        self.spool = Spool(self.context.spool)
        self.artifacts = artifacts = ArtifactLogger(writer, copy=context.copy)
        if started_by is not None:
            artifacts.inherit_inputs(*sender(started_by))
        self.resolver = AccessResolver(
            artifacts, watcher.classifier, self.spool, watcher.being_written
        )
        self.steps = StepLogger(run, writer, self.resolver)
        self.consoles = {name: Console(writer, name) for name in CONSOLE_STREAMS}
        self.own_consoles: dict[str, Console] = {}  # by stream, in a rank that shares its streams
        self._n_modules = 0
        self._timer = Tasks(
            "files", writer.channel.failed_on_files, tick=self._tick, interval_s=_TICK_S
        )
        writer.before_save.append(self._before_save)
        writer.before_death.append(self._before_death)

    def store_notice(self, topic: str, message: str) -> None:
        """Record a notice without printing it."""
        self.writer.channel.flusher.add_event(Notice(message=message))

    def keep_own_output(self) -> None:
        names = zip(CONSOLE_STREAMS, RANK_STREAMS, strict=True)
        own = {stream: Console(self.writer, name) for stream, name in names}
        self.own_consoles = self.own_consoles or own

    def close(self) -> None:
        self._timer.stop(0)
        try:
            self.steps.log_step_without_optimiser()
            self.resolver.record("all", flush=True)
            for console in (*self.consoles.values(), *self.own_consoles.values()):
                console.close()
        except Exception as error:
            self.writer.channel.failed_on_files(error)
        self.spool.close()

    def _before_save(self, path: Path) -> None:
        """An output that the script logs itself comes from all that it has read so far."""
        try:
            self.watcher.catch_up()
            self.resolver.record_sources_of(str(path))
        except Exception as error:
            self.writer.channel.failed_on_files(error)

    def _before_death(self) -> None:
        """The process is about to be terminated, and may be held up only for a moment."""
        self._timer.submit(self.watcher.catch_up)
        self._timer.submit(lambda: self.resolver.record("all"))
        self._timer.wait(_TERMINATION_WAIT_S)

    def _tick(self) -> None:
        self.resolver.record()
        # Code is captured soon after each import, so that a file edited later is kept as it ran.
        if self._n_modules != len(sys.modules) and entry_script() is not None:
            self._n_modules = len(sys.modules)
            self.writer.capture_code()
