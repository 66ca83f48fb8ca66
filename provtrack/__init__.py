"""provtrack: an experiment logger for PyTorch that records where every result came from.

Names load on first use, so importing this costs nothing and pulls in no other library.
"""

import importlib
from typing import TYPE_CHECKING

from provtrack._errors import ProvtrackError, ProvtrackWarning
from provtrack._version import __version__

if TYPE_CHECKING:
    from provtrack._auto.autolog import autolog
    from provtrack._graph.lineage.result import Lineage
    from provtrack._probes.sensors.reading import Reading
    from provtrack._read.store import Store, open_store
    from provtrack._read.view import RunView
    from provtrack._write.functions import (
        active_run,
        add_probe,
        define_metric,
        end_run,
        flush,
        goal_reached,
        is_best,
        log,
        log_artifact,
        log_dataset,
        log_histogram,
        log_image,
        log_metric,
        log_model,
        log_param,
        log_params,
        log_samples,
        mark,
        phase,
        rewind,
        use_artifact,
        watch,
    )
    from provtrack._write.run import Run
    from provtrack._write.start import start_run

__all__ = [
    "Lineage",
    "ProvtrackError",
    "ProvtrackWarning",
    "Reading",
    "Run",
    "RunView",
    "Store",
    "__version__",
    "active_run",
    "add_probe",
    "autolog",
    "define_metric",
    "end_run",
    "flush",
    "goal_reached",
    "is_best",
    "log",
    "log_artifact",
    "log_dataset",
    "log_histogram",
    "log_image",
    "log_metric",
    "log_model",
    "log_param",
    "log_params",
    "log_samples",
    "mark",
    "open_store",
    "phase",
    "rewind",
    "start_run",
    "use_artifact",
    "watch",
]

_HOMES = {
    "Lineage": "_graph.lineage.result",
    "Reading": "_probes.sensors.reading",
    "Run": "_write.run",
    "RunView": "_read.view",
    "Store": "_read.store",
    "autolog": "_auto.autolog",
    "open_store": "_read.store",
    "start_run": "_write.start",
}

if not TYPE_CHECKING:  # so that type checkers still catch a misspelt name

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'provtrack' has no attribute {name!r}")
        home = _HOMES.get(name, "_write.functions")
        from provtrack._records.garbage import collector_paused

        # All of a side at once, so that no name is first looked up inside a compiled step. Beside
        # torch, a full collection in the middle of it would take a third of the time.
        with collector_paused():
            for each in set(__all__) - globals().keys():
                own = _HOMES.get(each, "_write.functions")
                if own.partition(".")[0] == home.partition(".")[0]:
                    globals()[each] = getattr(importlib.import_module(f"provtrack.{own}"), each)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
