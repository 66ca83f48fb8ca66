"""The switches in the environment. `provtrack run` imports this file as Python starts."""

import os

KEEP_VARIABLE = "PROVTRACK_KEEP"
_OFF = ("0", "false", "no", "off")


def is_disabled() -> bool:
    """Return whether `PROVTRACK_DISABLED` makes every call do nothing."""
    return os.environ.get("PROVTRACK_DISABLED", "").lower() not in ("", *_OFF)


def hooks_by_default() -> bool:
    """Return False if `PROVTRACK_HOOKS` turns the process-wide hooks off."""
    return os.environ.get("PROVTRACK_HOOKS", "").strip().lower() not in _OFF
