"""Reads standard input, for commands that are given the argument `-`."""

import sys
from typing import BinaryIO

from provtrack import BadValueError


def stream() -> BinaryIO:
    if sys.stdin is None:
        raise BadValueError(
            "Standard input is closed. Pipe something in, or give it in place of -."
        )
    return sys.stdin.buffer


def text() -> str:
    return stream().read().decode("utf-8-sig", "surrogateescape")
