"""Opens a text file in whichever encoding it was saved."""

import codecs
from pathlib import Path
from typing import TextIO

from provtrack._errors import BadValueError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive. Save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "a workbook. Save it as CSV",
    b"\x1f\x8b": "compressed. Unpack it with gunzip",
}
_HEAD_BYTES = 1 << 20


class NotTextError(BadValueError):
    """The file is a workbook or an archive."""


def open_text(path: Path) -> TextIO:
    """Line ends are left as they are, which the csv module needs."""
    with open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    for start, what in _NOT_TEXT.items():
        if head.startswith(start):
            raise NotTextError(f"It is {what}.")
    encoding = _encoding(head)
    errors = "replace" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
    return open(path, encoding=encoding, errors=errors, newline="")


def _encoding(head: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    if head[:4].count(0) == 2:
        return "utf-16-le" if head[0] else "utf-16-be"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return "cp1252"  # as Excel on Windows saves it
    return "utf-8-sig"
