"""The steps at which work that reads every weight or gradient is done."""

_MIN_GAP = 100
_GAP_A_TENSOR = 4  # a tensor takes some 20 µs of the host, so a step gains 5 µs


def next_count(count: int, n_tensors: int) -> int:
    """Return the number of steps at which to look again: soon at first, and then ever more rarely.

    It depends on no clock, so all ranks look at the same steps.
    """
    longest_gap = max(_MIN_GAP, _GAP_A_TENSOR * n_tensors, count // 50)
    return count + min(count // 4 + 1, longest_gap)
