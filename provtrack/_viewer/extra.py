"""The packages of the `ui` extra, which a plain install lacks."""

import importlib.util

from provtrack import ProvtrackError


def require(feature: str, *packages: str) -> None:
    missing = [name for name in packages if not importlib.util.find_spec(name)]
    if missing:
        raise ProvtrackError(
            f"{feature} needs {', '.join(missing)}. In a checkout of provtrack, run "
            '`pip install ".[ui]"`.'
        )


def plotly_js() -> bytes:
    """Return the whole of plotly.js, as the plotly package ships it."""
    require("Drawing charts", "plotly")
    from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

    return str(get_plotlyjs()).encode()
