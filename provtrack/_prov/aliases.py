"""Adds to a run's graph each move of an alias to one of its saves."""

from collections.abc import Sequence

from prov.identifier import QualifiedName

from provtrack._prov.document import DCTERMS, SHARED, RunDocument, attributes
from provtrack._storage.aliases import AliasLog
from provtrack._storage.artifacts import ArtifactEntry
from provtrack._storage.retention import save_named_by


def add_aliases(
    document: RunDocument, run_id: str, items: list[ArtifactEntry], logs: Sequence[AliasLog]
) -> None:
    for log in logs:
        declared: set[str] = set()
        for move in log.moves:
            is_own = move.target is not None and move.target.run_id == run_id
            save = save_named_by(move.target, items) if move.target and is_own else None
            if save is None:
                continue
            entity = _id(move.writer)
            terms = attributes("Alias", log.name, current=move is log.moves[-1])
            document.prov.entity(entity, [*terms, (DCTERMS["created"], move.time)])
            declared.add(move.writer)
            saved = document.id("save", save.parts[0].writer, save.event.seq)
            document.prov.derivation(entity, saved)
            document.prov.attribution(entity, document.agent("User", move.user or "?", "Person"))
            for earlier in move.replaces:
                if earlier not in declared:  # It was a move to another run, or a removal.
                    document.prov.entity(_id(earlier), attributes("Alias", log.name))
                    declared.add(earlier)
                document.prov.revision(entity, _id(earlier))


def _id(writer: str) -> QualifiedName:
    return SHARED[f"alias-{writer.rpartition('-')[2]}"]
