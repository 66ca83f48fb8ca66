"""Tells apart the calls of prov4ml's three generations, which order their arguments differently."""

import enum
import functools
import os
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from provtrack.integrations.prov4ml._names import names_a_context

R = TypeVar("R")
_NAMESPACE = re.compile(r"[a-z][a-z0-9+.-]*://|urn:|www\.|([\w-]+\.)+[a-z]{2,}(/|$)")


class _Signature:
    """One generation's parameters, in order. In its text, the names before `|` are required."""

    def __init__(self, text: str) -> None:
        required, _, optional = text.partition("|")
        self.required = set(required.split())
        self.names = required.split() + optional.split()

    def score(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[bool, int, bool]:
        """Rank a call: whether it binds, how many values fit, and whether its keywords exist."""
        positional = self.names[: len(args)]
        binds = (
            len(positional) == len(args)
            and kwargs.keys().isdisjoint(positional)
            and self.required <= {*positional, *kwargs}
        )
        return binds, sum(map(_fits, positional, args)), kwargs.keys() <= set(self.names)


def signatures(*texts: str) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """Name positional arguments by the signature that fits them best, or the first of equals."""
    candidates = [_Signature(text) for text in texts]

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> R:
            best = max(candidates, key=lambda signature: signature.score(args, kwargs))
            return function(**dict(zip(best.names[: len(args)], args, strict=True)), **kwargs)

        return call

    return decorate


def fits_as_well(text: str, others: Iterable[str], args: Any, kwargs: Any) -> bool:
    """Return whether no other signature fits a call better than the one in `text`."""
    score = _Signature(text).score(args, kwargs)
    return all(_Signature(other).score(args, kwargs) <= score for other in others)


def _fits(parameter: str, value: object) -> bool:
    """Return whether the value looks like what a parameter of this name takes."""
    is_flag = isinstance(value, bool)
    match parameter:
        case "prov_user_namespace":
            return _is_namespace(value)
        case "experiment_name":
            return not _is_namespace(value)
        case "artifact_path" if names_a_context(value):
            return os.path.exists(str(value))
        case "artifact_name" | "artifact_path" | "model_name" | "label" | "dataset_label":
            return isinstance(value, str | os.PathLike) and not isinstance(value, enum.Enum)
        case "context" | "source":
            return value is None or isinstance(value, str | enum.Enum)
        case "step" | "timestamp":
            return value is None or (hasattr(value, "__float__") and not is_flag)
        case "log_copy_subdirectory" | "other_attrs" | "metrics_file_type":
            return not is_flag
        case _ if parameter.startswith(("is_", "log_", "disable_", "incremental")):
            return is_flag
        case _:
            return True


def _is_namespace(value: object) -> bool:
    return isinstance(value, str) and bool(_NAMESPACE.match(value))
