"""Prints the real MLflow's public names, each with its parameters if it is a function."""

import inspect
import json

import mlflow

flavours = [name for name, value in vars(mlflow).items() if isinstance(value, mlflow.LazyLoader)]
names = dict.fromkeys([*mlflow.__all__, *flavours, "exceptions"])
for name in names.keys() - flavours:
    if inspect.isfunction(getattr(mlflow, name, None)):
        names[name] = list(inspect.signature(getattr(mlflow, name)).parameters)
print(json.dumps(names))
