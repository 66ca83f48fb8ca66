"""Records the first seed of each random generator in a run, as a param.

Later seeds are not settings: they follow from the first, or from the epoch.
"""

import numbers
import sys
from typing import Any

from provtrack._autolog.files.paths import is_library
from provtrack._autolog.patching import Capture, watch


def follow_random(module: Any, capture: Capture) -> None:
    _watch_seed(module, "seed", "seed.python", capture)


def follow_numpy(module: Any, capture: Capture) -> None:
    _watch_seed(module, "seed", "seed.numpy", capture)
    # Libraries make generators of their own all the time, and those are not the script's.
    _watch_seed(module, "default_rng", "seed.numpy_generator", capture, only_script=True)


def follow_torch(module: Any, capture: Capture) -> None:
    _watch_seed(module, "manual_seed", "seed.torch", capture)


def follow_determinism(torch: Any, capture: Capture) -> None:
    """On a GPU, equal seeds give equal results only with this setting."""

    def after(*_: object, **__: object) -> None:
        # torch.compile sets it, to what it already is, around each compilation.
        if torch.are_deterministic_algorithms_enabled():
            is_strict = not torch.is_deterministic_algorithms_warn_only_enabled()
            capture.log_params({"torch.deterministic": is_strict or "warn"}, once=True)

    watch(torch, "use_deterministic_algorithms", after=after)


def _watch_seed(
    module: Any, function: str, param: str, capture: Capture, *, only_script: bool = False
) -> None:
    def after_seed(result: object, *args: Any, **kwargs: Any) -> None:
        seed = next(iter([*args, *kwargs.values()]), None)
        if not isinstance(seed, numbers.Integral):
            return
        # Frame 1 is the wrapper that `watch` made, and frame 2 is its caller.
        if not only_script or not is_library(sys._getframe(2).f_code.co_filename):
            capture.log_params({param: int(seed)}, once=True)

    watch(module, function, after=after_seed)
