"""Tells the three generations' calls apart, where they order a function's arguments differently."""

import enum
import functools
import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

R = TypeVar("R")
_NAMESPACE = re.compile(r"[a-z][a-z0-9+.-]*://|urn:|www\.|([\w-]+\.)+[a-z]{2,}(/|$)")


def _is_text(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and not isinstance(value, enum.Enum)


def _is_namespace(value: object) -> bool:
    return isinstance(value, str) and bool(_NAMESPACE.match(value))


def _fits(parameter: str, value: object) -> bool:
    """Whether the value looks like what a parameter of this name takes."""
    is_flag = isinstance(value, bool)
    match parameter:
        case "prov_user_namespace":
            return _is_namespace(value)
        case "experiment_name":
            return not _is_namespace(value)
        case "artifact_name" | "artifact_path" | "model_name" | "label" | "dataset_label":
            return _is_text(value)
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


def shapes(*orders: str) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """Name positional arguments by the order that fits them best; of equals, by the first.

    In an order, the names before `|` are required.
    """
    parsed = [(order.replace("|", "").split(), order.split("|")[0].split()) for order in orders]

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> R:
            def fit(order: tuple[list[str], list[str]]) -> tuple[bool, int, bool]:
                names, required = order
                taken = names[: len(args)]
                binds = len(taken) == len(args) and kwargs.keys().isdisjoint(taken)
                return (
                    binds and {*taken, *kwargs} >= set(required),
                    sum(map(_fits, taken, args)),
                    kwargs.keys() <= set(names),
                )

            names, _ = max(parsed, key=fit)
            return function(**dict(zip(names[: len(args)], args, strict=True)), **kwargs)

        return call

    return decorate
