"""Follows what torch saves and loads, from which the step of a resumed loop is learned."""

import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

from provtrack._autolog.optimisers import OptimiserRecord, step_count
from provtrack._autolog.patching import Capture, watch

# It takes a step with no gradients, only to make an optimiser create its state.
STATE_DICT_MODULE = "torch.distributed.checkpoint.state_dict"


class CheckpointHooks:
    """Sees a checkpoint whatever its name is, which the watcher of files cannot tell from data."""

    def __init__(
        self, torch: Any, capture: Capture, record_of: Callable[[Any], OptimiserRecord]
    ) -> None:
        self._torch, self._capture, self._record_of = torch, capture, record_of
        self._has_loss_scaler = False
        # How far the process had come when each optimiser last gave out its state.
        self._handed_out: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()

    def install(self) -> None:
        torch, optimiser = self._torch, self._torch.optim.Optimizer
        watch(torch.serialization, "save", before=self._before_save)
        watch(torch.serialization, "load", before=self._before_load)
        watch(torch.amp.GradScaler, "__init__", after=self._after_scaler_init)
        watch(optimiser, "state_dict", after=self._after_state_dict)
        watch(optimiser, "load_state_dict", after=self._after_load_state)

    def note_optimiser_load(self, count: int | None, *, is_exact: bool = False) -> None:
        """Note that an optimiser was restored, and how many steps it says it has taken."""
        from provtrack._autolog.resume import OptimiserLoad

        current = self._capture.current_as_rank()
        if current is not None:
            may_be_off = not is_exact and (
                self._has_loss_scaler or STATE_DICT_MODULE in sys.modules
            )
            current.steps.resume.note_optimiser_load(OptimiserLoad(count, may_be_off))

    def _before_save(self, obj: object = None, f: object = None, *_: object, **__: object) -> None:
        path, current = _path_of(f), self._capture.current
        if current is not None and path is not None:
            current.steps.note_save(path)

    def _before_load(self, f: object = None, *_: object, **__: object) -> None:
        path, current = _path_of(f), self._capture.current
        if current is None:
            return
        if path is not None:
            current.steps.resume.note_read(path)
        # Frame 1 is the wrapper that `watch` made. Torch loads a stream to unpickle any tensor.
        elif sys._getframe(2).f_globals.get("__name__") != "torch.storage":
            current.steps.resume.note_stream()

    def _after_scaler_init(self, result: None, scaler: Any, *_: object, **__: object) -> None:
        self._has_loss_scaler |= scaler.is_enabled()

    def _after_state_dict(self, state: object, optimiser: Any) -> None:
        self._handed_out[optimiser] = self._progress()

    def _after_load_state(self, result: None, optimiser: Any, *_: object, **__: object) -> None:
        # Accelerate hands an optimiser its own state back, to move that to a device.
        progress = self._progress()
        is_own_state = self._handed_out.pop(optimiser, None) == progress
        if is_own_state and progress[0]:
            return
        # A distributed checkpoint fills that state in place, perhaps from no file that is seen.
        count = step_count(optimiser)
        if not is_own_state or (count or 0) > 1:
            self._record_of(optimiser).note_loaded_groups(optimiser.param_groups)
            self.note_optimiser_load(count)

    def _progress(self) -> tuple[int, int]:
        current = self._capture.current
        return (current.steps.n_steps, current.steps.resume.n_reads) if current else (0, 0)


def _path_of(file: object) -> str | None:
    """Return the path that torch was given, or that of the open file that it was given."""
    if not isinstance(file, str | os.PathLike):
        file = getattr(file, "name", None) or getattr(file, "path", None)
    return os.path.abspath(os.fsdecode(file)) if isinstance(file, str | os.PathLike) else None
