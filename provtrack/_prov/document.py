"""The namespaces and ids of a run's PROV document, and a thin layer over `prov` to build it."""

import re
from typing import Any
from urllib.parse import quote

from prov.constants import PROV, PROV_LABEL, PROV_ROLE, PROV_TYPE
from prov.identifier import Namespace, QualifiedName
from prov.model import ProvDocument

from provtrack._format.events import Content
from provtrack._format.paths import stable_hex

PT = Namespace("pt", "urn:provtrack:vocabulary:")
DCTERMS = Namespace("dcterms", "http://purl.org/dc/terms/")
# Contents and agents have the same id in every run, which is how lineage crosses runs.
SHARED = Namespace("id", "urn:provtrack:id:")

Attributes = list[tuple[QualifiedName, Any]]

# What XML cannot hold, and a real `␛` that could be taken for the escape of such a character.
_NOT_XML = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|␛(?=000[0-8bcef]|001[0-9a-f]|fff[ef])"
)


def run_namespace(given: str | None) -> Namespace:
    """Make a valid IRI from what the user gave, which may be as little as `www.example.org`."""
    if not given or not given.strip():
        return SHARED
    iri = quote(given.strip(), safe=":/#?&=@%+,;")
    if not re.match(r"[A-Za-z][A-Za-z0-9+-]*:(?![0-9]+(/|$))", iri):
        iri = f"https://{iri}"
    return Namespace("run", iri if iri.endswith(("/", "#", ":")) else f"{iri}/")


def portable(value: Any) -> Any:
    """Escape control characters in the store's way, so that every PROV format can hold them."""
    return _NOT_XML.sub(lambda m: f"␛{ord(m[0]):04x}", value) if isinstance(value, str) else value


def attributes(kind: str | None, label: str | None, /, **terms: Any) -> Attributes:
    """Make attributes in provtrack's vocabulary. A list gives several, and None gives none."""
    pairs: Attributes = [(PROV_TYPE, PT[kind] if kind else None), (PROV_LABEL, label)]
    for term, value in terms.items():
        pairs += [(PT[term], item) for item in (value if isinstance(value, list) else [value])]
    return [(term, portable(value)) for term, value in pairs if value is not None]


class RunDocument:
    """One run's document. Ids are made of the run's id, numbers and digests, never users' text."""

    def __init__(self, run_id: str, namespace: Namespace) -> None:
        self.prov = ProvDocument()
        self.namespace = namespace
        self._run_id = run_id
        self._declared: set[QualifiedName] = set()
        for declared in (PT, DCTERMS, SHARED, namespace):
            self.prov.add_namespace(declared)

    def id(self, kind: str, *parts: object) -> QualifiedName:
        return self.namespace["-".join(map(str, (kind, self._run_id, *parts)))]

    def used(
        self, activity: QualifiedName, entity: QualifiedName, role: str, time: Any = None
    ) -> None:
        self.prov.usage(activity, entity, time, other_attributes=[(PROV_ROLE, PT[role])])

    def associated(self, activity: QualifiedName, agent: QualifiedName, role: str) -> None:
        # From RDF, `prov` merges an association that has no role or plan into one that has.
        self.prov.association(activity, agent, other_attributes=[(PROV_ROLE, PT[role])])

    def agent(self, kind: str, name: str, prov_type: str | None, **terms: Any) -> QualifiedName:
        identifier = SHARED[f"{kind.lower()}-{stable_hex(16, name)}"]
        if self._is_new(identifier):
            types = [(PROV_TYPE, PROV[prov_type])] if prov_type else []
            self.prov.agent(identifier, attributes(kind, name, **terms) + types)
        return identifier

    def content(self, sha256: str, size_bytes: int | None) -> QualifiedName:
        """Declare a content. It is never generated or derived, so equal bytes make no cycle."""
        identifier = SHARED[f"sha256-{sha256}"]
        if self._is_new(identifier):
            terms = attributes("Content", None, sha256=sha256, sizeBytes=size_bytes)
            self.prov.entity(identifier, terms)
        return identifier

    def has_content(self, entity: QualifiedName, content: Content) -> None:
        self.prov.specialization(entity, self.content(content.sha256, content.size_bytes))
        for sha256, size in {m.sha256: m.size_bytes for m in content.members or []}.items():
            self.prov.membership(entity, self.content(sha256, size))

    def _is_new(self, identifier: QualifiedName) -> bool:
        known = identifier in self._declared
        self._declared.add(identifier)
        return not known
