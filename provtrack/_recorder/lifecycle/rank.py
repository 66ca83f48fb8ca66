"""How a rank ends, whichever way that comes about."""

import signal
from collections.abc import Callable

from provtrack._format.events import EndStatus, Notice
from provtrack._recorder.lifecycle.exit_fallback import write_exit_code_at_exit
from provtrack._recorder.lifecycle.exits import ExitOutcome, ExitWatch
from provtrack._recorder.lifecycle.signals import FaultLog
from provtrack._recorder.writer import Writer

_NO_END = (
    "The script called exit, and with hooks off its exit code cannot be seen. The run is saved "
    "with no end, so it shows as crashed. Use `with provtrack.start_run(...):`, or pass a status."
)
_UNSEEN_EXIT_CODE = (
    "The script's exit code could not be seen, so it may have failed. Use "
    "`with provtrack.start_run(...):`, or Python 3.12 or later."
)
_UNSEEN_SIGTERM = (
    "Hooks were off and the program handles SIGTERM itself, so it may have been interrupted. Pass "
    "a status to end_run to say which."
)


class Rank:
    """Decides the status of one rank, and ends its writer exactly once."""

    def __init__(self, writer: Writer, *, has_hooks: bool) -> None:
        self.writer = writer
        self.has_hooks = has_hooks
        self.exit_watch = ExitWatch()
        self.nested_outcome: ExitOutcome | None = None  # of a script's own run inside this one
        self._fault_log = FaultLog(writer.channel.paths.fault_file(writer.channel.id))
        if has_hooks:
            self._fault_log.open()
        self._end_tokens = [True]  # popped, since that is atomic for threads and signal handlers

    def outcome(self, given: EndStatus | None, seen: ExitOutcome | None) -> ExitOutcome | None:
        """Return the user's status, else SIGTERM's, else that of the exception or the exit.

        `seen` is what a `with` block saw. None is returned if hooks are off and it is not known.
        """
        if given == "finished":
            return ExitOutcome("finished")
        channel = self.writer.channel
        outcome = seen or self.exit_watch.outcome()
        if outcome is None and given is None:
            if not self.has_hooks:
                channel.notice("exit", _NO_END)
                return None
            if not write_exit_code_at_exit(channel.paths.exit_file(channel.id)):
                channel.flusher.add_event(Notice(message=_UNSEEN_EXIT_CODE))
        if outcome is None or outcome.status == "finished":
            outcome = self.nested_outcome or outcome or ExitOutcome("finished")
        if given is not None:
            return outcome._replace(status=given)
        if self.writer.was_terminated:
            return outcome._replace(status="interrupted")
        handles_sigterm = callable(signal.getsignal(signal.SIGTERM))
        if outcome.status == "finished" and handles_sigterm and not self.has_hooks:
            channel.flusher.add_event(Notice(message=_UNSEEN_SIGTERM))
        return outcome

    def end(self, outcome: ExitOutcome, on_ended: Callable[[], None]) -> bool:
        """End the rank. A second caller only makes sure that the end is on disk, and gets False."""
        try:
            self._end_tokens.pop()
        except IndexError:
            self.writer.end_at_once(outcome)
            return False
        try:
            self._close_fault_log()
            self.writer.end(outcome)
        finally:
            on_ended()
        return True

    def on_sigterm(self, *, is_fatal: bool) -> None:
        """Save the buffer, and the end too if the signal is about to kill the process."""
        self.writer.note_termination()
        if is_fatal:
            for hook in self.writer.before_death:
                hook()
            self._close_fault_log()
            self.writer.end_at_once(ExitOutcome("interrupted"))

    def disown(self) -> None:
        """In a forked child, let go of the parent's hooks and files."""
        self.exit_watch.uninstall()
        self._fault_log.close()
        if self.writer.health is not None:
            self.writer.health.remove_hooks()
        self.writer.channel.flusher.disown()

    def _close_fault_log(self) -> None:
        path = self._fault_log.close()
        if path is not None:
            self.writer.channel.flusher.run_soon(lambda: path.unlink(missing_ok=True))
