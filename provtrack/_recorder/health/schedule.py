"""The steps at which work that reads every weight or gradient is done."""

from collections.abc import Sequence
from typing import Any

_MIN_GAP = 100
_DENSE_STEPS = 64
# The gap grows with the work, so that a step gains a few microseconds whatever the model's size.
_STEPS_A_TENSOR = 6
_ELEMENTS_A_STEP_ON_A_CPU = 2_500
_ELEMENTS_A_STEP_ON_A_GPU = 250_000


def next_count(count: int, tensors: Sequence[Any]) -> int:
    """Return the number of steps at which to look again: soon at first, and then ever more rarely.

    It depends on no clock, so equal replicas look at the same steps.
    """
    gap_for_elements = sum(
        tensor.numel() / (_ELEMENTS_A_STEP_ON_A_CPU if tensor.is_cpu else _ELEMENTS_A_STEP_ON_A_GPU)
        for tensor in tensors
    )
    for_work = _STEPS_A_TENSOR * len(tensors) + int(gap_for_elements)
    growing = count // 4 + 1 if count < _DENSE_STEPS else count // 2
    return count + min(growing, max(_MIN_GAP, for_work, count // 50))
