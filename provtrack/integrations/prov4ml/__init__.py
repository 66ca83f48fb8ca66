"""prov4ml and yprov4ml, recording to provtrack: `from provtrack.integrations import prov4ml`.

This one module takes the calls of prov4ml 1 and of yprov4ml 2 and 3, and tells them apart by their
arguments. So a function that is shown with keywords only takes positional arguments too, in the
order of any generation.

- `start_run` and `start_run_ctx` start a run in the store `provenance_save_dir`, and `end_run` ends
  it. Every rank records, and the tasks of a Slurm step are ranks. A call after the end warns, and
  is a run of its own.
- The context `TRAINING` is `train`, `VALIDATION` is `validation`, and `TESTING` and `EVALUATION`
  are `test`. Other strings stay as they are. How contexts nest is kept as params.
- Metrics are metrics, params are params, and artifacts, datasets and code are inputs and outputs.
  A saved model is a checkpoint of its `state_dict`.
- Snapshots, pictures, crates and cards go to `<store>/files/<run id>`. What the script writes to
  `get_artifacts_dir()` is an output.
- `ProvMLLogger(name, version, prefix)` is the Lightning logger.
- The getters are in `getters` and `utils.prov_getters`, and need pandas. All other submodules of
  prov4ml can be imported too.
"""

import importlib
from typing import Any

from provtrack.integrations.prov4ml import _submodules
from provtrack.integrations.prov4ml._files import (
    log_artifact,
    log_dataset,
    log_input,
    log_output,
    log_source_code,
)
from provtrack.integrations.prov4ml._itwinai import ProvMLItwinAILogger
from provtrack.integrations.prov4ml._metrics import (
    ProvenanceTrackedFunction,
    create_context,
    log_context,
    log_current_execution_time,
    log_execution_command,
    log_execution_end_time,
    log_execution_start_time,
    log_metric,
    log_param,
    register_final_metric,
)
from provtrack.integrations.prov4ml._models import (
    ProvenanceTrackedModel,
    WeightDistributionTrackedModel,
    log_flops_per_batch,
    log_flops_per_epoch,
    log_model,
    log_model_layers_description,
    log_model_memory_footprint,
    save_model_version,
)
from provtrack.integrations.prov4ml._names import (
    CompressorType,
    Context,
    FoldOperation,
    LoggingItemKind,
    MetricsType,
)
from provtrack.integrations.prov4ml._runs import (
    end_run,
    log_provenance_documents,
    start_run,
    start_run_ctx,
)
from provtrack.integrations.prov4ml._system import log_carbon_metrics, log_system_metrics

__all__ = [
    "CompressorType",
    "Context",
    "FoldOperation",
    "LoggingItemKind",
    "MetricsType",
    "ProvMLItwinAILogger",
    "ProvenanceTrackedFunction",
    "ProvenanceTrackedModel",
    "WeightDistributionTrackedModel",
    "create_context",
    "end_run",
    "log_artifact",
    "log_carbon_metrics",
    "log_context",
    "log_current_execution_time",
    "log_dataset",
    "log_execution_command",
    "log_execution_end_time",
    "log_execution_start_time",
    "log_flops_per_batch",
    "log_flops_per_epoch",
    "log_input",
    "log_metric",
    "log_model",
    "log_model_layers_description",
    "log_model_memory_footprint",
    "log_output",
    "log_param",
    "log_provenance_documents",
    "log_source_code",
    "log_system_metrics",
    "register_final_metric",
    "save_model_version",
    "start_run",
    "start_run_ctx",
]

_submodules.install()


def __getattr__(name: str) -> Any:
    """Import the names that load pandas, torch or Lightning only when they are asked for."""
    if name == "getters":
        return importlib.import_module(f"{__name__}.getters")
    if name == "ProvMLLogger":
        return importlib.import_module(f"{__name__}._lightning").ProvMLLogger
    if name.endswith("Callback"):
        return importlib.import_module(f"{__name__}._lightning").unsupported_callback(name)
    return _submodules.member("", name)
