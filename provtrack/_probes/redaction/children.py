"""Learns the secrets that a script hands to the programs that it starts."""

import contextlib
import os
from collections.abc import Mapping, Sequence

from provtrack._probes.redaction.redactor import Redactor

_MAX_ARGUMENTS = 1000


def learn_from_child(details: Sequence[object]) -> None:
    """Search the arguments of an audit event for a command line and an environment."""
    redactor = Redactor()
    for detail in details:
        with contextlib.suppress(TypeError):  # starting the program will fail too
            if isinstance(detail, str | bytes):
                redactor.command(["-c", os.fsdecode(detail)])
            elif isinstance(detail, list | tuple):
                redactor.command([os.fsdecode(word) for word in detail[:_MAX_ARGUMENTS]])
            elif isinstance(detail, Mapping):
                for name, value in dict(detail).items():
                    redactor.learn_variable(os.fsdecode(name), os.fsdecode(value))
