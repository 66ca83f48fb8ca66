"""Several runs' graphs as one document."""

from collections.abc import Sequence
from typing import Any

from prov.identifier import QualifiedName
from prov.model import ProvActivity, ProvDocument

from provtrack._api.run_view import RunView
from provtrack._prov.vocabulary import PT


def merged_document(views: Sequence[RunView]) -> ProvDocument:
    """Each content, agent and run is declared once, with all that the runs say of it."""
    documents = [view.prov() for view in views]
    if len(documents) == 1:
        return documents[0]

    renamed = _parents(documents)
    merged = ProvDocument()
    # Keyed by IRI. Where two namespaces have one prefix, `prov` numbers the later one.
    elements: dict[tuple[QualifiedName, QualifiedName | None], list[Any]] = {}
    relations = []
    for document in documents:
        for record in document.get_records():
            if record.is_relation():
                relations.append(record)
            elif record.identifier not in renamed:
                key = (record.get_type(), record.identifier)
                elements.setdefault(key, []).extend(record.attributes)
    for (kind, identifier), terms in elements.items():
        merged.new_record(kind, identifier, list(dict.fromkeys(terms)))
    for record in dict.fromkeys(relations):
        ends = [(term, renamed.get(value, value)) for term, value in record.formal_attributes]
        merged.new_record(record.get_type(), record.identifier, ends, record.extra_attributes)
    return merged


def _parents(documents: list[ProvDocument]) -> dict[Any, Any]:
    """A child names its parent in its own namespace, which may not be the parent's."""
    runs = [
        (run_id, activity)
        for document in documents
        for activity in document.get_records(ProvActivity)
        for run_id in activity.get_attribute(PT["runId"])
    ]
    names = {run_id: run.identifier for run_id, run in runs}
    names |= {run_id: run.identifier for run_id, run in runs if run.get_attribute(PT["status"])}
    return {run.identifier: names[id_] for id_, run in runs if run.identifier != names[id_]}
