"""The runs that a command which takes `RUN...` acts on."""

from collections.abc import Sequence

from provtrack._format.paths import RUN_ID, RunPaths, StorePaths, names_in
from provtrack._records.catalog import find_run


def chosen_runs(store: StorePaths, refs: Sequence[str]) -> list[RunPaths]:
    """Those named, or all. Every reference is checked before any run is touched."""
    if refs:
        return list(dict.fromkeys(find_run(store, ref) for ref in refs))
    runs = (store.run(name) for name in sorted(names_in(store.runs)) if RUN_ID.fullmatch(name))
    return [run for run in runs if run.writers()]
