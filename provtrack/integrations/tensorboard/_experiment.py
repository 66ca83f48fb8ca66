"""Gives a `Run` a writer's calls, for code that expects a logger's `experiment` to be a writer."""

import weakref
from collections.abc import Callable

import provtrack
from provtrack.integrations.tensorboard._runs import FixedDestination
from provtrack.integrations.tensorboard._writer import SummaryWriter

_CALLS = ("add_", "close", "export_", "get_logdir", "use_metadata", "_get_file_writer")
_ATTRIBUTES = ("log_dir", "logdir", "file_writer", "all_writers")


def add_writer(run: provtrack.Run, folder: str, context: Callable[[], str | None]) -> None:
    """Set a writer's calls on this very object, since programs rely on its being the `Run`.

    `context` is the logger's method that gives the context of the moment. The logger is not kept
    alive.
    """
    attributes, method = vars(run), weakref.WeakMethod(context)
    if attributes.get("_writer_of") == (folder, method):
        return

    def current_context() -> str | None:
        alive = method()
        return alive() if alive else None

    writer = SummaryWriter._of(FixedDestination(run, folder, current_context))
    names = [name for name in dir(SummaryWriter) if name.startswith(_CALLS)]
    attributes.update({name: getattr(writer, name) for name in (*names, *_ATTRIBUTES)})
    attributes["_writer_of"] = folder, method
