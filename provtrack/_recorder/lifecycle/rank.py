"""The life of a rank: how it ends, whichever way that comes about."""

from collections.abc import Callable

from provtrack._format.events import EndStatus
from provtrack._recorder.lifecycle.exits import ExitOutcome, ExitWatch
from provtrack._recorder.lifecycle.signals import FaultLog
from provtrack._recorder.writer import Writer


class Rank:
    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.exits = ExitWatch()
        self._faults = FaultLog(writer.channel.paths.fault_file(writer.channel.id))
        self.verdict: ExitOutcome | None = None  # of a script's own run inside this one
        self._may_end = [True]  # popped, since that is atomic for threads and signal handlers

    def ending(self, given: EndStatus | None, seen: ExitOutcome | None) -> ExitOutcome:
        """The status that the user gave, else SIGTERM's, else that of the exception or exit."""
        channel = self.writer.channel
        ending = seen or self.exits.ending(None if given else channel.paths.exit_file(channel.id))
        if given == "finished":
            return ExitOutcome("finished")
        if ending.status == "finished" and self.verdict is not None:
            ending = self.verdict
        return ending._replace(
            status=given or ("interrupted" if self.writer.was_terminated else ending.status)
        )

    def end(self, ending: ExitOutcome, on_ended: Callable[[], None]) -> bool:
        """Returns False to a second caller, which only makes sure that the end is on disk."""
        try:
            self._may_end.pop()
        except IndexError:
            self.writer.end_at_once(ending)
            return False
        try:
            self._close_fault_log()
            self.writer.end(ending)
        finally:
            on_ended()
        return True

    def terminated(self, *, fatally: bool) -> None:
        self.writer.note_termination()
        if fatally:
            for hook in self.writer.before_death:
                hook()
            self._close_fault_log()
            self.writer.end_at_once(ExitOutcome("interrupted"))

    def disown(self) -> None:
        self._faults.close()
        self.writer.channel.flusher.disown()

    def _close_fault_log(self) -> None:
        if path := self._faults.close():
            self.writer.channel.flusher.run_soon(lambda: path.unlink(missing_ok=True))
