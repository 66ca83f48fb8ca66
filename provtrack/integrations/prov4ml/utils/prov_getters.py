"""The getters of prov4ml's first two generations. They need pandas.

A run is given as a `RunView`, or as its `provenance.json`: loaded, or the path of that file or its
folder. prov4ml's own files can be read only after `provtrack import`. A metric is named with its
context, as in `Loss_Context.TRAINING`. `np` and `pd` are here for scripts that rely on `import *`.
"""

import shlex
from typing import Any

import numpy as np
import pandas as pd

from provtrack.integrations.prov4ml import _reading
from provtrack.integrations.prov4ml._reading import Data, as_view

__all__ = [
    "get_avg_metric",
    "get_execution_command",
    "get_experiemnt_id",
    "get_inputs",
    "get_metric",
    "get_metric_time",
    "get_metrics",
    "get_outputs",
    "get_param",
    "get_params",
    "get_source_code",
    "get_sum_metric",
    "np",
    "pd",
]


def get_metrics(data: Data, keyword: str | None = None) -> list[str]:
    """Return the names of a run's metrics.

    Args:
        data, keyword: The run, and a text that the names must contain.
    """
    labels = [series.labels[0] for series in _reading.all_series(as_view(data))]
    return [label for label in labels if keyword is None or keyword in label]


def get_metric(
    data: Data,
    metric: str,
    time_in_sec: bool = False,
    time_incremental: bool = False,
    sort_by: str | list[str] | None = None,
    start_at: int | None = None,
    end_at: int | None = None,
    *,
    rank: int | None = None,
) -> pd.DataFrame:
    """Return a metric's `epoch`, `value` and `time` (ms), grouped by epoch. Lists are strings.

    Args:
        data, metric: The run, and the metric's name.
        time_in_sec, time_incremental: Give times in seconds, and as differences between rows.
        start_at, end_at: The slice of rows to keep, before any sorting.
        sort_by: The columns to sort by. Equal rows stay in the order in which they were logged.
        rank: Whose rows to give. The default is rank 0, else the lowest that logged the metric.

    Raises:
        AttributeError: The run has no such metric.
    """
    view = as_view(data)
    available = _reading.all_series(view)
    matches = [series for series in available if metric in series.labels]
    if not matches:
        raise _reading.NoMetricError(
            f"Run {view.id} has no metric {metric!r}. Use one of "
            f"{[series.labels[0] for series in available[:20]]}; get_metrics lists them all."
        )
    frame = _reading.read_series(view, matches[0], rank)
    by_epoch = np.argsort(pd.factorize(frame["epoch"])[0], kind="stable")
    frame = frame.iloc[by_epoch[start_at:end_at]].reset_index(drop=True)
    if time_in_sec:
        frame["time"] = frame["time"] / 1000
    if time_incremental:
        frame["time"] = frame["time"].diff().fillna(0)
    return frame if sort_by is None else frame.sort_values(sort_by, kind="stable")


def get_avg_metric(data: Data, metric: str) -> float:
    """Return the mean of a metric's values.

    Args:
        data, metric: The run, and the metric's name.
    """
    return float(get_metric(data, metric)["value"].mean(skipna=False))


def get_sum_metric(data: Data, metric: str) -> float:
    """Return the sum of a metric's values.

    Args:
        data, metric: The run, and the metric's name.
    """
    return float(get_metric(data, metric)["value"].sum(skipna=False))


def get_metric_time(data: Data, metric: str, time_in_sec: bool = False) -> float:
    """Return the time from a metric's first value to its last.

    Args:
        data, metric: The run, and the metric's name.
        time_in_sec: Give seconds rather than milliseconds.
    """
    span = float(np.ptp(get_metric(data, metric)["time"].to_numpy()))
    return span / 1000 if time_in_sec else span


def get_param(data: Data, param: str) -> Any:
    """Return a param's value, or None.

    Args:
        data, param: The run, and the param's name.
    """
    return as_view(data).params.get(param)


def get_params(data: Data, param: str) -> list[Any]:
    """Return the values of several params.

    Args:
        data, param: The run, and a text that their names must contain.
    """
    return [value for name, value in as_view(data).params.items() if param in name]


def get_inputs(data: Data) -> list[Any]:
    """Return the values that were given to `log_input`.

    Args:
        data: The run.
    """
    return _numbered_params(data, "input")


def get_outputs(data: Data) -> list[Any]:
    """Return the values that were given to `log_output`.

    Args:
        data: The run.
    """
    return _numbered_params(data, "output")


def get_source_code(data: Data) -> str | None:
    """Return the path that was given to `log_source_code`, else the git remote and commit.

    Args:
        data: The run.
    """
    view = as_view(data)
    paths = [row["path"] for row in view.artifacts().to_pylist() if row["kind"] == "code"]
    if paths:
        return str(paths[-1])
    git = view.describe()["attempts"][-1]["git"] or {}
    return "/".join(git[key] for key in ("remote", "commit") if git.get(key)) or None


def get_execution_command(data: Data) -> str:
    """Return what was given to `log_execution_command`, else the command that started the run.

    Args:
        data: The run.
    """
    view = as_view(data)
    command = view.params.get("execution_command")
    return str(command or shlex.join(view.describe()["attempts"][-1]["command"]))


def get_experiemnt_id(data: Data) -> str:
    """Return the run's id. This function's name is spelt as in prov4ml.

    Args:
        data: The run.
    """
    return as_view(data).id


def _numbered_params(data: Data, role: str) -> list[Any]:
    return [value for name, value in as_view(data).params.items() if name.startswith(f"{role}.")]
