"""Reads the text of a PROV document, and finds which serialisation it is in."""

import io
import os
import re
import sys
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from provtrack._errors import BadTypeError, BadValueError, MissingFileError, short_repr
from provtrack._format.decoding import NotTextError, as_text

Format = Literal["PROV-JSON", "PROV-XML", "PROV-N", "Turtle"]

MAX_BYTES = 256 * 2**20
_FORMATS = "PROV-JSON, PROV-JSONLD, PROV-XML, PROV-N, Turtle or TriG"

_XML_CODE_PAGE = re.compile(rb"\s*<\?xml[^>]{0,200}?encoding\s*=\s*[\"']((?!(?i:utf))[\w.-]+)")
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

    def unreadable(self, reason: object) -> BadValueError:
        text = " ".join(str(reason).split()).rstrip(".")
        text = text if len(text) <= 300 else f"{text[:300]}..."
        return BadValueError(
            f"Cannot read {self.name} as {self.format}: {text}. Mend it, or export it again."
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
            f"Cannot read {path}: {error.strerror}. Give a readable file in {_FORMATS}."
        ) from None


def _read_stream(stream: BinaryIO, name: str) -> DocumentSource:
    # The content decides the format. The extension does so only where the content cannot.
    data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise _too_large(name)
    text = _decode(data, name).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    text = text.rstrip("\x1a")  # the end-of-file mark that `copy` appends on Windows
    if not text or text.isspace():
        raise BadValueError(f"{name} is empty. Give a document in {_FORMATS}.")
    comments = _COMMENTS.match(text)
    start = comments.end() if comments else 0
    matching = (format for format, opening in _OPENINGS.items() if opening.match(text, start))
    format = next(matching, _EXTENSIONS.get(Path(name).suffix.lower()))
    if format is None:
        raise not_prov(name, f"it starts with {text[start : start + 20]!r}")
    return DocumentSource(name, text, format)


def not_prov(name: str, reason: str) -> BadValueError:
    return BadValueError(f"{name} is not a PROV document: {reason}. Give one in {_FORMATS}.")


def _too_large(name: str) -> BadValueError:
    return BadValueError(
        f"{name} is larger than the limit of {MAX_BYTES // 2**20} MiB. "
        "Split it into smaller documents."
    )


def _decode(data: bytes, name: str) -> str:
    # XML names its own code page. lxml lacks some of the names that Python writes, as `latin-1`.
    declared = _XML_CODE_PAGE.match(data)
    try:
        text = data.decode(declared[1].decode()) if declared else as_text(io.BytesIO(data)).read()
        text.encode()  # `as_text` keeps a byte that does not fit, which no PROV format can hold
    except NotTextError as error:
        raise BadValueError(f"{name} is not UTF-8 text. {error}") from None
    except UnicodeEncodeError as error:
        line = error.object.count("\n", 0, error.start) + 1
        raise BadValueError(f"{name} is not UTF-8 text (line {line}). Save it as UTF-8.") from None
    except (LookupError, ValueError) as error:
        raise BadValueError(
            f"{name} is not in the encoding that it declares ({error}). Save it as UTF-8."
        ) from None
    return text
