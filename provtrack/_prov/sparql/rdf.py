"""Converts PROV-JSON to PROV-O triples, in the plain form and the qualified one.

`prov`'s own writer is too slow for a store, and leaves out the plain triple of a relation that has
a time or a role, so that the obvious query would find nothing.
"""

import contextlib
import functools
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from pyoxigraph import BlankNode, Literal, NamedNode, Quad

from provtrack._prov.document import DCTERMS, PT, SHARED

PROV = "http://www.w3.org/ns/prov#"
RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
RDFS = "http://www.w3.org/2000/01/rdf-schema#"
XSD = "http://www.w3.org/2001/XMLSchema#"
PREFIXES = {"prov": PROV, "rdf": RDF, "rdfs": RDFS, "xsd": XSD} | {
    namespace.prefix: namespace.uri for namespace in (PT, SHARED, DCTERMS)
}
# The attributes of PROV that have another name in PROV-O.
RENAMED = {
    f"{PROV}type": f"{RDF}type",
    f"{PROV}label": f"{RDFS}label",
    f"{PROV}role": f"{PROV}hadRole",
    f"{PROV}location": f"{PROV}atLocation",
    f"{PROV}time": f"{PROV}atTime",
    f"{PROV}startTime": f"{PROV}startedAtTime",
    f"{PROV}endTime": f"{PROV}endedAtTime",
    f"{PROV}plan": f"{PROV}hadPlan",
    f"{PROV}generation": f"{PROV}hadGeneration",
    f"{PROV}usage": f"{PROV}hadUsage",
    f"{PROV}starter": f"{PROV}hadActivity",
    f"{PROV}ender": f"{PROV}hadActivity",
    f"{PROV}activity": f"{PROV}hadActivity",
    f"{PROV}bundle": f"{PROV}asInBundle",
}

Resource = NamedNode | BlankNode
Triple = tuple[Resource, NamedNode, Resource | Literal]


class _Relation(NamedTuple):
    subject: str
    object: str
    qualified: str | None = None  # the class of its qualified form
    object_property: str = ""  # the property that leads from that form to the object


_ELEMENTS = {"entity": "Entity", "activity": "Activity", "agent": "Agent"}
_RELATIONS = {
    "used": _Relation("activity", "entity", "Usage", "entity"),
    "wasGeneratedBy": _Relation("entity", "activity", "Generation", "activity"),
    "wasInvalidatedBy": _Relation("entity", "activity", "Invalidation", "activity"),
    "wasInformedBy": _Relation("informed", "informant", "Communication", "activity"),
    "wasStartedBy": _Relation("activity", "trigger", "Start", "entity"),
    "wasEndedBy": _Relation("activity", "trigger", "End", "entity"),
    "wasDerivedFrom": _Relation("generatedEntity", "usedEntity", "Derivation", "entity"),
    "wasAttributedTo": _Relation("entity", "agent", "Attribution", "agent"),
    "wasAssociatedWith": _Relation("activity", "agent", "Association", "agent"),
    "actedOnBehalfOf": _Relation("delegate", "responsible", "Delegation", "agent"),
    "wasInfluencedBy": _Relation("influencee", "influencer", "Influence", "influencer"),
    "specializationOf": _Relation("specificEntity", "generalEntity"),
    "mentionOf": _Relation("specificEntity", "generalEntity"),
    "alternateOf": _Relation("alternate1", "alternate2"),
    "hadMember": _Relation("collection", "entity"),
}
_DERIVATIONS = {
    "Revision": "wasRevisionOf",
    "Quotation": "wasQuotedFrom",
    "PrimarySource": "hadPrimarySource",
}
# PROV-JSON writes the values of these attributes as bare strings.
_TIMES = {"prov:time", "prov:startTime", "prov:endTime"}
_REFERENCES = {
    f"prov:{name}"
    for name in ("activity", "plan", "generation", "usage", "starter", "ender", "bundle")
}
_NAME_TYPES = {f"{XSD}QName", f"{PROV}QUALIFIED_NAME"}


def quads(document: Mapping[str, Any]) -> Iterator[Quad]:
    """Yield every triple in the default graph, and a bundle's also in a graph of its name."""
    top = _Container(document, PREFIXES)
    for triple in top.triples():
        yield Quad(*triple)
    for name, content in document.get("bundle", {}).items():
        bundle = _Container(content, top.prefixes)
        graph = bundle.node(name)
        yield Quad(graph, _TYPE, _prov("Bundle"))
        for triple in bundle.triples():
            yield Quad(*triple)
            yield Quad(*triple, graph)


def declared_prefixes(document: Mapping[str, Any]) -> dict[str, str]:
    """Return the prefixes of the document and its bundles. The default namespace has `""`."""
    containers = [document, *document.get("bundle", {}).values()]
    declared = ChainMap(*(container.get("prefix", {}) for container in containers))
    return {"" if name == "default" else name: _iri(iri).value for name, iri in declared.items()}


