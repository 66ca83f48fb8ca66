"""Finds the metrics that are one quantity for many layers, and those whose names fit a pattern."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from provtrack._format.derived import Summary
from provtrack._format.text import series_key
from provtrack._storage.series.losses import is_loss

_MIN_MEMBERS = 8
_MIN_SHARE_OF_LAYERS = 0.75
_LIKE_A_LAYER = re.compile(r"[0-9.]")
_NUMBER = re.compile(r"[0-9]+")


class Family(NamedTuple):
    """Metrics such as `grad_norm/*` or `layer*_norm`, in the order in which they were logged."""

    pattern: str
    members: list[Summary]


def matching_names(pattern: str, names: Iterable[str]) -> list[str]:
    """Match whole names in any case, with `*` for any text. With no `*`, any part of a name."""
    whole = pattern if "*" in pattern else f"*{pattern}*"
    only_stars = re.sub(r"[?\[]", r"[\g<0>]", whole.lower())
    fits = re.compile(fnmatch.translate(only_stars)).match
    return [name for name in names if fits(name.lower())]


def families_of(summaries: Sequence[Summary]) -> tuple[list[Family], list[Summary]]:
    """Return the families, and the metrics that are in none."""
    families: list[Family] = []
    others = list(summaries)
    for split in (_by_start, _by_end, _by_numbers):
        groups: dict[tuple[str | None, str], list[tuple[Summary, str]]] = {}
        for series in others:
            pattern, part = split(series.name)
            groups.setdefault((series.context, pattern), []).append((series, part))
        taken: set[int] = set()
        for (context, pattern), group in groups.items():
            if len(group) >= _MIN_MEMBERS and pattern != "*" and _is_of_layers(group):
                families.append(Family(series_key(context, pattern), [s for s, _ in group]))
                taken.update(id(series) for series, _ in group)
        others = [series for series in others if id(series) not in taken]
    return families, others


def _by_start(name: str) -> tuple[str, str]:
    """Each of these returns the pattern, and the part of the name that its star stands for."""
    start, slash, part = name.rpartition("/")
    return f"{start}{slash}*", part


def _by_end(name: str) -> tuple[str, str]:
    part, slash, end = name.rpartition("/")
    return (f"*/{end}" if slash else "*"), part


def _by_numbers(name: str) -> tuple[str, str]:
    return _NUMBER.sub("*", name), name


def _is_of_layers(group: list[tuple[Summary, str]]) -> bool:
    """`val/loss` beside `val/accuracy_of_class_7` does not make `val/*` a family."""
    unlike = [series for series, part in group if not _LIKE_A_LAYER.search(part)]
    has_own_meaning = any(series.direction or is_loss(series.name) for series in unlike)
    return not has_own_meaning and len(unlike) <= (1 - _MIN_SHARE_OF_LAYERS) * len(group)
