"""Gives each run of Weights & Biases a copy that writes to the run of provtrack."""

import weakref
from typing import Any

from provtrack._autolog.libraries.adapters import call_quietly, load_adapter, mirror
from provtrack._autolog.patching import Capture, watch

_CALLS = (
    *("log", "define_metric", "save", "log_artifact", "use_artifact", "log_model", "watch"),
    "finish",
)


def follow(wandb: Any, capture: Capture) -> None:
    if wandb.__name__ != "wandb":  # the import gave the adapter itself
        return
    watched: weakref.WeakSet[Any] = weakref.WeakSet()

    def make_copy(run: Any) -> None:
        if run in watched:
            return
        watched.add(run)
        copy = load_adapter("wandb").init(mode="offline", reinit="finish_previous")
        copy.config.update(dict(run.config))
        for name in _CALLS:
            is_exported = getattr(wandb, name, None) == getattr(run, name, None)
            mirror(capture, run, name, getattr(copy, name))
            if is_exported:
                setattr(wandb, name, getattr(run, name))
        summary_class = type(run.summary)  # a disabled run has another
        if summary_class not in watched:
            watched.add(summary_class)
            for name in ("update", "__setitem__", "__setattr__"):
                mirror(capture, summary_class, name, _update_summary)

    def after_config_change(result: object, config: Any, *_: object, **__: object) -> None:
        if wandb.run is not None and config is wandb.run.config:
            copy = load_adapter("wandb").config
            changed = {k: v for k, v in dict(config).items() if k not in copy or copy[k] != v}
            call_quietly(capture, copy.update, changed)

    watch(wandb, "init", after=lambda run, *_, **__: call_quietly(capture, make_copy, run))
    for name in ("update", "setdefaults", "__setitem__", "__setattr__"):
        watch(wandb.Config, name, after=after_config_change)


def _update_summary(summary: object, key_or_mapping: Any, *value: object) -> None:
    load_adapter("wandb").summary.update({key_or_mapping: value[0]} if value else key_or_mapping)
