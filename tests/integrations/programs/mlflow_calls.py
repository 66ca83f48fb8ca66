"""Makes lists of calls to MLflow, or to the drop-in, and writes down what each gave.

Usage: mlflow_calls.py real|drop-in PROGRAMS.json RESULTS.json
"""

import importlib
import io
import itertools
import json
import sys
import warnings
from pathlib import Path

import numpy

which, source, target = sys.argv[1:]
mlflow = importlib.import_module("mlflow" if which == "real" else "provtrack.integrations.mlflow")
SINGLE_CALLS = {"log_params": "log_param", "log_metrics": "log_metric"}
SPECIAL = {
    "@float32": numpy.float32(0.25),
    "@one": numpy.array([3.0]),
    "@many": numpy.array([1.0, 2.0]),
    "@inf": float("inf"),
    "@stream": lambda: io.BytesIO(b"\0\1"),
    "@pixels": numpy.linspace(0, 1, 12).reshape(2, 2, 3),
}
clock = itertools.count(1_700_000_000_000)


def decode(value, ids):
    if isinstance(value, dict):
        return {key: decode(each, ids) for key, each in value.items()}
    if isinstance(value, str) and value.startswith("@run"):
        return ids[int(value[4:]) % len(ids)] if ids else "0" * 32
    special = SPECIAL.get(value, value) if isinstance(value, str) else value
    return special() if callable(special) else special


def describe(result, ids):
    if hasattr(result, "wait"):
        return result.wait()
    if not hasattr(result, "info"):
        return result
    info, data = result.info, result.data
    parent = data.tags.get("mlflow.parentRunId")
    return {
        "number": ids.index(info.run_id),
        "name": info.run_name if info.run_name.startswith("run") else None,  # else it is made up
        "status": info.status,
        "experiment": mlflow.get_experiment(info.experiment_id).name,
        "parent": parent and ids.index(parent),
        "params": data.params,
        "metrics": {key: min(value, 1e308) for key, value in data.metrics.items()},
        "tags": {key: value for key, value in data.tags.items() if not key.startswith("mlflow.")},
    }


def call(name, arguments, ids):
    if name == "leave":  # a `with` block
        error = ValueError() if arguments["by_error"] else None
        if mlflow.active_run():
            mlflow.active_run().__exit__(error and ValueError, error, None)
        return None
    # MLflow orders the points of a step by their times.
    if name in ("log_metric", "log_metrics") and "timestamp" not in arguments:
        arguments["timestamp"] = next(clock)
    try:
        return getattr(mlflow, name)(**arguments)
    except Exception:
        if name in SINGLE_CALLS and which == "real":  # the drop-in keeps what is good in a batch
            for key, value in arguments.pop(name.removeprefix("log_")).items():
                attempt(SINGLE_CALLS[name], {"key": key, "value": value, **arguments}, ids)
        raise


def attempt(name, arguments, ids):
    if which != "real":
        sys.modules["provtrack.integrations._adapter"]._warned.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            outcome = {"returned": call(name, arguments, ids)}
        except Exception as error:
            outcome = {"raised": type(error).__name__}
    active = mlflow.active_run()
    if active and active.info.run_id not in ids:
        ids.append(active.info.run_id)
    if any(each.category.__name__ == "ProvtrackWarning" for each in caught):
        return {"warned": True}
    return {key: describe(value, ids) for key, value in outcome.items()}


results = []
for number, program in enumerate(json.loads(Path(source).read_text())):
    mlflow.set_experiment(f"program {number}")
    mlflow.start_run()
    ids = [mlflow.active_run().info.run_id]
    outcomes = [attempt(name, decode(arguments, ids), ids) for name, arguments in program]
    while mlflow.active_run():
        mlflow.end_run()
    results.append({"ids": ids, "outcomes": outcomes})
Path(target).write_text(json.dumps(results))
