"""The series that `watch` logs for each parameter, which would bury all the others on a page."""

import re
from collections.abc import Iterable

_OF_A_PARAMETER = re.compile(r"((?:.*?/)??(?:weight|grad)_norm/).+", re.DOTALL)
_MAX_UNFOLDED = 4


def folded(series_keys: Iterable[str]) -> tuple[set[str], str]:
    """Return the series to leave out, and a line that says so. The model's totals stay."""
    families: dict[str, set[str]] = {}
    for match in filter(None, map(_OF_A_PARAMETER.fullmatch, series_keys)):
        families.setdefault(match[1], set()).add(match[0])
    large = {prefix: keys for prefix, keys in families.items() if len(keys) > _MAX_UNFOLDED}
    counts = ", ".join(f"{len(keys):,} under {prefix}" for prefix, keys in large.items())
    return set().union(*large.values()), f"{counts}: see --json"
