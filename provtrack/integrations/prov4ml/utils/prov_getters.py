"""The getters of prov4ml's first two generations.

`data` is a run's loaded provenance.json, the path of that file or its folder, or a `RunView`.
A metric is named with its context, as in `Loss_Context.TRAINING`.
"""

import shlex
from typing import Any

import numpy as np
import pandas as pd

from provtrack.integrations.prov4ml._reading import Data, NoMetricError, all_series, as_view, read

# Analyses that import * from prov4ml's module get np and pd from it, and some rely on that.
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
    labels = [series.labels[0] for series in all_series(as_view(data))]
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
    """Rank 0's `epoch`, `value` and `time` (ms): grouped by epoch, sliced, then sorted.

    A list comes back as a string. Rows of one time stay in the order in which they were logged.
    """
    view = as_view(data)
    known = all_series(view)
    series = next((each for each in known if metric in each.labels), None)
    if series is None:
        raise NoMetricError(
            f"Run {view.id} has no metric {metric!r}. Use one of "
            f"{[each.labels[0] for each in known[:20]]}; get_metrics lists them all."
        )
    frame = read(view, series, rank)
    by_epoch = np.argsort(pd.factorize(frame["epoch"])[0], kind="stable")
    frame = frame.iloc[by_epoch[start_at:end_at]].reset_index(drop=True)
    if time_in_sec:
        frame["time"] = frame["time"] / 1000
    if time_incremental:
        frame["time"] = frame["time"].diff().fillna(0)
    return frame if sort_by is None else frame.sort_values(sort_by, kind="stable")


def get_avg_metric(data: Data, metric: str) -> float:
    return float(get_metric(data, metric)["value"].mean(skipna=False))


def get_sum_metric(data: Data, metric: str) -> float:
    return float(get_metric(data, metric)["value"].sum(skipna=False))


def get_metric_time(data: Data, metric: str, time_in_sec: bool = False) -> float:
    """From its first value to its last."""
    span = float(np.ptp(get_metric(data, metric)["time"].to_numpy()))
    return span / 1000 if time_in_sec else span


def get_param(data: Data, param: str) -> Any:
    return as_view(data).params.get(param)


def get_params(data: Data, param: str) -> list[Any]:
    """The values of the params whose names contain `param`."""
    return [value for name, value in as_view(data).params.items() if param in name]


def get_inputs(data: Data) -> list[Any]:
    return _numbered(data, "input")


def get_outputs(data: Data) -> list[Any]:
    return _numbered(data, "output")


def get_source_code(data: Data) -> str | None:
    """The path given to `log_source_code`, else the git remote and commit."""
    view = as_view(data)
    paths = [row["path"] for row in view.artifacts().to_pylist() if row["kind"] == "code"]
    git = view.describe()["attempts"][-1]["git"] or {}
    return (
        paths[-1] if paths else "/".join(filter(None, map(git.get, ("remote", "commit")))) or None
    )


def get_execution_command(data: Data) -> str:
    view = as_view(data)
    given = view.params.get("execution_command")
    return str(given or shlex.join(view.describe()["attempts"][-1]["command"]))


def get_experiemnt_id(data: Data) -> str:
    """The run's id. The name is spelt as in prov4ml."""
    return as_view(data).id


def _numbered(data: Data, role: str) -> list[Any]:
    return [value for name, value in as_view(data).params.items() if name.startswith(f"{role}.")]
