"""For the adapters that stand in for another tracker, and so must take whatever that one took."""

import concurrent.futures
import functools
import hashlib
import inspect
import re
import sys
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import provtrack
from provtrack.integrations._adapter import Attachment, unsupported, warn_on_error, warn_once

P = ParamSpec("P")
R = TypeVar("R")


def tolerant(library: str) -> Callable[[Callable[P, R]], Callable[P, R | None]]:
    """A failure, or a keyword that the function lacks, costs one warning."""

    def decorate(function: Callable[P, R]) -> Callable[P, R | None]:
        call = f"{library}.{function.__name__}"
        parameters = inspect.signature(function).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())

        @functools.wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> R | None:
            if kwargs and not takes_any:
                left_out(call, {name: kwargs.pop(name) for name in kwargs.keys() - parameters})
            try:
                return function(*args, **kwargs)
            except Exception:
                with warn_on_error(call):
                    raise
            return None

        return guarded

    return decorate


def left_out(call: str, keywords: Mapping[str, object]) -> None:
    """Warn of each keyword that asks for something."""
    for name, value in keywords.items():
        if value is not None and value is not False:
            unsupported(f"{call}({name}=)")


class Absent:
    """A part of the other library that has no counterpart. Calling it, or its members, warns."""

    def __init__(self, name: str, *, has_warned: bool = False) -> None:
        self._name, self._has_warned = name, has_warned

    def __getattr__(self, member: str) -> "Absent":
        if member.startswith("_"):
            raise AttributeError(member)
        return Absent(f"{self._name}.{member}", has_warned=self._has_warned)

    def __call__(self, *args: object, **kwargs: object) -> "Absent":
        if not self._has_warned:
            unsupported(self._name)
        return Absent(self._name, has_warned=True)

    def __repr__(self) -> str:
        return self._name


class Own(Attachment):
    """A run that becomes this thread's, whatever is open on other threads."""

    def __init__(self, experiment: str, **options: Any) -> None:
        self.run, self.is_owner = provtrack.start_run(experiment, **options), True


class Beside(Attachment):
    """A run of its own, although another is active. The other stays the active one."""

    def __init__(self, experiment: str, **options: Any) -> None:
        self.is_owner = True
        with concurrent.futures.ThreadPoolExecutor(1) as thread:  # a thread has one open run
            self.run = thread.submit(provtrack.start_run, experiment, **options).result()


def is_open(run: provtrack.Run) -> bool:
    try:
        run.log({})
    except provtrack.ProvtrackError:
        return False
    return True


def view_of(run: provtrack.Run) -> "provtrack.RunView":
    return store_of(run).run(run.id)


def store_of(run: provtrack.Run) -> "provtrack.Store":
    return provtrack.open_store(run.path.parent.parent)


def script_name() -> str:
    """An experiment's name that is the same on every rank."""
    stem = Path(sys.argv[0] if sys.argv else "").stem
    return "default" if stem in ("", "-", "-c", "__main__", "ipykernel_launcher") else stem


def new_run_id() -> str:
    """For a run that must take neither the job's id nor a turn in the ranks' agreement on one."""
    return uuid.uuid4().hex[:12]


def as_run_id(given: str) -> str:
    """The other tracker's id, or if that cannot name a folder, one made from it."""
    if given != "latest" and re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}(?<!\.)", given):
        return given
    return hashlib.sha256(given.encode(errors="surrogatepass")).hexdigest()[:16]


def whole_step(step: Any) -> int | None:
    if step is None or type(step) is int:
        return step
    whole = int(step)
    if whole != step:
        warn_once(
            "fractional step",
            f"The step {step} was recorded as {whole}, since steps are integers. Log a fractional "
            "epoch as a value of its own.",
        )
    return whole
