"""Gives each run of Weights & Biases a copy that writes to the run of provtrack."""

import functools
import weakref
from typing import Any

from provtrack._autolog.libraries.adapters import call_quietly, load_adapter, mirror
from provtrack._autolog.patching import Capture, watch

_CALLS = (
    *("log", "define_metric", "save", "log_artifact", "use_artifact", "log_model", "watch"),
    *("unwatch", "alert", "finish"),
)
_LABELS = ("name", "notes", "tags")


def follow(wandb: Any, capture: Capture) -> None:
    if wandb.__name__ != "wandb":  # the import gave the adapter itself
        return
    watched: weakref.WeakSet[Any] = weakref.WeakSet()
    copies: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def copy_of(run: Any) -> Any:
        """A run of wandb that is left open outlasts its trial, and then needs another copy."""
        if run not in copies or not copies[run]._run.is_open:
            copies[run] = _start_copy(run, is_beside=any(other is not run for other in copies))
        return copies[run]

    def call_copy(run: Any, name: str, /, *args: Any, **kwargs: Any) -> None:
        if name != "finish":
            getattr(copy_of(run), name)(*args, **kwargs)
        elif run in copies:
            _copy_config(run.config, copies[run].config)  # for changes within its dicts and lists
            copies.pop(run).finish(*args, **kwargs)

    def finish_copy(run: Any, exit_code: int | None = None, **_: object) -> None:
        call_copy(run, "finish", exit_code)

    def after_run_change(result: object, run: Any, name: str, value: object) -> None:
        if name in _LABELS and run in copies:
            call_quietly(capture, setattr, copy_of(run), name, value)

    def update_summary(summary: Any, key_or_mapping: Any, *value: object) -> None:
        parents: tuple[str, ...] = ()
        while "_parent" in vars(summary):  # it is a dict within the summary
            summary, parents = summary._parent, (summary._parent_key, *parents)
        run = next((run for run in copies if run.summary is summary), wandb.run)
        if run is not None:
            values = {key_or_mapping: value[0]} if value else dict(key_or_mapping)
            copy_of(run).summary._set(values, parents)

    def after_init(run: Any, *_: object, **__: object) -> None:
        # It may begin a trial, so it must not make a helper a rank as `call_quietly` does.
        with load_adapter("_adapter").warnings_to(lambda topic, message: None):
            copy_of(run)
        if run in watched:
            return
        watched.add(run)
        for name in _CALLS:
            is_exported = getattr(wandb, name, None) == getattr(run, name, None)
            mirror(capture, run, name, functools.partial(call_copy, run, name))
            if is_exported:
                setattr(wandb, name, getattr(run, name))
        mirror(capture, run, "_finish", functools.partial(finish_copy, run))  # as `with` calls it
        # A disabled run has another class of summary.
        for summary_class in (type(run.summary), wandb.sdk.wandb_summary.SummarySubDict):
            if summary_class not in watched:
                watched.add(summary_class)
                for name in ("update", "__setitem__", "__setattr__"):
                    mirror(capture, summary_class, name, update_summary)
        if type(run) not in watched:
            watched.add(type(run))
            watch(type(run), "__setattr__", after=after_run_change)

    def after_config_change(result: object, config: Any, *_: object, **__: object) -> None:
        run = next((run for run in copies if run.config is config), None)
        if run is not None:
            call_quietly(capture, _copy_config, config, copy_of(run).config)

    watch(wandb, "init", after=after_init)
    for name in ("update", "setdefaults", "persist", "__setitem__", "__setattr__"):
        watch(wandb.Config, name, after=after_config_change)


def _copy_config(config: Any, copy: Any) -> None:
    copy.update({k: v for k, v in dict(config).items() if k not in copy or copy[k] != v})


def _start_copy(run: Any, *, is_beside: bool) -> Any:
    labels = {"name": run.name, "group": run.group, "tags": run.tags, "notes": run.notes}
    if run.disabled:  # its labels are made up
        labels = {}
    reinit = "create_new" if is_beside else "finish_previous"
    copy = load_adapter("wandb").init(mode="offline", reinit=reinit, **labels)
    copy.config.update(dict(run.config))
    return copy
