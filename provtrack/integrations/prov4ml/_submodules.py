"""Makes prov4ml's submodules importable, from a table of their names.

They are also found under the names `prov4ml` and `yprov4ml`, when `provtrack run` has made those
stand for the adapter.
"""

import functools
import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from provtrack.integrations._calls import UnsupportedName

_ADAPTER = __name__.rpartition(".")[0]
_RUN_CALLS = "start_run end_run log_provenance_documents"
# Each module, with the names that `import *` gives. A name is that of the adapter or of `_helpers`
# if they have it. Any other name warns when it is used.
_MODULES = {
    "configs": "SILENT",
    "constants": "PROV4ML_DATA VERBOSE",
    "datamodel": "",
    "datamodel.artifact_data": "ArtifactInfo",
    "datamodel.attribute_type": "LoggingItemKind",
    "datamodel.compressor_type": "CompressorType",
    "datamodel.context": "Context",
    "datamodel.metric_data": "MetricInfo",
    "datamodel.metric_type": "MetricsType",
    "datamodel.parameter_data": "ParameterInfo",
    "datamodel.prov4ml_data": "Prov4MLData",
    "dot2svg": "",
    "functs": f"{_RUN_CALLS} get_artifacts_dir get_run_dir",
    "loggers": "",
    "loggers.itwinai_logger": "Logger LogMixin",
    "loggers.prov4ml_itwinai_logger": "ProvMLItwinAILogger",
    "loggers.prov4ml_logger": "ProvMLLogger",
    "logging_aux": "*",
    "prov2card": "convert",
    "prov2dot": "",
    "prov2netCDF": "json_to_netcdf",
    "prov_collection": "Summarizer",
    "prov_viewer": "",
    "provenance": "",
    "provenance.context": "Context",
    "provenance.provenance_graph": "create_prov_document",
    "utils": "",
    "utils.apple_gpu": "",
    "utils.energy_utils": "carbon_tracked_function stop_carbon_tracked_block",
    "utils.file_utils": "save_prov_file",
    "utils.flops_utils": "get_flops_per_batch get_flops_per_epoch",
    "utils.funcs": "get_current_time_millis get_global_rank get_runtime_type",
    "utils.getters": "*",
    "utils.prov_utils": "",
    "utils.system_utils": "get_cpu_usage get_memory_usage get_disk_usage get_gpu_usage "
    "get_gpu_memory_usage get_gpu_temperature get_gpu_power_usage Tracker",
    "utils.time_utils": "get_time timestamp_to_seconds timestamp_to_minutes check_timer save_times",
    "wrappers": "",
    "wrappers.indexed_dataset": "IndexedDatasetWrapper",
    "wrappers.tracked_function": "ProvenanceTrackedFunction",
    "wrappers.tracked_layers": "WeightDistributionTrackedModel",
    "wrappers.tracked_model": "ProvenanceTrackedModel",
    "yprov4ml": f"{_RUN_CALLS} start_run_ctx",
}
_HELPERS = {name for names in _MODULES.values() for name in names.split()}


def member(path: str, name: str) -> Any:
    """Return a submodule or a name of the module at this path below the adapter."""
    source = importlib.import_module(f"{_ADAPTER}.getters" if path == "utils.getters" else _ADAPTER)
    if name == "__all__" and path:
        return source.__all__ if _MODULES[path] == "*" else _MODULES[path].split()
    if name.startswith("_"):
        raise AttributeError(f"prov4ml has no attribute {name!r}")
    # The first two generations' top level also has the modules of `utils` that they import.
    for child in [f"{path}.{name}"] if path else [name, f"utils.{name}"]:
        if child in _MODULES:
            return importlib.import_module(f"{_ADAPTER}.{child}")
    if name in source.__all__ or name == "ProvMLLogger":
        return getattr(source, name)
    helpers = importlib.import_module(f"{_ADAPTER}._helpers")
    if name in _HELPERS and hasattr(helpers, name):
        return getattr(helpers, name)
    return UnsupportedName(f"prov4ml.{name}")


class _Finder:
    """Finds and loads the modules of the table, after Python has found no file for them."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        for root in (_ADAPTER, "prov4ml", "yprov4ml"):
            path = name.removeprefix(f"{root}.")
            is_adapter = getattr(sys.modules.get(root), "__name__", None) == _ADAPTER
            if is_adapter and path != name and path in _MODULES:
                return ModuleSpec(name, self, loader_state=path, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = ModuleType(spec.name)
        vars(module)["__getattr__"] = functools.partial(member, spec.loader_state)
        return module

    def exec_module(self, module: ModuleType) -> None:
        """Do nothing, since the module's names are looked up as they are asked for."""


def install() -> None:
    sys.meta_path.append(_Finder())
