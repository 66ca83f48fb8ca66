"""Guesses where a program keeps data outside its working directory, so that it can be watched."""

import contextlib
import itertools
import os
import re
import sys
from collections.abc import Iterator, Mapping

_DATA_VARIABLE = re.compile(r"DATA(?!_(DIRS|HOME))|INPUT|OUTPUT")
_QUOTED_PATH = re.compile(rb"""["']((?:/|\.\./|~/)[^"'\n\0]+)["']""")
_MAX_SCRIPT_BYTES = 256 << 10
_MAX_VALUES = 2000
_MAX_PATH = 1024


def at_start() -> list[object]:
    """Return the arguments, the variables about data, and the paths that the script spells out."""
    values: list[object] = [word.rpartition("=")[2] for word in sys.orig_argv[1:]]
    values += [value for name, value in os.environ.items() if _DATA_VARIABLE.search(name)]
    script = next((word for word in sys.orig_argv[1:] if word.endswith(".py")), "")
    if os.path.isfile(script):
        with contextlib.suppress(OSError), open(script, "rb") as file:
            values += map(os.fsdecode, _QUOTED_PATH.findall(file.read(_MAX_SCRIPT_BYTES)))
    return values


def paths_among(values: object) -> set[str]:
    """Return the absolute form of each value, at any depth, that looks like a path."""
    paths = set()
    for value in itertools.islice(_leaves(values), _MAX_VALUES):
        text = os.fsdecode(value) if isinstance(value, str | os.PathLike) else ""
        if "/" in text and len(text) < _MAX_PATH and "://" not in text and "\0" not in text:
            fixed = re.split(r"[*?{]", text)[0]  # of a pattern or a template
            paths.add(os.path.abspath(os.path.expanduser(fixed)))
    return paths


def _leaves(value: object, depth: int = 0) -> Iterator[object]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        yield value
    elif depth < 10:
        for item in value:
            yield from _leaves(item, depth + 1)
