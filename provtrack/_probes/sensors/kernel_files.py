"""The small text files of /proc and /sys."""

import os
from pathlib import Path


def read_text(path: Path) -> str:
    """Empty if it is absent or forbidden. Not `open`, whose extra calls each give up the GIL."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 16384).decode(errors="replace").strip()
        finally:
            os.close(descriptor)
    except OSError:
        return ""


def read_number(path: Path) -> int | None:
    """None for anything but a whole number of zero or more, such as `max` or `-1`."""
    text = read_text(path)
    return int(text) if text.isdecimal() else None


def read_fields(path: Path) -> dict[str, int]:
    """A file with a name and a number on each line."""
    lines = (line.partition(" ") for line in read_text(path).splitlines())
    return {name: int(value) for name, _, value in lines if value.isdecimal()}
