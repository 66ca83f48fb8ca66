"""Loads any tool's PROV document as a `ProvDocument`. No network connection is ever opened."""

import contextlib
import logging
import os
import warnings
from collections.abc import Iterator
from typing import BinaryIO

from prov.model import ProvDocument

from provtrack._errors import ProvtrackError, warn
from provtrack._prov.loading.source import DocumentSource, read_source
from provtrack._prov.loading.syntax import is_json_ld, json_tree, too_deep, xml_tree


def load_document(path: str | os.PathLike[str] | BinaryIO) -> ProvDocument:
    """Read PROV-JSON, PROV-JSONLD, PROV-XML, PROV-N, Turtle or TriG, told apart by content.

    Raises a `ProvtrackError` for whatever cannot be read, and warns once if parts were left out.
    """
    source = read_source(path)
    document, notes = parse_document(source)
    if notes:
        more = f" (and {len(notes) - 1} more such)" if len(notes) > 1 else ""
        warn(f"{source.name}: {notes[0]}{more}")
    return document


def parse_document(source: DocumentSource) -> tuple[ProvDocument, list[str]]:
    """Return the document, and what `prov` said of the parts that it could not hold."""
    with reading(source), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", DeprecationWarning)
        document = _PARSERS[source.format](source)
    return document, [str(warning.message) for warning in caught]


@contextlib.contextmanager
def reading(source: DocumentSource) -> Iterator[None]:
    """Turn whatever a parser raises or logs on bad input into one error."""
    logger = logging.getLogger("rdflib")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    except ProvtrackError:
        raise
    except RecursionError:
        raise too_deep(source) from None
    except Exception as error:
        raise source.unreadable(str(error) or type(error).__name__) from error
    finally:
        logger.setLevel(level)


def _from_json(source: DocumentSource) -> ProvDocument:
    from prov.serializers.provjson import decode_json_document
    from prov.serializers.provjsonld import decode_jsonld_document

    tree, document = json_tree(source), ProvDocument()
    # This reader has the PROV-JSONLD context built in, and resolves no other.
    decode = decode_jsonld_document if is_json_ld(tree) else decode_json_document
    decode(tree, document)
    return document


def _from_xml(source: DocumentSource) -> ProvDocument:
    from prov.serializers.provxml import ProvXMLSerializer

    document = ProvDocument()
    ProvXMLSerializer().deserialize_subtree(xml_tree(source), document)
    return document


def _from_provn(source: DocumentSource) -> ProvDocument:
    return ProvDocument.deserialize(content=source.text, format="provn")


def _from_turtle(source: DocumentSource) -> ProvDocument:
    from provtrack._prov.loading.turtle import turtle_document  # rdflib is slow to import

    return turtle_document(source)


_PARSERS = {
    "PROV-JSON": _from_json,
    "PROV-XML": _from_xml,
    "PROV-N": _from_provn,
    "Turtle": _from_turtle,
}
