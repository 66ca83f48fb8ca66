"""One receiver's messages: those that it has had, and those that wait for another try."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from provtrack._api.monitor.messages import Message
from provtrack._api.monitor.receivers import Receiver
from provtrack._errors import warn
from provtrack._format.paths import StorePaths, stable_hex
from provtrack._format.sharing import make_folder

FIRST_RETRY_S = 1.0
_MAX_RETRY_S = 60.0
_TRIES_BEFORE_EXIT = 4
_BEGUN = "begun"
_OLD = " before the first monitor"
_COMPLETE = " with all before it"
_AS_ERROR = " as an error"


@dataclass
class _Waiting:
    message: Message
    tries: int = 0
    due: float = 0.0


class Outbox:
    """What was delivered is listed in the store's `cache/`, so that no later monitor repeats it."""

    def __init__(self, store: StorePaths, receiver: Receiver) -> None:
        self._receiver = receiver
        self._waiting: dict[str, _Waiting] = {}
        self._done: set[str] = set()
        self._endings: dict[str, str] = {}  # by run, until all of its messages are delivered
        self._path = None
        if receiver.address is not None:
            self._path = store.cache / f"monitor-{stable_hex(16, receiver.address)}"
            if self._path.exists():
                self._done = set(self._path.read_text(errors="replace").splitlines())

    def begin_after(self, endings: Iterable[str]) -> None:
        """Pass over the runs that have ended, the first time that this receiver is used."""
        if _BEGUN not in self._done:
            self._remember([*(key + _OLD for key in endings), _BEGUN])

    def wants(self, ending: str, *, is_named: bool) -> bool:
        """Tell whether anything may be left to tell of the attempt with this ending."""
        is_old = not is_named and ending + _OLD in self._done
        return not (is_old or ending in self._endings.values() or ending + _COMPLETE in self._done)

    def add(self, message: Message) -> None:
        """Queue a message that is new, or that was a warning and is now an error."""
        key = message.key
        if message.finding.severity == "error" and message.finding.kind != "ended":
            key += _AS_ERROR
        known = (key, message.key + _AS_ERROR)
        if not any(each in self._done or each in self._waiting for each in known):
            self._waiting[key] = _Waiting(message)
        if message.finding.kind == "ended":
            self._endings[message.run] = key

    def deliver(self) -> None:
        """Try each message that is due. One that fails does not hold back the others."""
        for key, waiting in list(self._waiting.items()):
            if time.monotonic() < waiting.due:
                continue
            try:
                self._receiver.send(waiting.message)
            except BrokenPipeError:
                raise
            except OSError as error:
                self._failed(waiting, error)
            else:
                del self._waiting[key]
                self._remember([key])
        unfinished = {waiting.message.run for waiting in self._waiting.values()}
        for run in self._endings.keys() - unfinished:
            self._remember([self._endings.pop(run) + _COMPLETE])

    def finish(self) -> bool:
        """Try what is left a few more times. Return whether all was delivered."""
        while due := [w.due for w in self._waiting.values() if w.tries < _TRIES_BEFORE_EXIT]:
            time.sleep(max(min(due) - time.monotonic(), 0))
            self.deliver()
        if self._waiting:
            warn(
                f"{self._receiver.label} was not given {len(self._waiting):,} of its messages. "
                "The next monitor with it will send them."
            )
        return not self._waiting

    def _failed(self, waiting: _Waiting, error: OSError) -> None:
        pause_s = min(FIRST_RETRY_S * 2 ** min(waiting.tries, 16), _MAX_RETRY_S)
        waiting.tries, waiting.due = waiting.tries + 1, time.monotonic() + pause_s
        message = waiting.message
        warn(
            f"{self._receiver.label} failed on try {waiting.tries} of the message "
            f"{message.finding.kind!r} of run {message.run}: {error}."
        )

    def _remember(self, keys: list[str]) -> None:
        self._done.update(keys)
        if self._path is not None:
            try:
                make_folder(self._path.parent, parents=True)
                with open(self._path, "a") as file:
                    file.write("".join(f"{key}\n" for key in keys))
            except OSError as error:
                warn(f"What was sent cannot be noted, so a later monitor may repeat it: {error}")
