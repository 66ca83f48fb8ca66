"""The base of all models: frozen, built on first use, and safe beside a fork."""

import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from pydantic import BaseModel, ConfigDict

from provtrack._forks import no_fork_in_pydantic

P = ParamSpec("P")
R = TypeVar("R")


def fork_safe(call: Callable[P, R]) -> Callable[P, R]:
    """Wrap a call to pydantic, so that no fork copies a background thread in the middle of it.

    pydantic-core sets up each of its code paths on first use, under a lock and without the GIL.
    The main thread goes unguarded: it is the one that forks, and a signal handler that ended the
    run there would hold the guard against the threads that it waits for.
    """

    @functools.wraps(call)  # or pydantic would take it for a custom `__init__`, which is slower
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        if threading.get_ident() == threading.main_thread().ident:
            return call(*args, **kwargs)
        with no_fork_in_pydantic():
            return call(*args, **kwargs)

    return guarded


class Record(BaseModel):
    # Deferred, so that `start_run` builds only the validators that it needs.
    model_config = ConfigDict(frozen=True, defer_build=True)

    if not TYPE_CHECKING:
        __init__ = fork_safe(BaseModel.__init__)
        model_dump = fork_safe(BaseModel.model_dump)
        model_dump_json = fork_safe(BaseModel.model_dump_json)
        model_validate_json = classmethod(fork_safe(BaseModel.model_validate_json.__func__))

    @classmethod
    def model_rebuild(cls, **options: Any) -> bool | None:
        with no_fork_in_pydantic():
            return super().model_rebuild(**options)
