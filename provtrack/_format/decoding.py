"""Turns the bytes of a user's text file, such as a CSV log or a PROV document, into text."""

import io
import re
from typing import BinaryIO, TextIO

import chardet

from provtrack._errors import BadValueError

# A short file cannot tell one code page from another, so the only one on offer is that in which
# Excel saves on Western Windows.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_SAMPLE_BYTES = 1 << 20
# Logs hold terminal codes, Ctrl-Z, and the zeros that a crash leaves, all of which chardet takes
# for binary data. The zeros between the letters of UTF-16 and UTF-32 do not match.
_LOG_NOISE = re.compile(rb"[\x08\x1a\x1b]|(?<=[^\0]{4})\0+")
_REMEDIES_BY_SIGNATURE = {
    b"PK\x03\x04": "a workbook or a zip archive. Save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "a workbook. Save it as CSV",
    b"\x1f\x8b": "compressed. Unpack it with gunzip",
}


class NotTextError(BadValueError):
    """The file is a workbook, an archive or other binary data. The message does not name it."""


def as_text(file: BinaryIO) -> TextIO:
    """Wrap a seekable binary file in a reader of its text, without its byte order mark.

    The first MiB decides between UTF-8, UTF-16, UTF-32 and Windows-1252. A byte that does not fit
    never raises. Line ends are left as they are, which the csv module needs.

    Raises:
        NotTextError: The file is not text.
    """
    sample = file.read(_SAMPLE_BYTES)
    file.seek(0)
    for signature, remedy in _REMEDIES_BY_SIGNATURE.items():
        if sample.startswith(signature):
            raise NotTextError(f"It is {remedy}.")
    sample = _LOG_NOISE.sub(lambda match: b" " * len(match[0]), sample)
    detected = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)
    encoding = detected["encoding"]
    if encoding is None:
        raise NotTextError("It is not text. Unpack it if it is compressed, or save it as UTF-8.")
    if encoding == "ascii":  # Other characters may come after the sample.
        encoding = "utf-8"
    # Half of a two-byte or four-byte unit cannot be kept as a surrogate.
    is_wide = encoding.lower().startswith(("utf-16", "utf-32"))
    errors = "replace" if is_wide else "surrogateescape"
    return io.TextIOWrapper(file, encoding, errors, newline="")
