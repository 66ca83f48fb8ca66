"""Checks, traces and queries the PROV documents of any tool."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, BinaryIO

from provtrack._api.lineage import Lineage
from provtrack._prov.constraints.violations import ValidationResult, Violation

# `prov`, rdflib and the SPARQL engine are slow to load, so each function imports what it needs.
if TYPE_CHECKING:
    import pyarrow as pa
    from prov.model import ProvDocument

__all__ = ["Document", "ValidationResult", "Violation", "open_document", "validate"]


def validate(path: str | os.PathLike[str] | BinaryIO) -> ValidationResult:
    """Check a PROV document against W3C PROV-CONSTRAINTS: could this history have happened?

    Args:
        path: A file or a binary stream of up to 256 MiB, in PROV-JSON, PROV-JSONLD, PROV-XML,
            PROV-N, Turtle or TriG. The content tells which. The network is never used.

    Returns:
        A result whose `ok` says whether the document is valid, and whose `violations` say why not.

    Raises:
        MissingFileError: There is no such file.
        BadValueError: The file cannot be read as PROV.

    Example:
        >>> import io
        >>> text = b"document prefix ex <urn:ex:> entity(ex:a) activity(ex:a) endDocument"
        >>> result = provtrack.validate(io.BytesIO(text))
        >>> result.ok, result.violations[0].name
        (False, 'entity-activity-disjoint')
    """
    from provtrack._prov.constraints.check import check_source
    from provtrack._prov.loading.source import read_source

    return check_source(read_source(path))


def open_document(path: str | os.PathLike[str] | BinaryIO) -> Document:
    """Read any tool's PROV document, to trace or query it. It warns if parts had to be left out.

    Args:
        path: A file or a binary stream, in one of the formats that `validate` reads.

    Returns:
        The document, in memory.

    Raises:
        MissingFileError: There is no such file.
        BadValueError: The file cannot be read as PROV.

    Example:
        >>> import io
        >>> text = b"document prefix ex <urn:ex:> wasDerivedFrom(ex:model, ex:data) endDocument"
        >>> document = provtrack.open_document(io.BytesIO(text))
        >>> print(document.why("ex:model"))
        ex:model
        └─ derived from ex:data
        >>> document.sparql("ASK { ex:model prov:wasDerivedFrom ex:data }")
        True
    """
    from provtrack._prov.loading.documents import load_document

    return Document(load_document(path))


class Document:
    """A PROV document in memory. Get one from `open_document`."""

    def __init__(self, document: ProvDocument) -> None:
        self._document = document

    def why(self, target: str | os.PathLike[str], *, depth: int | None = None) -> Lineage:
        """Trace an entity or activity upstream, to all that it came from.

        Args:
            target: An id, an IRI or a label; or a file whose digest is the end of an id.
            depth: Follow at most this many activities and derivations.

        Returns:
            The entities and activities that were reached.

        Raises:
            NotFoundError: Nothing in the document matches the target.
        """
        from provtrack._analysis.lineage.documents import walk_document

        return Lineage(walk_document(self._document, target, "why", depth))

    def impact(self, target: str | os.PathLike[str], *, depth: int | None = None) -> Lineage:
        """Trace an entity or activity downstream, to all that came of it.

        Args:
            target: An id, an IRI or a label; or a file whose digest is the end of an id.
            depth: Follow at most this many activities and derivations.

        Returns:
            The entities and activities that were reached.

        Raises:
            NotFoundError: Nothing in the document matches the target.
        """
        from provtrack._analysis.lineage.documents import walk_document

        return Lineage(walk_document(self._document, target, "impact", depth))

    def sparql(self, query: str) -> pa.Table | bool:
        """Run a query over the document as PROV-O. It can reach no file and no network.

        Args:
            query: SPARQL 1.1, which may use the document's prefixes without declaring them.

        Returns:
            A bool for ASK, and otherwise a table. CONSTRUCT and DESCRIBE give a row a triple.

        Raises:
            BadValueError: The query is mistyped, is an update, or has SERVICE or FROM.
        """
        from provtrack._prov.sparql.queries import QueryGraph

        return QueryGraph.of_document(self._document).answer(query)
