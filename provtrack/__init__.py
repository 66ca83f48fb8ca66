"""provtrack: an experiment logger for PyTorch that records where every result came from.

Names load on first use, so importing this is quick and pulls in no other library.
"""

import importlib
from typing import TYPE_CHECKING, Any

from provtrack import _display
from provtrack._autolog import dataset_hooks as _dataset_hooks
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
from provtrack._format import default_store as _default_store  # noqa: F401 (it notes the cwd)
from provtrack._version import __version__

if TYPE_CHECKING:
    from provtrack._analysis.progress import LatestValue, LiveStatus
    from provtrack._api.aliases import Alias
    from provtrack._api.command import CommandResult, run_command
    from provtrack._api.diagnosis import Diagnosis, Goodput
    from provtrack._api.disk_usage import DiskUsage
    from provtrack._api.documents import (
        Document,
        ValidationResult,
        Violation,
        open_document,
        validate,
    )
    from provtrack._api.forks import Fork
    from provtrack._api.importing import ImportResult
    from provtrack._api.lineage import Lineage
    from provtrack._api.maintenance import CompactResult, GcResult, SyncResult
    from provtrack._api.prune import PruneResult
    from provtrack._api.reproduce import ReproduceResult
    from provtrack._api.run_view import RunView
    from provtrack._api.saves import Save
    from provtrack._api.store import Store, open_store
    from provtrack._api.verify import VerifyResult
    from provtrack._autolog.autolog import autolog
    from provtrack._probes.sensors.reading import Reading
    from provtrack._recorder.functions import (
        active_run,
        add_probe,
        alert,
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
        log_phase,
        log_samples,
        mark,
        phase,
        rewind,
        use_artifact,
        watch,
    )
    from provtrack._recorder.run import Run
    from provtrack._recorder.start import start_run
    from provtrack._viewer.report import write_report
    from provtrack._viewer.server import serve

__all__ = [
    "Alias",
    "BadTypeError",
    "BadValueError",
    "CommandResult",
    "CompactResult",
    "Diagnosis",
    "DiskUsage",
    "Document",
    "Fork",
    "GcResult",
    "Goodput",
    "ImportResult",
    "LatestValue",
    "Lineage",
    "LiveStatus",
    "MissingFileError",
    "NotFoundError",
    "ProvtrackError",
    "ProvtrackWarning",
    "PruneResult",
    "Reading",
    "ReproduceResult",
    "Run",
    "RunStateError",
    "RunView",
    "Save",
    "Store",
    "StoreError",
    "SyncResult",
    "ValidationResult",
    "VerifyResult",
    "Violation",
    "__version__",
    "active_run",
    "add_probe",
    "alert",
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
    "log_phase",
    "log_samples",
    "mark",
    "open_document",
    "open_store",
    "phase",
    "rewind",
    "run_command",
    "serve",
    "start_run",
    "use_artifact",
    "validate",
    "watch",
    "write_report",
]

# Where each name is defined. Any other is one of the module functions that log to the active run.
_MODULES = {
    "Alias": "_api.aliases",
    "CommandResult": "_api.command",
    "CompactResult": "_api.maintenance",
    "Diagnosis": "_api.diagnosis",
    "DiskUsage": "_api.disk_usage",
    "Document": "_api.documents",
    "Fork": "_api.forks",
    "GcResult": "_api.maintenance",
    "Goodput": "_api.diagnosis",
    "ImportResult": "_api.importing",
    "LatestValue": "_analysis.progress",
    "Lineage": "_api.lineage",
    "PruneResult": "_api.prune",
    "LiveStatus": "_analysis.progress",
    "Reading": "_probes.sensors.reading",
    "ReproduceResult": "_api.reproduce",
    "Run": "_recorder.run",
    "RunView": "_api.run_view",
    "Save": "_api.saves",
    "Store": "_api.store",
    "SyncResult": "_api.maintenance",
    "ValidationResult": "_api.documents",
    "VerifyResult": "_api.verify",
    "Violation": "_api.documents",
    "autolog": "_autolog.autolog",
    "open_document": "_api.documents",
    "open_store": "_api.store",
    "run_command": "_api.command",
    "serve": "_viewer.server",
    "start_run": "_recorder.start",
    "validate": "_api.documents",
    "write_report": "_viewer.report",
}


def _load(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"provtrack.{module}"), name)


_display.run_as_html = lambda path: _load("_viewer.notebook", "run_as_html")(path)
_dataset_hooks.install()

if not TYPE_CHECKING:  # so that type checkers still catch a misspelt name

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'provtrack' has no attribute {name!r}")
        from provtrack._storage.gc_pause import gc_paused

        modules = {
            key: _MODULES.get(key, "_recorder.functions") for key in __all__ if key not in globals()
        }
        wanted = [name]
        # The recorder's names load together, so that none is first looked up in a compiled step.
        if modules.get(name, "").startswith("_recorder."):
            wanted = [key for key, module in modules.items() if module.startswith("_recorder.")]
        # Beside torch, a full collection during these imports would take a third of their time.
        with gc_paused():
            for key in wanted:
                if key in modules:
                    globals()[key] = _load(modules[key], key)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
