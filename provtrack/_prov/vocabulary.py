"""The namespaces of provtrack's PROV documents, and how things are named in them."""

import re
from urllib.parse import quote

from prov.identifier import Namespace, QualifiedName

from provtrack._format.paths import stable_hex

PT = Namespace("pt", "urn:provtrack:vocabulary:")
DCTERMS = Namespace("dcterms", "http://purl.org/dc/terms/")
# Contents and agents have the same id in every run, which is how lineage crosses runs.
SHARED = Namespace("id", "urn:provtrack:id:")


def run_namespace(given: str | None) -> Namespace:
    """Make a valid IRI from what the user gave, which may be as little as `www.example.org`."""
    if not given or not given.strip():
        return SHARED
    iri = quote(given.strip(), safe=":/#?&=@%+,;")
    if not re.match(r"[A-Za-z][A-Za-z0-9+-]*:(?![0-9]+(/|$))", iri):
        iri = f"https://{iri}"
    return Namespace("run", iri if iri.endswith(("/", "#", ":")) else f"{iri}/")


def content_id(sha256: str) -> QualifiedName:
    return SHARED[f"sha256-{sha256}"]


def agent_id(kind: str, name: str) -> QualifiedName:
    return SHARED[f"{kind}-{stable_hex(16, name)}"]
