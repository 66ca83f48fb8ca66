"""The switch that turns every call into a no-op."""

import os


def is_disabled() -> bool:
    return os.environ.get("PROVTRACK_DISABLED", "").lower() not in ("", "0", "false", "no", "off")
