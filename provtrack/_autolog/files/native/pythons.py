"""Recognises a Python that provtrack cannot get into, and describes it as a gap."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from provtrack._autolog import commands
from provtrack._autolog.files.access import AffectedPart, FileAccess, gap

UNFOLLOWED_PARTS: tuple[AffectedPart, ...] = ("inputs", "outputs", "params", "metrics")
_PYTHON = re.compile(r"python[\d.]*t?")
_IGNORES_PYTHONPATH = re.compile(r"-[bBdiOPqsuvx]*[IES]\w*")
_BOOT = os.path.join("_autolog", "boot")


def is_python(command: Sequence[str]) -> bool:
    return bool(command) and bool(_PYTHON.fullmatch(os.path.basename(command[0])))


def is_tool(command: Sequence[str]) -> bool:
    """Whether a Python runs a launcher, an installer or provtrack's own helper."""
    return commands.is_only_a_launcher(command[1:]) or list(command[1:4]) == ["-I", "-S", "-c"]


def script_of(command: Sequence[str]) -> str | None:
    """Return the script or module that a Python runs. Libraries use `-c` for small questions."""
    words = iter(command[1:])
    for word in words:
        if word in ("-W", "-X"):
            next(words, None)
        elif re.fullmatch(r"-[A-Za-z]*c", word):
            return None
        elif not word.startswith("-"):
            return None if is_tool(command) else word
    return None


def ignores_pythonpath(command: Sequence[str]) -> bool:
    options = itertools.takewhile(lambda word: word.startswith("-"), command[1:])
    return any(map(_IGNORES_PYTHONPATH.fullmatch, options))


def is_cut_off(command: Sequence[str], environment: Mapping[Any, Any] | None) -> bool:
    """Whether this is a Python script that will not read provtrack's `sitecustomize`."""
    if not is_python(command) or script_of(command) is None:
        return False
    if ignores_pythonpath(command):
        return True
    if environment is None:
        environment = os.environ
    values = [value for name, value in environment.items() if os.fsdecode(name) == "PYTHONPATH"]
    return not any(_BOOT in os.fsdecode(value) for value in values)


def unfollowed(command: Sequence[str]) -> FileAccess:
    return gap("process_not_followed", unfollowed_message(command), affects=UNFOLLOWED_PARTS)


def unfollowed_message(command: Sequence[str]) -> str:
    script = script_of(command) if is_python(command) else None
    name = os.path.basename(script or command[0])
    return (
        f"{name} ran untracked, so its files, params and training may be missing. Its Python "
        "needs provtrack installed, and must read PYTHONPATH (no -I, -E or -S)."
    )
