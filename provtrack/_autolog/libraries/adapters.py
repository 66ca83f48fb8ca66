"""Repeats a script's calls to another tracker on provtrack's adapter for that tracker.

Where the tracker is not installed, the script's import of it gives the adapter.
"""

import contextlib
import importlib
import importlib.machinery
import importlib.util
import sys
import threading
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from provtrack._autolog.files.paths import is_library
from provtrack._autolog.patching import Capture, warn_once, watch

# The module that a script imports, the package that it needs, and the adapter.
_FALLBACKS = {
    "torch.utils.tensorboard": ("tensorboard", "tensorboard"),
    "tensorboardX": ("tensorboardX", "tensorboard"),
    "wandb": ("wandb", "wandb"),
    "mlflow": ("mlflow", "mlflow"),
    "prov4ml": ("prov4ml", "prov4ml"),
    "yprov4ml": ("yprov4ml", "prov4ml"),
}


class _Nesting(threading.local):
    depth = 0


NESTING = _Nesting()  # how many calls to trackers this thread is inside


def load_adapter(name: str) -> Any:
    return importlib.import_module(f"provtrack.integrations.{name}")


def mirror(capture: Capture, owner: Any, name: str, call: Callable[..., object]) -> None:
    """Make `call` with the arguments of each `owner.name(...)`, unless a tracker calls itself."""

    def before(*args: Any, **kwargs: Any) -> None:
        NESTING.depth += 1
        if NESTING.depth == 1:
            call_quietly(capture, call, *args, **kwargs)

    def always() -> None:
        NESTING.depth -= 1

    if hasattr(owner, name):
        watch(owner, name, before=before, always=always)


def call_quietly(
    capture: Capture, call: Callable[..., object], /, *args: Any, **kwargs: Any
) -> None:
    """Call an adapter if a run is open. Its warnings are stored but not printed.

    What the adapter cannot honour still reaches the tracker, so the user has lost nothing.
    """
    current = capture.current_as_rank()
    if current is not None:
        with load_adapter("_adapter").warnings_to(current.store_notice):
            call(*args, **kwargs)


class FallbackFinder:
    """Answers the script's `import` of a missing tracker, but not a library that probes for it."""

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name not in _FALLBACKS or not _is_imported_by_script():
            return None
        with contextlib.suppress(ValueError):
            if importlib.util.find_spec(_FALLBACKS[name][0]) is None:
                return importlib.machinery.ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        try:
            adapter = sys.modules[name] = load_adapter(_FALLBACKS[name][1])
        except Exception as error:
            warn_once(name, error)
            raise ModuleNotFoundError(f"No module named {name!r}", name=name) from None
        if name == "torch.utils.tensorboard":
            sys.modules[f"{name}.writer"] = adapter


def _is_imported_by_script() -> bool:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code.co_filename == "<frozen importlib._bootstrap>":
        frame = frame.f_back
    return frame is not None and not is_library(frame.f_code.co_filename)
