"""The text of a PROV document from anywhere, and which serialisation it is in."""

import codecs
import io
import os
import re
import sys
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from provtrack._errors import BadTypeError, BadValueError, MissingFileError, short_repr

Format = Literal["PROV-JSON", "PROV-XML", "PROV-N", "Turtle"]

MAX_BYTES = 256 * 2**20
FORMATS = "PROV-JSON, PROV-JSONLD, PROV-XML, PROV-N, Turtle or TriG"

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_DECLARED = re.compile(rb"\s*<\?xml[^>]{0,200}?encoding\s*=\s*[\"']([\w.-]+)")
_COMMENTS = re.compile(r"(?:\s+|#[^\n]*|//[^\n]*|/\*.*?\*/)*+", re.DOTALL)
_OPENINGS: dict[Format, re.Pattern[str]] = {
    "PROV-JSON": re.compile(r'\{\s*["}]|\[\s*[{\[]'),
    "PROV-N": re.compile(r"document(?![\w:-])"),
    # An IRI has no spaces, so `<urn:a>` starts a triple and `<prov:document xmlns...` does not.
    "PROV-XML": re.compile(r"<[?!]|<[\w.:-]+\s"),
    "Turtle": re.compile(r"@prefix|@base|(?i:prefix|base)\s|<[^\s>]*>\s*[<a{]|_:|\{\s*[<_]"),
}
_EXTENSIONS: dict[str, Format] = {
    **dict.fromkeys((".json", ".jsonld"), "PROV-JSON"),
    **dict.fromkeys((".xml", ".provx"), "PROV-XML"),
    **dict.fromkeys((".provn", ".pn"), "PROV-N"),
    **dict.fromkeys((".ttl", ".trig", ".nt"), "Turtle"),
}


class DocumentSource(NamedTuple):
    name: str
    text: str
    format: Format  # PROV-JSON stands for PROV-JSONLD too, and Turtle for TriG

    def broken(self, reason: object) -> BadValueError:
        told = " ".join(str(reason).split()).rstrip(".")
        told = told if len(told) <= 300 else f"{told[:300]}..."
        return BadValueError(
            f"Cannot read {self.name} as {self.format}: {told}. Mend it, or export it again."
        )


def read_source(path: str | os.PathLike[str] | BinaryIO) -> DocumentSource:
    """Read a file by its path, or an open binary stream."""
    if not isinstance(path, str | os.PathLike):
        if not hasattr(path, "read") or isinstance(path, io.TextIOBase):
            raise BadTypeError(
                f"Cannot read a document from {short_repr(path)}. Pass a path, or a binary stream."
            )
        is_stdin = path is getattr(sys.stdin, "buffer", None)
        name = "standard input" if is_stdin else str(getattr(path, "name", "the stream"))
        return _read_stream(path, name)
    path = Path(path)
    try:
        with open(path, "rb") as file:
            if path.stat().st_size > MAX_BYTES:
                raise _too_large(str(path))
            return _read_stream(file, str(path))
    except FileNotFoundError:
        raise MissingFileError(f"There is no file {path}. Give a PROV document's path.") from None
    except OSError as error:
        raise BadValueError(
            f"Cannot read {path}: {error.strerror}. Give a readable file in {FORMATS}."
        ) from None


def _read_stream(stream: BinaryIO, name: str) -> DocumentSource:
    """The content decides the format; the extension does only where the content cannot."""
    data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise _too_large(name)
    text = _decode(data, name).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    text = text.rstrip("\x1a")  # the end-of-file mark that `copy` appends on Windows
    if not text or text.isspace():
        raise BadValueError(f"{name} is empty. Give a document in {FORMATS}.")
    start = comments.end() if (comments := _COMMENTS.match(text)) else 0
    found = (each for each, opening in _OPENINGS.items() if opening.match(text, start))
    if (format := next(found, _EXTENSIONS.get(Path(name).suffix.lower()))) is None:
        raise not_prov(name, f"it starts with {text[start : start + 20]!r}")
    return DocumentSource(name, text, format)


def not_prov(name: str, reason: str) -> BadValueError:
    return BadValueError(f"{name} is not a PROV document: {reason}. Give one in {FORMATS}.")


def _too_large(name: str) -> BadValueError:
    return BadValueError(
        f"{name} is larger than the limit of {MAX_BYTES // 2**20} MiB. "
        "Split it into smaller documents."
    )


def _decode(data: bytes, name: str) -> str:
    encoding = _encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadValueError(
            f"{name} is not {encoding.upper()} text (line {line}, byte {error.start}). "
            "Unpack it if it is compressed, or save it as UTF-8."
        ) from None
    except (LookupError, ValueError):
        raise BadValueError(
            f"{name} declares the unknown encoding {encoding!r}. Save it as UTF-8."
        ) from None


def _encoding(data: bytes) -> str:
    for bom, encoding in _BOMS:
        if data.startswith(bom):
            return encoding
    # Every format opens with ASCII, so the place of its zero bytes gives UTF-16 away.
    if wide := re.match(rb"(\0[^\0]){2}|([^\0]\0){2}", data):
        return "utf-16-be" if wide[1] else "utf-16-le"
    declared = match[1].decode().lower() if (match := _DECLARED.match(data)) else "utf-8"
    # A declaration that reads as ASCII is not in UTF-16, whatever it says.
    return "utf-8" if declared.startswith("utf") else declared
