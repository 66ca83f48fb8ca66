"""What a script sends to TensorBoard, W&B or prov4ml also goes to the adapter for it.

Where the tracker is not installed, the script's import of it gives the adapter.
"""

import contextlib
import functools
import importlib
import importlib.machinery
import importlib.util
import sys
import threading
import weakref
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from provtrack._autolog.files.places import is_library
from provtrack._autolog.patching import after_import, failed, watch

Notice = Callable[[str, str], None]

# The module that a script imports, the package that it needs, and the adapter.
_STAND_INS = {
    "torch.utils.tensorboard": ("tensorboard", "tensorboard"),
    "tensorboardX": ("tensorboardX", "tensorboard"),
    "wandb": ("wandb", "wandb"),
    "prov4ml": ("prov4ml", "prov4ml"),
    "yprov4ml": ("yprov4ml", "prov4ml"),
}
_WANDB_CALLS = (
    *("log", "define_metric", "save", "log_artifact", "use_artifact", "log_model", "watch"),
    "finish",
)
# Not those that save a model: the tracker's own file is seen as it is written.
_PROV4ML_CALLS = (
    *("start_run", "end_run", "log_metric", "log_param", "log_artifact", "log_dataset"),
    *("log_input", "log_output", "log_current_execution_time", "log_system_metrics"),
    *("log_flops_per_batch", "log_flops_per_epoch", "register_final_metric"),
)


def _adapter(name: str) -> Any:
    return importlib.import_module(f"provtrack.integrations.{name}")


class _Depth(threading.local):
    calls = 0


class Trackers:
    def __init__(self, recording: Callable[[], Notice | None]) -> None:
        """`recording` says whether a run is open, by giving its way to take note of something."""
        self._recording = recording
        self._depth = _Depth()
        self._writers: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def install(self) -> None:
        sys.meta_path.insert(0, _StandIns())
        for name in ("torch.utils.tensorboard.writer", "tensorboardX.writer"):
            after_import(name, self._watch_tensorboard)
        after_import("wandb", self._watch_wandb)
        for name in ("prov4ml", "yprov4ml"):
            after_import(name, self._watch_prov4ml)

    def _copy(self, owner: Any, name: str, call: Callable[..., object]) -> None:
        """Make `call` with the same arguments, unless the tracker is only calling itself."""

        def before(*args: Any, **kwargs: Any) -> None:
            self._depth.calls += 1
            if self._depth.calls == 1:
                self._quietly(call, *args, **kwargs)

        def always() -> None:
            self._depth.calls -= 1

        if hasattr(owner, name):
            watch(owner, name, before=before, always=always)

    def _quietly(self, call: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
        """What the adapter cannot honour still reaches the tracker, so it is noted and not said."""
        if (notice := self._recording()) is not None:
            with _adapter("_adapter").warnings_to(notice):
                call(*args, **kwargs)

    def _watch_tensorboard(self, module: Any) -> None:
        def begin(writer: Any) -> None:
            folder = getattr(writer, "log_dir", None) or writer.logdir
            twin = _adapter("tensorboard").SummaryWriter(folder, purge_step=writer.purge_step)
            self._writers[writer] = twin

        def add(name: str, writer: Any, /, *args: Any, **kwargs: Any) -> None:
            if (twin := self._writers.get(writer)) is not None:
                getattr(twin, name)(*args, **kwargs)

        def made(result: None, writer: Any, *_: object, **__: object) -> None:
            if not self._depth.calls:
                self._quietly(begin, writer)

        watch(module.SummaryWriter, "__init__", after=made)
        for name in dir(module.SummaryWriter):
            if name.startswith("add_"):
                self._copy(module.SummaryWriter, name, functools.partial(add, name))

    def _watch_wandb(self, wandb: Any) -> None:
        if wandb.__name__ != "wandb":
            return
        watched: weakref.WeakSet[Any] = weakref.WeakSet()

        def begin(run: Any) -> None:
            if run in watched:
                return
            watched.add(run)
            twin = _adapter("wandb").init(mode="offline", reinit="finish_previous")
            twin.config.update(dict(run.config))
            for name in _WANDB_CALLS:
                is_exported = getattr(wandb, name, None) == getattr(run, name, None)
                self._copy(run, name, getattr(twin, name))
                if is_exported:
                    setattr(wandb, name, getattr(run, name))
            if (kind := type(run.summary)) not in watched:  # a disabled run's is of another kind
                watched.add(kind)
                for name in ("update", "__setitem__", "__setattr__"):
                    self._copy(kind, name, summarise)

        def summarise(summary: object, values: Any, *value: object) -> None:
            _adapter("wandb").summary.update({values: value[0]} if value else values)

        def configured(result: object, config: Any, *_: object, **__: object) -> None:
            if wandb.run is not None and config is wandb.run.config:
                twin = _adapter("wandb").config
                changed = {k: v for k, v in dict(config).items() if k not in twin or twin[k] != v}
                self._quietly(twin.update, changed)

        watch(wandb, "init", after=lambda run, *_, **__: self._quietly(begin, run))
        for name in ("update", "setdefaults", "__setitem__", "__setattr__"):
            watch(wandb.Config, name, after=configured)

    def _watch_prov4ml(self, module: ModuleType) -> None:
        def call(name: str, /, *args: Any, **kwargs: Any) -> None:
            getattr(_adapter("prov4ml"), name)(*args, **kwargs)

        for name in _PROV4ML_CALLS if "." not in module.__name__ else ():
            self._copy(module, name, functools.partial(call, name))


class _StandIns:
    """Only for an `import` in the script's own code: a library that probes must not be misled."""

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name not in _STAND_INS or not _is_imported_by_script():
            return None
        with contextlib.suppress(ValueError):
            if importlib.util.find_spec(_STAND_INS[name][0]) is None:
                return importlib.machinery.ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        try:
            adapter = sys.modules[name] = _adapter(_STAND_INS[name][1])
        except Exception as error:
            failed(name, error)
            raise ModuleNotFoundError(f"No module named {name!r}", name=name) from None
        if name == "torch.utils.tensorboard":
            sys.modules[f"{name}.writer"] = adapter


def _is_imported_by_script() -> bool:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code.co_filename == "<frozen importlib._bootstrap>":
        frame = frame.f_back
    return frame is not None and not is_library(frame.f_code.co_filename)
