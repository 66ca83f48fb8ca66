"""The runs that a command which takes `RUN...` acts on."""

from collections.abc import Sequence

from provtrack._format.paths import RunPaths, StorePaths
from provtrack._storage.catalog.lookup import find_run


def chosen_runs(store: StorePaths, refs: Sequence[str]) -> list[RunPaths]:
    """Those named, or all. Every reference is checked before any run is touched."""
    if refs:
        return list(dict.fromkeys(find_run(store, ref) for ref in refs))
    runs = map(store.run, store.run_ids())
    return [run for run in runs if run.writers()]
