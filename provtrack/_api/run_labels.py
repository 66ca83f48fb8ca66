"""What to call each run where several are shown, so that those that nobody named differ."""

from provtrack._analysis.query.labels import labels_of
from provtrack._analysis.query.run_row import run_rows
from provtrack._api.query import RunQuery, RunSummary
from provtrack._api.store import Store
from provtrack._storage.gc_pause import gc_paused


@gc_paused()
def run_labels(store: Store) -> dict[str, str]:
    """Return the label of every run by its id, newest first. A named run's label is its name."""
    rows = run_rows(store._paths)
    labels = labels_of(rows)
    return {row.run.id: labels.get(row.run.id, row.run.name) for row in rows}


@gc_paused()
def label_of(store: Store, run: RunSummary) -> str:
    """Return one run's label. The store is listed only if the run has no name of its own."""
    if run.name != run.experiment:
        return run.name
    return labels_of(run_rows(store._paths), [run.name]).get(run.id, run.name)


def listed_labels(runs: RunQuery) -> dict[str, str]:
    """Return the labels that a list needs in place of names. A filter does not change them."""
    return labels_of(runs._selection.names.rows, {row.run.name for row in runs._rows})
