"""Reads PROV-O from Turtle or TriG."""

import re

from prov.model import ProvDocument
from prov.serializers.provrdf import ProvRDFSerializer
from rdflib import RDF, Dataset, Graph, URIRef
from rdflib.namespace import PROV
from rdflib.plugins.parsers.notation3 import BadSyntax

from provtrack._prov.loading.source import DocumentSource, not_prov

# PROV-O has these short forms, which `prov` would leave out or keep only as attributes.
_CLASSES = {
    **dict.fromkeys((PROV.Plan, PROV.Bundle, PROV.Collection, PROV.EmptyCollection), PROV.Entity),
    **dict.fromkeys((PROV.Person, PROV.Organization, PROV.SoftwareAgent), PROV.Agent),
}
_INVERSES = {
    PROV.generated: PROV.wasGeneratedBy,
    PROV.invalidated: PROV.wasInvalidatedBy,
    PROV.influenced: PROV.wasInfluencedBy,
}
_DERIVATIONS = {
    PROV.wasRevisionOf: PROV.qualifiedRevision,
    PROV.wasQuotedFrom: PROV.qualifiedQuotation,
    PROV.hadPrimarySource: PROV.qualifiedPrimarySource,
}


def turtle_document(source: DocumentSource) -> ProvDocument:
    dataset, document = rdf_dataset(source), ProvDocument()
    for graph in list(dataset.graphs()):
        _expand_short_forms(graph)
    ProvRDFSerializer(document).decode_document(dataset, document)
    return document


def rdf_dataset(source: DocumentSource) -> Dataset:
    """Parse the text as TriG, a superset of Turtle that has no way to include another document."""
    dataset = Dataset(default_union=True)
    try:
        # A fixed base, so that relative IRIs do not depend on the working directory.
        dataset.parse(data=source.text, format="trig", publicID="file:///")
    except BadSyntax as error:
        why = re.search(r"Bad syntax \((.*)\) at \^", str(error))
        reason = why[1] if why else "bad syntax"
        raise source.unreadable(f"line {error.lines + 1}: {reason}") from None
    except IndexError:
        raise source.unreadable("it ends in the middle of a statement") from None
    terms = (term for _, *rest in dataset.triples((None, None, None)) for term in rest)
    if not any(str(term).startswith(str(PROV)) for term in terms):
        raise not_prov(source.name, "it is RDF with no PROV-O statement")
    return dataset


def _expand_short_forms(graph: Graph) -> None:
    """Add the base class, forward property or derivation that each short form implies."""
    bases = {PROV.Entity, PROV.Activity, PROV.Agent}
    for subclass, base in _CLASSES.items():
        for node in list(graph.subjects(RDF.type, subclass)):
            if isinstance(node, URIRef) and bases.isdisjoint(graph.objects(node, RDF.type)):
                graph.add((node, RDF.type, base))
    for inverse, forward in _INVERSES.items():
        for cause, effect in list(graph.subject_objects(inverse)):
            graph.remove((cause, inverse, effect))
            graph.add((effect, forward, cause))
    for plain, qualified in _DERIVATIONS.items():
        for made, source in list(graph.subject_objects(plain)):
            if not any((n, PROV.entity, source) in graph for n in graph.objects(made, qualified)):
                graph.add((made, PROV.wasDerivedFrom, source))
