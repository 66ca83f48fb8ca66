"""PROV-O has short ways to say things, which `prov` would leave out or keep only as attributes."""

from rdflib import RDF, Graph, URIRef
from rdflib.namespace import PROV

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


def expand_shorthand(graph: Graph) -> None:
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
