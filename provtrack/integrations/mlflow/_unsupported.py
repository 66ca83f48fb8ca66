"""Lets a script name, import and use the rest of MLflow. Each use warns once, and it goes on."""

import importlib.machinery
import sys
import types
from collections.abc import Callable
from typing import Any

from provtrack.integrations._adapter import warn_unsupported
from provtrack.integrations._calls import UnsupportedName

_PACKAGE = "provtrack.integrations.mlflow"
_DECORATORS = ("mlflow.trace", "mlflow.test")


def module_getattr(module: str) -> Callable[[str], Any]:
    """Return the `__getattr__` of a module of MLflow's."""

    def find(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        dotted = f"{module}.{name}"
        return _decorator(dotted) if dotted in _DECORATORS else UnsupportedName(dotted)

    return find


def _decorator(name: str) -> Callable[..., Any]:
    def leave_as_is(function: Any = None, *args: object, **kwargs: object) -> Any:
        warn_unsupported(name)
        return function if callable(function) else leave_as_is

    return leave_as_is


class SubmoduleFinder:
    """Answers `import mlflow.sklearn` and the like, where `import mlflow` has given the drop-in."""

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        imported_as_mlflow = getattr(sys.modules.get("mlflow"), "__name__", None)
        if name.startswith("mlflow.") and imported_as_mlflow == _PACKAGE:
            inner = name.removeprefix("mlflow.")
        elif name.startswith(f"{_PACKAGE}."):
            inner = name.removeprefix(f"{_PACKAGE}.")
        else:
            return None
        if inner.startswith("_"):
            return None
        return importlib.machinery.ModuleSpec(name, self, loader_state=inner, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        assert module.__spec__ is not None
        inner = module.__spec__.loader_state
        vars(module)["__getattr__"] = module_getattr(f"mlflow.{inner}")
        sys.modules[module.__name__] = sys.modules.get(f"{_PACKAGE}.{inner}", module)
