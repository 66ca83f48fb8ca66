"""The one trial that `provtrack reproduce` asks a command to make again."""

import json
import os
from typing import Any

# It holds a JSON list of `Trial` events: the trial, after those that it lies within.
VARIABLE = "PROVTRACK_REPLAY"


def wanted(source: str) -> dict[str, Any] | None:
    """Return the fields of the trial of this source that is to be made again, if there is one."""
    trials = json.loads(os.environ.get(VARIABLE) or "[]")
    return next((trial for trial in trials if trial["source"] == source), None)
