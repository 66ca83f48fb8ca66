"""What a command line says about the program that it starts."""

import itertools
import os
import re
from collections.abc import Sequence

_LAUNCHERS = re.compile(
    r"torchrun|torch\.distributed\.(run|launch)|deepspeed(\.launcher\.\w+)?|ds"
    r"|accelerate(-launch|\.commands\.\w+)?|fabric"
)
_TOOLS = re.compile(r"provtrack|pip[\d.]*|venv|conda|poetry|pdm|hatch|pipenv")
_PYTHON = re.compile(r"python[\d.]*")
_NODES = re.compile(r"--(?:nnodes|num[-_]machines|num[-_]nodes)[= ](?!1\b(?!:[^1]))")


def is_only_a_launcher(arguments: Sequence[str]) -> bool:
    """Whether Python's own arguments name a launcher or a tool, which is no part of the job."""
    words = iter(arguments)
    for word in words:
        if word in ("-W", "-X"):
            next(words, None)
        elif word == "-c":
            return False
        elif not word.startswith("-"):
            name = os.path.basename(word)
            return bool(_LAUNCHERS.fullmatch(name) or _TOOLS.fullmatch(name))
    return False


def spans_nodes(command: Sequence[str]) -> bool:
    return bool(_NODES.search(" ".join(command)))


def starts_python(command: Sequence[str]) -> bool:
    name = os.path.basename(command[0])
    return bool(_PYTHON.fullmatch(name) or _LAUNCHERS.fullmatch(name)) or name.endswith(".py")


def experiment_of(command: Sequence[str]) -> str:
    """The script's name, else the module's, else the program's."""
    scripts = [word[:-3] for word in command if word.endswith((".py", ".sh")) and " " not in word]
    pairs = itertools.pairwise(command)
    modules = [name for flag, name in pairs if flag == "-m" and not _LAUNCHERS.fullmatch(name)]
    first = [*scripts, *(modules if starts_python(command) else []), command[0]][0]
    return os.path.basename(first)[:200] or "default"
