"""What the names of metrics mean."""

import math
import re
from collections.abc import Iterable

from provtrack._format.derived import Summary

_LOSS = re.compile(r"loss(?![_/. -]?(scal|weight|coef|mask))", re.IGNORECASE)
_GRADIENT_NORM = re.compile(r"(^|[/_.])(grad(ient)?s?[_/ -]?norm|gnorm)\d*$", re.IGNORECASE)
_EVALUATION = re.compile(
    r"(?<![a-z])(val|valid|validate|validation|eval|evaluation|test|dev)(?![a-z])", re.IGNORECASE
)
BLOW_UP = 100  # a loss that ends this many times as high as it began has diverged


def is_loss(name: str) -> bool:
    if "loss" not in name.lower():  # A run may have 100,000 names, and this is quicker.
        return False
    is_of_a_layer = name.startswith(("grad_norm/", "weight_norm/"))
    return _LOSS.search(name) is not None and name != "discarded_loss" and not is_of_a_layer


def is_gradient_norm(name: str) -> bool:
    return _GRADIENT_NORM.search(name) is not None


def names_evaluation(text: str) -> bool:
    return _EVALUATION.search(text) is not None


def is_of_training(series: Summary) -> bool:
    return not names_evaluation(f"{series.context or ''} {series.name}")


def training_losses(summaries: Iterable[Summary]) -> list[Summary]:
    """List the losses of training, longest first. With none, the others stand in for them."""
    losses = sorted((s for s in summaries if is_loss(s.name)), key=lambda s: -s.count)
    return list(filter(is_of_training, losses)) or losses


def may_have_diverged(series: Summary) -> bool:
    """Tell, without its points, whether a series is worth reading for a divergence."""
    if not math.isfinite(series.last):
        return is_loss(series.name) or is_gradient_norm(series.name)
    return series.last > BLOW_UP * max(series.min, 0) and series.last > 0 and is_loss(series.name)
