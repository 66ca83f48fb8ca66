"""Finds the metrics that are one quantity for many layers, and those whose names fit a pattern."""

import fnmatch
import re
from collections import Counter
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
    for pattern_of in (_by_start, _by_end, _by_numbers):
        keys = [(series.context, pattern_of(series.name)) for series in others]
        groups: dict[tuple[str | None, str], list[Summary]] = {
            key: [] for key, size in Counter(keys).items() if size >= _MIN_MEMBERS and key[1] != "*"
        }
        for key, series in zip(keys, others, strict=True) if groups else ():
            if key in groups:
                groups[key].append(series)
        groups = {key: group for key, group in groups.items() if _is_of_layers(key[1], group)}
        families += [Family(series_key(*key), group) for key, group in groups.items()]
        others = [series for key, series in zip(keys, others, strict=True) if key not in groups]
    return families, others


def _by_start(name: str) -> str:
    return name[: name.rfind("/") + 1] + "*"


def _by_end(name: str) -> str:
    return "*" + name[name.rfind("/") :] if "/" in name else "*"


def _by_numbers(name: str) -> str:
    return _NUMBER.sub("*", name)


def _is_of_layers(pattern: str, group: list[Summary]) -> bool:
    """`val/loss` beside `val/accuracy_of_class_7` does not make `val/*` a family."""
    start = pattern.find("*")
    unlike = [series for series in group if not _LIKE_A_LAYER.search(series.name, start)]
    has_own_meaning = any(series.direction or is_loss(series.name) for series in unlike)
    return not has_own_meaning and len(unlike) <= (1 - _MIN_SHARE_OF_LAYERS) * len(group)
