"""The series that `watch` logs for each parameter, which would bury all the others on a page."""

import re
from collections.abc import Iterable

_OF_A_PARAMETER = re.compile(r"((?:.*?/)??(?:weight|grad)_norm/).+", re.DOTALL)
_MAX_UNFOLDED = 4


def label(context: str | None, name: str) -> str:
    return f"{context}/{name}" if context else name


def folded(labels: Iterable[str]) -> tuple[set[str], str]:
    """Those of the series to leave out, and a line that says so. The model's totals stay."""
    families: dict[str, set[str]] = {}
    for match in filter(None, map(_OF_A_PARAMETER.fullmatch, labels)):
        families.setdefault(match[1], set()).add(match[0])
    large = {start: own for start, own in families.items() if len(own) > _MAX_UNFOLDED}
    told = ", ".join(f"{len(own):,} under {start}" for start, own in large.items())
    return set().union(*large.values()), f"{told}: see --json"
