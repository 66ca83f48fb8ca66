"""The text conventions that the command line and the viewer share with the layers below."""

from provtrack._errors import short_repr, warn
from provtrack._format.strict_json import dumps, to_json
from provtrack._format.text import escape, from_json_value, series_key, unescape

__all__ = [
    "dumps",
    "escape",
    "from_json_value",
    "series_key",
    "short_repr",
    "to_json",
    "unescape",
    "warn",
]
