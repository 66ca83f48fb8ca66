"""Reads the small text files of /proc and /sys."""

import os
from pathlib import Path


def read_text(path: Path) -> str:
    """Return the file's text, or "" if it is absent or forbidden."""
    try:  # `open` would make more system calls, and each gives up the GIL
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 16384).decode(errors="replace").strip()
        finally:
            os.close(descriptor)
    except OSError:
        return ""


def read_number(path: Path) -> int | None:
    """Return None for anything but a whole number of zero or more, such as `max` or `-1`."""
    text = read_text(path)
    return int(text) if text.isdecimal() else None


def read_fields(path: Path) -> dict[str, int]:
    """Read a file that has a name and a number on each line."""
    lines = (line.partition(" ") for line in read_text(path).splitlines())
    return {name: int(value) for name, _, value in lines if value.isdecimal()}
