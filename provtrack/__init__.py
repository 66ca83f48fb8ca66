"""provtrack: an experiment logger for PyTorch that records where every result came from.

Names load on first use, so importing this costs nothing and pulls in no other library.
"""

import importlib
from typing import TYPE_CHECKING, Any

from provtrack import _display
from provtrack._errors import (
    BadTypeError,
    BadValueError,
    MissingFileError,
    NotFoundError,
    ProvtrackError,
    ProvtrackWarning,
    RunStateError,
    StoreError,
)
from provtrack._version import __version__

if TYPE_CHECKING:
    from provtrack._analysis.lineage.result import Lineage
    from provtrack._api.run_view import RunView
    from provtrack._api.store import Store, open_store
    from provtrack._autolog.autolog import autolog
    from provtrack._probes.sensors.reading import Reading
    from provtrack._recorder.functions import (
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
    from provtrack._recorder.run import Run
    from provtrack._recorder.start import start_run

__all__ = [
    "BadTypeError",
    "BadValueError",
    "Lineage",
    "MissingFileError",
    "NotFoundError",
    "ProvtrackError",
    "ProvtrackWarning",
    "Reading",
    "Run",
    "RunStateError",
    "RunView",
    "Store",
    "StoreError",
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
    "Lineage": "_analysis.lineage.result",
    "Reading": "_probes.sensors.reading",
    "Run": "_recorder.run",
    "RunView": "_api.run_view",
    "Store": "_api.store",
    "autolog": "_autolog.autolog",
    "open_store": "_api.store",
    "start_run": "_recorder.start",
}


def _load(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"provtrack.{module}"), name)


_display.run_as_html = lambda path: _load("_viewer.notebook", "run_as_html")(path)

if not TYPE_CHECKING:  # so that type checkers still catch a misspelt name

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'provtrack' has no attribute {name!r}")
        home = _HOMES.get(name, "_recorder.functions")
        from provtrack._storage.gc_pause import gc_paused

        # All of a side at once, so that no name is first looked up inside a compiled step. Beside
        # torch, a full collection in the middle of it would take a third of the time.
        with gc_paused():
            for each in set(__all__) - globals().keys():
                own = _HOMES.get(each, "_recorder.functions")
                if own.partition(".")[0] == home.partition(".")[0]:
                    globals()[each] = _load(own, each)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
