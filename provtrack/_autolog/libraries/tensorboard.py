"""Gives each `SummaryWriter` of TensorBoard a copy that writes to the run."""

import functools
import weakref
from typing import Any

from provtrack._autolog.libraries.adapters import NESTING, call_quietly, load_adapter, mirror
from provtrack._autolog.patching import Capture, watch


def follow(module: Any, capture: Capture) -> None:
    if module.SummaryWriter.__module__.startswith("provtrack."):
        return  # the adapter stands in for a library that is not installed
    # For each writer, its copy in each run: a writer may outlive a trial, or be made before it.
    copies: weakref.WeakKeyDictionary[Any, weakref.WeakKeyDictionary[Any, Any]]
    copies = weakref.WeakKeyDictionary()

    def copy_of(writer: Any, purge_step: int | None = None) -> Any:
        by_run, current = copies.setdefault(writer, weakref.WeakKeyDictionary()), capture.current
        if current not in by_run:
            folder = getattr(writer, "log_dir", None) or writer.logdir
            adapter = load_adapter("tensorboard")
            by_run[current] = adapter.SummaryWriter(folder, purge_step=purge_step)
        return by_run[current]

    def after_init(result: None, writer: Any, *_: object, **__: object) -> None:
        if not NESTING.depth and getattr(writer, "_write_to_disk", True):
            call_quietly(capture, copy_of, writer, writer.purge_step)

    def call_copy(name: str, writer: Any, /, *args: Any, **kwargs: Any) -> None:
        if writer in copies:
            copy = copy_of(writer)
            # tensorboardX's `use_metadata` leaves its step and time there.
            with copy.use_metadata(**getattr(writer.file_writer, "_default_metadata", {})):
                getattr(copy, name)(*args, **kwargs)

    watch(module.SummaryWriter, "__init__", after=after_init)
    for name in dir(module.SummaryWriter):
        if name.startswith("add_"):
            mirror(capture, module.SummaryWriter, name, functools.partial(call_copy, name))
