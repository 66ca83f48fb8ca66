"""Adds each use and each save of a file to a run's graph, and what derives from what."""

import json
from collections.abc import Mapping

from prov.constants import PROV, PROV_LOCATION, PROV_TYPE
from prov.identifier import QualifiedName

from provtrack._format.paths import WriterId
from provtrack._prov.document import RunDocument, attributes, portable
from provtrack._storage.artifacts import ArtifactEntry, read_artifacts
from provtrack._storage.run import RunRecord

# The members of a larger directory are found through its manifest.
_MAX_MEMBERS = 100


class Inputs:
    """Says which uses came before a record: by attempt order and one writer's `seq`, not clocks."""

    def __init__(self, record: RunRecord) -> None:
        self._attempt_of = {w.id: a.number for a in record.attempts for w in a.writers}
        self._first_in_attempt: dict[int, dict[object, QualifiedName]] = {}
        self._by_writer: dict[WriterId, list[tuple[int, object, QualifiedName]]] = {}

    def add(self, item: ArtifactEntry, entity: QualifiedName) -> None:
        event = item.event
        identity = item.content.sha256 if item.content else (event.name, event.path)
        self._first_in_attempt.setdefault(item.attempt, {}).setdefault(identity, entity)
        self._by_writer.setdefault(item.parts[0].writer, []).append((event.seq, identity, entity))

    def before(self, last_seqs: Mapping[WriterId, int]) -> list[QualifiedName]:
        """List one use of each distinct input, so that edges do not multiply with the ranks."""
        uses: dict[object, QualifiedName] = {}
        for writer, seq in last_seqs.items():
            for used_at, identity, entity in self._by_writer.get(writer, []):
                if used_at < seq:
                    uses.setdefault(identity, entity)
        for attempt in range(1, max(self._attempt_of[writer] for writer in last_seqs)):
            uses = self._first_in_attempt.get(attempt, {}) | uses
        return list(uses.values())


def add_files(
    document: RunDocument, record: RunRecord, activities: Mapping[WriterId, QualifiedName]
) -> Inputs:
    items = read_artifacts(record)
    inputs = Inputs(record)
    for item in items:
        if item.event.role == "input":
            entity = _add_entity(document, item)
            role = "datasetRole" if item.event.kind == "dataset" else "inputRole"
            document.used(activities[item.parts[0].writer], entity, role, item.event.time)
            inputs.add(item, entity)

    last_by_saver: dict[tuple[str, object], QualifiedName] = {}
    last_by_name: dict[str, QualifiedName] = {}
    for attempt in record.attempts:
        inherited = dict(last_by_name)  # what earlier attempts saved last
        for item in items:
            if item.attempt != attempt.number or item.event.role != "output":
                continue
            entity, event, writer = _add_entity(document, item), item.event, item.parts[0].writer
            if event.shard:
                document.prov.generation(entity, document.id("attempt", item.attempt))
            else:
                document.prov.generation(entity, activities[writer], event.time)
            for source in inputs.before({part.writer: part.event.seq for part in item.parts}):
                document.prov.derivation(entity, source)
            saver = (event.name, attempt.number if event.shard else writer)
            previous = last_by_saver.get(saver) or inherited.get(event.name)
            if previous:
                document.prov.revision(entity, previous)
            last_by_saver[saver] = entity
            if item.current:
                last_by_name[event.name] = entity
    return inputs


def _add_entity(document: RunDocument, item: ArtifactEntry) -> QualifiedName:
    event, content = item.event, item.content
    is_input = event.role == "input"
    entity = document.id("use" if is_input else "save", item.parts[0].writer, event.seq)
    terms = attributes(
        "Input" if is_input else "Artifact",
        event.name,
        kind=event.kind,
        step=event.step,
        context=event.context,
        identity="content" if content else "description",
        stored=item.stored,
        files=content and content.n_files,
        shards=len(item.parts) if event.shard else None,
        metadata=json.dumps(event.metadata, ensure_ascii=False) if event.metadata else None,
    )
    if item.path is not None:
        terms.append((PROV_LOCATION, portable(item.path)))
    if item.is_directory:
        terms.append((PROV_TYPE, PROV["Collection"]))
    document.prov.entity(entity, terms)
    if content is not None:
        if (content.n_files or 0) > _MAX_MEMBERS:
            content = content.model_copy(update={"members": None})
        document.has_content(entity, content)
    return entity
