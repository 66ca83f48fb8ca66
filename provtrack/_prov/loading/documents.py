"""Any tool's PROV document, as a `ProvDocument`. No network connection is ever opened."""

import contextlib
import logging
import os
import re
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

from prov.model import ProvDocument

from provtrack._errors import ProvtrackError, warn
from provtrack._prov.loading.source import DocumentSource, not_prov, read_source
from provtrack._prov.loading.syntax import is_json_ld, json_tree, too_deep, xml_tree

if TYPE_CHECKING:
    from rdflib import Dataset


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
    """The document, and what `prov` said of the parts that it could not hold."""
    with reading(source), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", DeprecationWarning)
        document = _PARSERS[source.format](source)
    return document, [str(each.message) for each in caught]


@contextlib.contextmanager
def reading(source: DocumentSource) -> Iterator[None]:
    """Parsers raise all sorts on bad input, and log tracebacks. Make that one message."""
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
        raise source.broken(str(error) or type(error).__name__) from error
    finally:
        logger.setLevel(level)


def _from_json(source: DocumentSource) -> ProvDocument:
    from prov.serializers.provjson import decode_json_document
    from prov.serializers.provjsonld import decode_jsonld_document

    tree, document = json_tree(source), ProvDocument()
    # This reader knows the PROV-JSONLD context by heart, and resolves no other.
    (decode_jsonld_document if is_json_ld(tree) else decode_json_document)(tree, document)
    return document


def _from_xml(source: DocumentSource) -> ProvDocument:
    from prov.serializers.provxml import ProvXMLSerializer

    ProvXMLSerializer().deserialize_subtree(xml_tree(source), document := ProvDocument())
    return document


def _from_provn(source: DocumentSource) -> ProvDocument:
    return ProvDocument.deserialize(content=source.text, format="provn")


def rdf_dataset(source: DocumentSource) -> "Dataset":
    """Turtle or TriG, which has no way to include another document."""
    from rdflib import Dataset
    from rdflib.namespace import PROV
    from rdflib.plugins.parsers.notation3 import BadSyntax

    dataset = Dataset(default_union=True)
    try:
        # A fixed base, so that relative IRIs do not depend on the working directory.
        dataset.parse(data=source.text, format="trig", publicID="file:///")
    except BadSyntax as error:
        why = re.search(r"Bad syntax \((.*)\) at \^", str(error))
        raise source.broken(f"line {error.lines + 1}: {why[1] if why else 'bad syntax'}") from None
    except IndexError:
        raise source.broken("it ends in the middle of a statement") from None
    terms = (term for _, *rest in dataset.triples((None, None, None)) for term in rest)
    if not any(str(term).startswith(str(PROV)) for term in terms):
        raise not_prov(source.name, "it is RDF with no PROV-O statement")
    return dataset


def _from_turtle(source: DocumentSource) -> ProvDocument:
    from prov.serializers.provrdf import ProvRDFSerializer

    from provtrack._prov.loading.shorthand import expand_shorthand

    dataset, document = rdf_dataset(source), ProvDocument()
    for graph in list(dataset.graphs()):
        expand_shorthand(graph)
    ProvRDFSerializer(document).decode_document(dataset, document)
    return document


_PARSERS = {
    "PROV-JSON": _from_json,
    "PROV-XML": _from_xml,
    "PROV-N": _from_provn,
    "Turtle": _from_turtle,
}
