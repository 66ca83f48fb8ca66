"""MLflow: `from provtrack.integrations import mlflow`, in place of `import mlflow`.

It takes the fluent calls for runs, nested runs, params, metrics, tags and artifacts, and records
a run as `provtrack import` would have from MLflow's store, except that params keep their types.
A nested run is a child of its parent. MLflow need not be installed, and no server is contacted.

A mistake about runs, such as a second `start_run` without `nested=True`, raises as in MLflow. A
value that cannot be recorded gives one warning, and the others of its call are kept.
"""

import sys as _sys

from provtrack.integrations.mlflow import exceptions, pytorch
from provtrack.integrations.mlflow._artifacts import (
    log_artifact,
    log_artifacts,
    log_dict,
    log_figure,
    log_image,
    log_stream,
    log_table,
    log_text,
)
from provtrack.integrations.mlflow._entities import MlflowException
from provtrack.integrations.mlflow._experiments import (
    create_experiment,
    get_experiment,
    get_experiment_by_name,
    get_tracking_uri,
    is_tracking_uri_set,
    set_experiment,
    set_tracking_uri,
)
from provtrack.integrations.mlflow._runs import (
    ActiveRun,
    active_run,
    end_run,
    get_artifact_uri,
    get_parent_run,
    get_run,
    last_active_run,
    start_run,
)
from provtrack.integrations.mlflow._unsupported import SubmoduleFinder, module_getattr
from provtrack.integrations.mlflow._values import (
    delete_tag,
    log_metric,
    log_metrics,
    log_param,
    log_params,
    set_tag,
    set_tags,
)

__all__ = [
    "ActiveRun",
    "MlflowException",
    "active_run",
    "create_experiment",
    "delete_tag",
    "end_run",
    "exceptions",
    "get_artifact_uri",
    "get_experiment",
    "get_experiment_by_name",
    "get_parent_run",
    "get_run",
    "get_tracking_uri",
    "is_tracking_uri_set",
    "last_active_run",
    "log_artifact",
    "log_artifacts",
    "log_dict",
    "log_figure",
    "log_image",
    "log_metric",
    "log_metrics",
    "log_param",
    "log_params",
    "log_stream",
    "log_table",
    "log_text",
    "pytorch",
    "set_experiment",
    "set_tag",
    "set_tags",
    "set_tracking_uri",
    "start_run",
]
__getattr__ = module_getattr("mlflow")
__version__ = "3.19.0"  # the release whose calls these are; scripts compare it
_sys.meta_path.insert(0, SubmoduleFinder())
