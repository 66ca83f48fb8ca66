"""The packages of the `ui` extra."""

import importlib.util

from provtrack import ProvtrackError


def require(what: str, *packages: str) -> None:
    if missing := [name for name in packages if not importlib.util.find_spec(name)]:
        raise ProvtrackError(
            f"{what} needs {', '.join(missing)}. In a checkout of provtrack, run "
            '`pip install ".[ui]"`.'
        )
