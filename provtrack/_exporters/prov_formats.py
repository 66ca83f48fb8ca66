"""Writes the graph of one or more runs in each serialisation of W3C PROV."""

from collections.abc import Sequence
from typing import Any, BinaryIO

from prov.identifier import QualifiedName
from prov.model import ProvActivity, ProvDocument

from provtrack._prov.build import current_document, to_prov_json
from provtrack._prov.document import PT
from provtrack._storage.run import RunRecord


def write_json(records: Sequence[RunRecord], file: BinaryIO) -> None:
    file.write(to_prov_json(merged_document(records)).encode())


def write_provn(records: Sequence[RunRecord], file: BinaryIO) -> None:
    file.write(f"{merged_document(records).get_provn()}\n".encode())


def write_xml(records: Sequence[RunRecord], file: BinaryIO) -> None:
    merged_document(records).serialize(file, format="xml")


def write_turtle(records: Sequence[RunRecord], file: BinaryIO) -> None:
    merged_document(records).serialize(file, format="rdf", rdf_format="turtle")


def write_json_ld(records: Sequence[RunRecord], file: BinaryIO) -> None:
    # The context is embedded, so that a reader needs no network.
    merged_document(records).serialize(file, format="jsonld", context="embed", indent=1)
    file.write(b"\n")


def merged_document(runs: Sequence[RunRecord]) -> ProvDocument:
    """Merge the runs' graphs, so that each content, agent and run is declared once."""
    documents = [current_document(run) for run in runs]
    if len(documents) == 1:
        return documents[0]

    aliases = _parent_aliases(documents)
    merged = ProvDocument()
    # Keyed by IRI. Where two namespaces have one prefix, `prov` numbers the later one.
    elements: dict[tuple[QualifiedName, QualifiedName | None], list[Any]] = {}
    relations = []
    for document in documents:
        for record in document.get_records():
            if record.is_relation():
                relations.append(record)
            elif record.identifier not in aliases:
                key = (record.get_type(), record.identifier)
                elements.setdefault(key, []).extend(record.attributes)
    for (kind, identifier), terms in elements.items():
        merged.new_record(kind, identifier, list(dict.fromkeys(terms)))
    for record in dict.fromkeys(relations):
        ends = [(term, aliases.get(value, value)) for term, value in record.formal_attributes]
        merged.new_record(record.get_type(), record.identifier, ends, record.extra_attributes)
    return merged


def _parent_aliases(documents: list[ProvDocument]) -> dict[Any, Any]:
    """Map the id that a child gave its parent, in the child's namespace, to the parent's own."""
    runs = [
        (run_id, activity)
        for document in documents
        for activity in document.get_records(ProvActivity)
        for run_id in activity.get_attribute(PT["runId"])
    ]
    names = {run_id: run.identifier for run_id, run in runs}
    # Only a run's own document gives it a status.
    names |= {run_id: run.identifier for run_id, run in runs if run.get_attribute(PT["status"])}
    return {run.identifier: names[id_] for id_, run in runs if run.identifier != names[id_]}
