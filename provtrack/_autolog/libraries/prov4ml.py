"""Repeats a script's calls to prov4ml on the adapter for it."""

import functools
from typing import Any

from provtrack._autolog.libraries.adapters import load_adapter, mirror
from provtrack._autolog.patching import Capture

# The calls that save a model are left out, since the tracker's file is seen as it is written.
_CALLS = (
    *("start_run", "log_metric", "log_param", "log_artifact", "log_dataset"),
    *("log_input", "log_output", "log_current_execution_time", "log_system_metrics"),
    *("log_flops_per_batch", "log_flops_per_epoch", "register_final_metric"),
)


def follow(module: Any, capture: Capture) -> None:
    if "." not in module.__name__:  # else the import gave the adapter itself
        for name in _CALLS:
            mirror(capture, module, name, functools.partial(_call_adapter, name))
        # Its arguments only ask for pictures, which the tracker draws itself.
        mirror(capture, module, "end_run", lambda *_, **__: _call_adapter("end_run"))


def _call_adapter(name: str, /, *args: Any, **kwargs: Any) -> None:
    getattr(load_adapter("prov4ml"), name)(*args, **kwargs)
