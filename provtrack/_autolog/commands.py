"""A command to be tracked, and what its words say about the program that it starts."""

import itertools
import os
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from provtrack._errors import BadValueError, ProvtrackError, short_repr

_LAUNCHER_PROGRAM = re.compile(
    r"torchrun|torch\.distributed\.(run|launch)|deepspeed(\.launcher\.\w+)?|ds"
    r"|accelerate(-launch|\.commands\.\w+)?|fabric"
)
_TOOL_PROGRAM = re.compile(r"provtrack|pip[\d.]*|venv|conda|poetry|pdm|hatch|pipenv")
_PYTHON_PROGRAM = re.compile(r"python[\d.]*")
_SEVERAL_NODES = re.compile(r"--(?:nnodes|num[-_]machines|num[-_]nodes)[= ](?!1\b(?!:[^1]))")


class CommandOptions(NamedTuple):
    """A command, and the options of `provtrack run` for it."""

    command: Sequence[str]
    store: str | os.PathLike[str] | None
    experiment: str | None
    name: str | None
    group: str | None
    parent: str | None
    tags: Sequence[str]
    run_id: str | None
    resume: Literal["auto", "allow", "must", "never"]
    inputs: Sequence[str]
    outputs: Sequence[str]
    copy: bool
    keep: str | None  # as `PROVTRACK_KEEP` takes it


def require_posix(what: str) -> None:
    if not hasattr(os, "register_at_fork"):
        raise ProvtrackError(
            f"{what} needs a POSIX system, such as Linux, macOS or WSL. On this one, call "
            "provtrack.start_run() and log from the script."
        )


def check_command(command: Sequence[str]) -> None:
    import shutil  # only the supervisor needs it

    require_posix("Tracking a command")
    if not command:
        raise BadValueError("There is no command. Write it last: provtrack run -- python train.py")
    if shutil.which(command[0]) is None:
        is_script = command[0].endswith(".py")
        remedy = f"Try `python {command[0]}`." if is_script else "Check its name and PATH."
        raise BadValueError(f"{short_repr(command[0])} is not a program that can be run. {remedy}")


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
            return bool(_LAUNCHER_PROGRAM.fullmatch(name) or _TOOL_PROGRAM.fullmatch(name))
    return False


def spans_nodes(command: Sequence[str]) -> bool:
    return bool(_SEVERAL_NODES.search(" ".join(command)))


def starts_python(command: Sequence[str]) -> bool:
    name = os.path.basename(command[0])
    return bool(
        _PYTHON_PROGRAM.fullmatch(name) or _LAUNCHER_PROGRAM.fullmatch(name)
    ) or name.endswith(".py")


def experiment_of(command: Sequence[str]) -> str:
    """Return the script's name, else the module's, else the program's."""
    names = [word[:-3] for word in command if word.endswith((".py", ".sh")) and " " not in word]
    if starts_python(command):
        pairs = itertools.pairwise(command)
        names += [
            name for flag, name in pairs if flag == "-m" and not _LAUNCHER_PROGRAM.fullmatch(name)
        ]
    return os.path.basename(names[0] if names else command[0])[:200] or "default"
