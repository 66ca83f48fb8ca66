"""Reads statements from PROV-O. `prov` keeps one class per resource, which would hide faults."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from prov.model import parse_xsd_datetime
from rdflib import RDF, BNode, Graph, Literal, URIRef
from rdflib.graph import DATASET_DEFAULT_GRAPH_ID

from provtrack._errors import short_repr
from provtrack._prov.constraints.statements import (
    PROV,
    SHAPES,
    Statement,
    StatementSet,
    Value,
    spread,
)
from provtrack._prov.loading.source import DocumentSource
from provtrack._prov.loading.turtle import rdf_dataset

_CLASSES = {
    **dict.fromkeys(("Entity", "Plan", "Bundle", "Collection", "EmptyCollection"), "entity"),
    **dict.fromkeys(("Agent", "Person", "Organization", "SoftwareAgent"), "agent"),
    "Activity": "activity",
}
# A property of one triple: its kind of statement, and the places of its subject and object.
_PLAIN = {
    **{kind: (kind, 0, 1) for kind, shape in SHAPES.items() if shape.mandatory in (1, 2)},
    **dict.fromkeys(
        ("wasRevisionOf", "wasQuotedFrom", "hadPrimarySource"), ("wasDerivedFrom", 0, 1)
    ),
    "generated": ("wasGeneratedBy", 1, 0),
    "invalidated": ("wasInvalidatedBy", 1, 0),
    "influenced": ("wasInfluencedBy", 1, 0),
    "generatedAtTime": ("wasGeneratedBy", 0, 2),
    "invalidatedAtTime": ("wasInvalidatedBy", 0, 2),
}
# A property that leads to a node: its kind, and the node's properties for the other arguments.
_QUALIFIED = {
    "qualifiedGeneration": ("wasGeneratedBy", "activity atTime"),
    "qualifiedUsage": ("used", "entity atTime"),
    "qualifiedCommunication": ("wasInformedBy", "activity"),
    "qualifiedStart": ("wasStartedBy", "entity hadActivity atTime"),
    "qualifiedEnd": ("wasEndedBy", "entity hadActivity atTime"),
    "qualifiedInvalidation": ("wasInvalidatedBy", "activity atTime"),
    "qualifiedAttribution": ("wasAttributedTo", "agent"),
    "qualifiedAssociation": ("wasAssociatedWith", "agent hadPlan"),
    "qualifiedDelegation": ("actedOnBehalfOf", "agent hadActivity"),
    "qualifiedInfluence": ("wasInfluencedBy", "influencer"),
    **dict.fromkeys(
        (f"qualified{term}" for term in ("Derivation", "Revision", "Quotation", "PrimarySource")),
        ("wasDerivedFrom", "entity hadActivity hadGeneration hadUsage"),
    ),
}
_TIMES = {"atTime", "startedAtTime", "endedAtTime", "generatedAtTime", "invalidatedAtTime"}
_READ = {*_PLAIN, *_QUALIFIED, *_TIMES, "mentionOf", "asInBundle"}
_READ.update(name for _, names in _QUALIFIED.values() for name in names.split())

Nodes = Mapping[Value, Mapping[str, list[Value]]]


def read_triples(source: DocumentSource, document: StatementSet) -> None:
    """Add the default graph as the top level, and each named graph as a bundle."""
    dataset = rdf_dataset(source)
    prefixes = {str(iri): prefix for prefix, iri in dataset.namespaces()}
    top = document.add_instance(None)
    for graph in sorted(dataset.graphs(), key=lambda graph: str(graph.identifier)):
        nodes = _nodes(graph, prefixes, document)
        if graph.identifier == DATASET_DEFAULT_GRAPH_ID:
            top += _statements(nodes)
        else:
            name = _name(graph.identifier, prefixes, document)
            document.add_instance(name).extend(_statements(nodes))


def _name(node: Any, prefixes: Mapping[str, str], document: StatementSet) -> str:
    if isinstance(node, Literal):
        raise ValueError(f"the literal {short_repr(str(node))} stands where a resource must")
    name = f"_:{node}" if isinstance(node, BNode) else str(node)
    if isinstance(node, BNode):
        document.spellings.setdefault(name, "[]")
    elif name not in document.spellings:
        cut = max(map(name.rfind, "/#:")) + 1
        prefix = prefixes.get(name[:cut])
        document.spellings[name] = f"<{name}>" if prefix is None else f"{prefix}:{name[cut:]}"
    return name


def _nodes(graph: Graph, prefixes: Mapping[str, str], document: StatementSet) -> Nodes:
    """Map each subject to its PROV properties by local name, with its classes under `a`."""
    nodes: defaultdict[Value, defaultdict[str, list[Value]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for name in ("a", *sorted(_READ)):
        predicate = RDF.type if name == "a" else URIRef(PROV + name)
        for subject, target in graph.subject_objects(predicate):
            value: Value
            if name == "a":
                value = str(target).removeprefix(PROV) if str(target).startswith(PROV) else None
            elif name not in _TIMES:
                value = _name(target, prefixes, document)
            else:
                value = parse_xsd_datetime(str(target))
                if value is None:
                    raise ValueError(f"the prov:{name} {short_repr(str(target))} is not a time")
            nodes[_name(subject, prefixes, document)][name].append(value)
    return nodes


def _statements(nodes: Nodes) -> Iterator[Statement]:
    for subject, properties in nodes.items():
        classes = properties.get("a", [])
        kinds = {_CLASSES[term] for term in map(str, classes) if term in _CLASSES}
        times = [properties.get(name, []) for name in ("startedAtTime", "endedAtTime")]
        if "activity" in kinds or any(times):
            yield from (Statement("activity", str(subject), args) for args in spread(times))
        for kind in sorted(kinds - {"activity"}):
            empty = kind == "entity" and "EmptyCollection" in classes
            yield Statement(kind, str(subject), (), empty)
        if "mentionOf" in properties or "asInBundle" in properties:
            ends = [properties.get(name, []) for name in ("mentionOf", "asInBundle")]
            yield from (Statement("mentionOf", None, args) for args in spread([[subject], *ends]))
        for name, targets in properties.items():
            for target in targets:
                if name in _PLAIN:
                    yield _plain(name, subject, target)
                elif name in _QUALIFIED:
                    yield from _qualified(name, subject, target, nodes)


def _plain(name: str, subject: Value, target: Value) -> Statement:
    kind, subject_at, target_at = _PLAIN[name]
    args: list[Value] = [None] * len(SHAPES[kind].roles)
    args[subject_at], args[target_at] = subject, target
    return Statement(kind, None, tuple(args))


def _qualified(name: str, subject: Value, node: Value, nodes: Nodes) -> Iterator[Statement]:
    kind, names = _QUALIFIED[name]
    properties = nodes.get(node, {})
    values = [properties.get(term, []) for term in names.split()]
    if not values[0] and SHAPES[kind].mandatory > 1:
        # Writers use a subproperty of `influencer`, or leave it to the plain triple.
        given = (properties.get(term) for term in ("influencer", "entity", "activity", "agent"))
        values[0] = next(filter(None, given), nodes[subject].get(kind, [])[:1])
    return (Statement(kind, str(node), args) for args in spread([[subject], *values]))
