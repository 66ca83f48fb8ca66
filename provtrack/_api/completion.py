"""The words that stand for a store's runs, for a shell to complete."""

from collections import Counter

from provtrack._analysis.query.labels import labels_of
from provtrack._analysis.query.run_row import run_rows
from provtrack._api.store import open_to_change
from provtrack._errors import ProvtrackError
from provtrack._storage.aliases import read_aliases
from provtrack._storage.gc_pause import gc_paused


@gc_paused()
def run_references(store: str | None) -> dict[str, str]:
    """Return `latest`, each name that only one run has, each alias and each id, described.

    A store that cannot be read has none. Nor has one in S3, since Tab asks for no connection.
    """
    try:
        opened = open_to_change(store)
        rows, aliases = run_rows(opened._paths), read_aliases(opened._paths)
    except (ProvtrackError, OSError):
        return {}
    labels, counts = labels_of(rows), Counter(row.run.name for row in rows)
    runs = [row.run for row in rows]
    names = {run.name: f"{run.id}, {run.status}" for run in runs if counts[run.name] == 1}
    ids = {run.id: f"{labels.get(run.id, run.name)}, {run.status}" for run in runs}
    named = {f"@{log.name}": log.target.artifact for log in aliases if log.target}
    return names | named | ids | ({"latest": ids[runs[0].id]} if runs else {})
