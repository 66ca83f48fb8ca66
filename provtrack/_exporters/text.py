"""Escapes users' text for the formats that people read."""

import re

from provtrack._format.text import escape

# Controls, line separators, overrides of direction, and what XML cannot hold.
_UNSEEN = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """Make one line: spell out control characters, and show bytes that are not UTF-8 as stored."""
    text = _SURROGATE.sub(lambda match: escape(match[0]), text)
    return _UNSEEN.sub(lambda match: ascii(match[0])[1:-1], text)
