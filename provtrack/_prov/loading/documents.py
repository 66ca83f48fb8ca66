"""Loads any tool's PROV document. Nothing outside its text is read, and no connection opened."""

import contextlib
import json
import logging
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any, BinaryIO

from lxml import etree
from prov.constants import PROV_N_MAP
from prov.model import ProvDocument
from prov.serializers.provjson import decode_json_document
from prov.serializers.provjsonld import decode_jsonld_document
from prov.serializers.provxml import ProvXMLSerializer

from provtrack._errors import BadValueError, ProvtrackError, warn
from provtrack._prov.loading.source import DocumentSource, not_prov, read_source

PROV_XML = "{http://www.w3.org/ns/prov#}"
_MAX_DEPTH = 100

_JSON_KEYS = {"prefix", *PROV_N_MAP.values()}
_DOCTYPE = re.compile(r"(?:\s+|<\?.*?\?>|<!--.*?-->)*+<!DOCTYPE", re.DOTALL | re.IGNORECASE)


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
        document = _parse(source)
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
        raise _too_deep(source) from None
    except Exception as error:
        raise source.unreadable(str(error) or type(error).__name__) from error
    finally:
        logger.setLevel(level)


def _parse(source: DocumentSource) -> ProvDocument:
    if source.format == "PROV-N":
        return ProvDocument.deserialize(content=source.text, format="provn")
    if source.format == "Turtle":
        from provtrack._prov.loading.turtle import turtle_document  # rdflib is slow to import

        return turtle_document(source)
    document = ProvDocument()
    if source.format == "PROV-XML":
        ProvXMLSerializer().deserialize_subtree(xml_tree(source), document)
    else:
        tree = json_tree(source)
        # This reader has the PROV-JSONLD context built in, and resolves no other.
        decode = decode_jsonld_document if is_json_ld(tree) else decode_json_document
        decode(tree, document)
    return document


def _too_deep(source: DocumentSource) -> BadValueError:
    return source.unreadable(f"it is nested more than {_MAX_DEPTH} levels deep")


def is_json_ld(tree: object) -> bool:
    return isinstance(tree, dict) and ("@context" in tree or "@graph" in tree)


def json_tree(source: DocumentSource) -> dict[str, Any]:
    """Return a PROV-JSON or PROV-JSONLD document's top object."""
    try:
        tree = json.loads(source.text, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise source.unreadable(f"line {error.lineno}, column {error.colno}: {error.msg}") from None
    except RecursionError:
        raise _too_deep(source) from None
    except ValueError as error:
        raise source.unreadable(error) from None
    level = [tree] if isinstance(tree, dict | list) else []
    for _ in range(_MAX_DEPTH):
        values = (node.values() if isinstance(node, dict) else node for node in level)
        level = [value for children in values for value in children if type(value) in (dict, list)]
    if level:
        raise _too_deep(source)
    if not isinstance(tree, dict):
        raise not_prov(source.name, "it is JSON, but not an object")
    if not is_json_ld(tree) and not _JSON_KEYS & tree.keys():
        raise not_prov(source.name, "it is JSON with no key such as 'prefix' or 'entity'")
    return tree


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Make a dict, but refuse a repeated key: keeping the last would drop a record in silence."""
    result = dict(pairs)
    if len(result) < len(pairs):
        key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"the key {key!r} is in one object twice; use a list of values")
    return result


def xml_tree(source: DocumentSource) -> Any:
    """Return a PROV-XML document's root, with no comments, and each bundle a `bundleContent`."""
    if _DOCTYPE.match(source.text):
        raise BadValueError(
            f"{source.name} has a DOCTYPE, which PROV-XML does not use. DTDs and entities are "
            "never read: remove it, and write out any entity that it declares."
        )
    parser = etree.XMLParser(
        encoding="utf-8",
        resolve_entities=False,
        load_dtd=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    # The text is decoded already. Blank lines stand in for the declaration, to keep positions.
    text = re.sub(r"\A\s*<\?xml\s[^>]*>", lambda match: "\n" * match[0].count("\n"), source.text)
    try:
        root = etree.fromstring(text.encode(), parser)
    except etree.XMLSyntaxError as error:
        if "depth" in error.msg:
            raise _too_deep(source) from None
        raise source.unreadable(error.msg) from None
    if root.xpath(f"boolean({'/*' * (_MAX_DEPTH + 1)})"):
        raise _too_deep(source)
    if root.tag != f"{PROV_XML}document":
        raise not_prov(source.name, f"its root element is {root.tag!r}, not prov:document")
    for bundle in root.iterchildren(f"{PROV_XML}bundle"):
        # In the schema this is an entity of type Bundle. Older writers put the records in it.
        if any(len(child) or f"{PROV_XML}id" in child.attrib for child in bundle):
            bundle.tag = f"{PROV_XML}bundleContent"
    return root
