"""The capture of one process in one run."""

import os
import sys
from pathlib import Path

from provtrack._autolog.child_context import ChildContext, launcher_variables
from provtrack._autolog.console import Console
from provtrack._autolog.files.access import Spool
from provtrack._autolog.files.entries import Entries
from provtrack._autolog.files.ledger import Ledger
from provtrack._autolog.files.watcher import FileWatcher
from provtrack._autolog.steps import Steps
from provtrack._format.events import Notice
from provtrack._probes.program.sources import entry_script
from provtrack._recorder.run import Run
from provtrack._recorder.threads import Tasks

_TICK_S = 0.5
_LAST_MOMENT_S = 0.8  # mpirun kills a second after it terminates


class Recording:
    def __init__(self, run: Run, watcher: FileWatcher, terms: ChildContext) -> None:
        """`terms` are those of the run as a whole. Who sends them is filled in here."""
        assert run._writer is not None
        assert run._handle is not None
        self.run, self.writer = run, run._writer
        self.invitation = terms._replace(
            run_path=str(run.path),
            writer=str(self.writer.channel.id),
            pid=os.getpid(),
            experiment=run._handle.experiment,
            rank=run.rank,
            world_size=self.writer.start.world_size,
            is_from_supervisor=False,
            variables=launcher_variables(),
        )
        watcher.places.add_store(self.invitation.store)
        self.spool = Spool(self.invitation.spool)
        self.entries = Entries(self.writer, copy=terms.copy)
        self.ledger = Ledger(self.entries, watcher.places, self.spool, watcher.being_written)
        self.steps = Steps(run, self.ledger)
        self.consoles = {name: Console(self.writer, name) for name in ("stdout", "stderr")}
        self._n_modules = 0
        self._timer = Tasks(
            "files", self.writer.channel.failed, tick=self._tick, interval_s=_TICK_S
        )

    def note(self, topic: str, message: str) -> None:
        """Record a notice without printing it."""
        self.writer.channel.flusher.add_event(Notice(message=message))

    def saving(self, path: Path) -> None:
        """The script logs an output by hand, which comes from all that it has read."""
        try:
            self.ledger.record_sources_of(str(path))
        except Exception as error:
            self.writer.channel.failed(error)

    def hurry(self) -> None:
        """The process is about to be terminated, and may be held up only for a moment."""
        self._timer.submit(lambda: self.ledger.settle("all"))
        self._timer.wait(_LAST_MOMENT_S)

    def close(self) -> None:
        self._timer.stop(0)
        try:
            self.steps.stepped_by_hand()
            self.ledger.settle("all", flush=True)
            for console in self.consoles.values():
                console.close()
        except Exception as error:
            self.writer.channel.failed(error)
        self.spool.close()

    def _tick(self) -> None:
        self.ledger.settle()
        # Soon after each import, so that a file edited while the job runs is kept as it ran.
        if self._n_modules != len(sys.modules) and entry_script() is not None:
            self._n_modules = len(sys.modules)
            self.writer.capture_code()
