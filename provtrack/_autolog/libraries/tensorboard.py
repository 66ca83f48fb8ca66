"""Gives each `SummaryWriter` of TensorBoard a copy that writes to the run."""

import functools
import weakref
from typing import Any

from provtrack._autolog.libraries.adapters import NESTING, call_quietly, load_adapter, mirror
from provtrack._autolog.patching import Capture, watch


def follow(module: Any, capture: Capture) -> None:
    copies: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def make_copy(writer: Any) -> None:
        folder = getattr(writer, "log_dir", None) or writer.logdir
        adapter = load_adapter("tensorboard")
        copies[writer] = adapter.SummaryWriter(folder, purge_step=writer.purge_step)

    def after_init(result: None, writer: Any, *_: object, **__: object) -> None:
        if not NESTING.depth:
            call_quietly(capture, make_copy, writer)

    def call_copy(name: str, writer: Any, /, *args: Any, **kwargs: Any) -> None:
        if writer in copies:
            getattr(copies[writer], name)(*args, **kwargs)

    watch(module.SummaryWriter, "__init__", after=after_init)
    for name in dir(module.SummaryWriter):
        if name.startswith("add_"):
            mirror(capture, module.SummaryWriter, name, functools.partial(call_copy, name))
