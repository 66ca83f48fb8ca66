"""Where prov4ml keeps its getters and its helpers."""

import importlib
from typing import Any

from provtrack.integrations.prov4ml import _submodules

__all__ = ["prov_getters"]


def __getattr__(name: str) -> Any:
    """Import the getters, which load pandas, only when they are asked for."""
    if name == "prov_getters":
        return importlib.import_module(f"{__name__}.prov_getters")
    return _submodules.member("utils", name)
