"""Lets a script name and import wandb's submodules, as in `wandb.sdk.wandb_run.Run`."""

import importlib.machinery
import sys
import types
from typing import Any

from provtrack.integrations._calls import UnsupportedName

_PACKAGE = "provtrack.integrations.wandb"
# These define the names that the package itself has. The others are for W&B's server.
_DEFINING = ("data_types", "errors", "sdk", "util", "wandb_lib", "wandb_run", "wandb_sdk")
_OTHERS = ("agents", "apis", "automations", "env", "integration", "keras", "plot", "sklearn")
_FUNCTIONS = ("finish", "generate_id", "init", "login", "require", "setup", "teardown")


class Submodule(UnsupportedName):
    """A dotted name within wandb. A class or function that the drop-in has is found in it."""

    def __getattr__(self, member: str) -> Any:
        if member.startswith("_"):
            raise AttributeError(member)
        defined = vars(sys.modules[_PACKAGE])
        is_definition = member in _FUNCTIONS or isinstance(defined.get(member), type)
        if is_definition and self._name.split(".")[1] in _DEFINING:
            return defined[member]
        return Submodule(f"{self._name}.{member}")


class SubmoduleFinder:
    """Makes a module of a `Submodule`, also where `import wandb` has given the drop-in."""

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name.startswith("wandb.") and sys.modules.get("wandb") is sys.modules[_PACKAGE]:
            dotted = name
        elif name.startswith(f"{_PACKAGE}."):
            dotted = "wandb" + name.removeprefix(_PACKAGE)
        else:
            return None
        if dotted.split(".")[1] not in (*_DEFINING, *_OTHERS):
            return None
        return importlib.machinery.ModuleSpec(name, self, loader_state=dotted, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        assert module.__spec__ is not None
        vars(module)["__getattr__"] = Submodule(module.__spec__.loader_state).__getattr__