def _iri(text: str) -> NamedNode:
    """Make an IRI. PROV allows names that are none, which get percent-encoding or a scheme."""
    with contextlib.suppress(ValueError):
        return NamedNode(text)
    with contextlib.suppress(ValueError):
        return NamedNode(quote(text, safe=":/?#@!$&'()*+,;=%", errors="surrogatepass"))
    return NamedNode(f"urn:provtrack:name:{quote(text, errors='surrogatepass')}")


@functools.cache
def _prov(term: str) -> NamedNode:
    return NamedNode(PROV + term)


_TYPE = NamedNode(f"{RDF}type")
_DATE_TIME = NamedNode(f"{XSD}dateTime")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


class _Container:
    """A document or a bundle, with the prefixes that hold in it."""

    def __init__(self, content: Mapping[str, Any], outer: Mapping[str, str]) -> None:
        self._content = content
        self.prefixes = {**outer, **content.get("prefix", {}), "prov": PROV, "xsd": XSD}
        self._nodes: dict[str, Resource] = {}
        self._predicates: dict[str, NamedNode] = {}

    def triples(self) -> Iterator[Triple]:
        for kind, records in self._content.items():
            if kind not in _ELEMENTS and kind not in _RELATIONS:
                continue
            for name, versions in records.items():
                for attributes in _as_list(versions):
                    if kind in _ELEMENTS:
                        yield self.node(name), _TYPE, _prov(_ELEMENTS[kind])
                        yield from self._attributes(self.node(name), attributes)
                    else:
                        yield from self._relation(kind, name, dict(attributes))

    def node(self, name: str) -> Resource:
        node = self._nodes.get(name)
        if node is None:
            node = BlankNode() if name.startswith("_:") else _iri(self._expand(name))
            self._nodes[name] = node
        return node

    def _expand(self, name: str) -> str:
        prefix, colon, local = name.partition(":")
        if not colon:
            return f"{self.prefixes.get('default', '')}{name}"
        return f"{self.prefixes[prefix]}{local}" if prefix in self.prefixes else name

    def _relation(self, kind: str, name: str, attributes: dict[str, Any]) -> Iterator[Triple]:
        relation = _RELATIONS[kind]
        subjects = list(map(self.node, _as_list(attributes.pop(f"prov:{relation.subject}", []))))
        objects = list(map(self.node, _as_list(attributes.pop(f"prov:{relation.object}", []))))
        forms = {relation.qualified: kind}
        if kind == "wasDerivedFrom" and "prov:type" in attributes:
            types = [self._value(value) for value in _as_list(attributes["prov:type"])]
            forms |= {form: plain for form, plain in _DERIVATIONS.items() if _prov(form) in types}
        for subject in subjects:
            for plain in forms.values():
                yield from ((subject, _prov(plain), end) for end in objects)
            if kind == "mentionOf":
                yield from self._attributes(subject, attributes)
        if relation.qualified is None:
            return

        node = self.node(name)
        for form in forms:
            yield node, _TYPE, _prov(str(form))
            yield from ((subject, _prov(f"qualified{form}"), node) for subject in subjects)
        yield from ((node, _prov(relation.object_property), end) for end in objects)
        yield from self._attributes(node, attributes)

    def _attributes(self, subject: Resource, attributes: Mapping[str, Any]) -> Iterator[Triple]:
        for key, values in attributes.items():
            predicate = self._predicates.get(key)
            if predicate is None:
                iri = self._expand(key)
                predicate = self._predicates[key] = _iri(RENAMED.get(iri, iri))
            for value in _as_list(values):
                if key in _TIMES and isinstance(value, str):
                    yield subject, predicate, Literal(value, datatype=_DATE_TIME)
                elif key in _REFERENCES and isinstance(value, str):
                    yield subject, predicate, self.node(value)
                else:
                    yield subject, predicate, self._value(value)

    def _value(self, value: Any) -> Resource | Literal:
        if not isinstance(value, dict):
            return _literal(value)
        text = value["$"]
        language = value.get("lang")
        if language:
            with contextlib.suppress(ValueError):  # not a language tag, so the text stands alone
                return Literal(text, language=language)
        if language or "type" not in value:
            return _literal(text)
        datatype = self.node(value["type"])
        if datatype.value in _NAME_TYPES:
            return self.node(text)
        return Literal(_literal(text).value, datatype=_iri(datatype.value))


def _literal(value: str | int | float | bool) -> Literal:
    try:
        return Literal(value)
    except (TypeError, ValueError, OverflowError):  # a lone surrogate, or a very large integer
        if isinstance(value, int):
            return Literal(str(value), datatype=NamedNode(f"{XSD}integer"))
        return Literal(str(value).encode(errors="backslashreplace").decode())
