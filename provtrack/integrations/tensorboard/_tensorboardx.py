"""Puts the arguments of a call that was written for tensorboardX in torch's order and names."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple


class _Difference(NamedTuple):
    """How one method's arguments differ in tensorboardX.

    Attributes:
        keywords: torch's name for each keyword that tensorboardX spells otherwise.
        position: Where torch has an argument that tensorboardX lacks, with `self` at 0.
        default: That argument's default.
        is_shifted: Tells from the arguments at and after `position` that it was left out.
    """

    keywords: dict[str, str]
    position: int = 0
    default: object = None
    is_shifted: Callable[..., bool] = lambda *_: False


_DIFFERENCES = {
    "add_onnx_graph": _Difference({"onnx_model_file": "prototxt"}),
    # torch: hparam_domain_discrete, run_name, global_step. tensorboardX: name, global_step.
    "add_hparams": _Difference(
        {"name": "run_name"},
        position=3,
        is_shifted=lambda first=None, second=None, *_: (
            isinstance(first, str) or hasattr(second, "__int__")
        ),
    ),
    # torch: rescale, dataformats, labels. tensorboardX: dataformats, labels.
    "add_image_with_boxes": _Difference(
        {}, position=6, default=1, is_shifted=lambda first=None, *_: isinstance(first, str)
    ),
}


def takes_its_arguments(method: Callable[..., Any]) -> Callable[..., Any]:
    """Return the method, made to take tensorboardX's arguments too if they differ from torch's."""
    if method.__name__ not in _DIFFERENCES:
        return method
    keywords, position, default, is_shifted = _DIFFERENCES[method.__name__]

    @functools.wraps(method)
    def translated(*args: Any, **kwargs: Any) -> Any:
        if is_shifted(*args[position:]):
            args = (*args[:position], default, *args[position:])
        return method(*args, **{keywords.get(name, name): value for name, value in kwargs.items()})

    return translated
