"""Keeps torch.compile out of the logger: a call breaks the graph, and is never traced.

`torch.compiler.disable` would do the same, but it imports Dynamo, which takes seconds, and adds
to the cost of every call.
"""

import contextlib
import inspect
import sys
from types import CodeType
from typing import Any, TypeVar

T = TypeVar("T")
_unregistered: list[CodeType] = []


def untraced(target: T) -> T:
    """Mark a function, or every method of a class, as not to be traced."""
    members = vars(target).values() if inspect.isclass(target) else [target]
    for function in members:
        if inspect.isfunction(function):
            vars(function)["_torchdynamo_disable"] = True
            _unregistered.append(function.__code__)
    return target


def register_dynamo_skips() -> None:
    """Have Dynamo skip the marked frames, and all that they call. A repeat costs little."""
    torch = sys.modules.get("torch")
    if _unregistered and torch is not None:
        codes, _unregistered[:] = _unregistered[:], []
        with contextlib.suppress(AttributeError):  # before torch 2.7, only the marks apply
            frames: Any = torch._C._dynamo.eval_frame
            skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
            for code in codes:
                frames.set_code_exec_strategy(code, skip)
