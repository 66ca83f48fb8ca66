"""The kinds of the error-level findings of many runs, for a list of them."""

import contextlib
from collections.abc import Sequence

from provtrack._errors import ProvtrackError
from provtrack._format.paths import StorePaths
from provtrack._storage.catalog.indexes import IndexFile, min_rows_worth_saving
from provtrack._storage.catalog.listing import Listing
from provtrack._storage.run import RunRecord

_INDEX = IndexFile("errors", 1)


def error_kinds(store: StorePaths, runs: Sequence[Listing]) -> list[list[str]]:
    """Diagnose the runs whose listings give cause. What is found of an unchanged run is kept."""
    suspects = [run for run in runs if run.may_have_errors]
    saved = _INDEX.load(store) if suspects else {}
    n_saved, n_new, kinds = len(saved), 0, {}
    for run in suspects:
        cells = run.to_cells(str(store.run(run.id).root))
        marks = [run.events.mark, run.points.mark] if cells and run.events and run.points else None
        if marks is not None and saved.get(run.id, [None])[0] == marks:
            kinds[run.id] = saved[run.id][1]
            continue
        from provtrack._api.diagnosis import diagnose, kinds_of_errors  # Arrow is slow to import

        with contextlib.suppress(OSError, ProvtrackError):  # it has just been removed
            findings = diagnose(RunRecord(store.run(run.id)), is_thorough=False).findings
            kinds[run.id] = kinds_of_errors(findings)
            if marks is not None:
                saved[run.id], n_new = [marks, kinds[run.id]], n_new + 1
    if n_new >= min_rows_worth_saving(n_saved):
        present = set(store.run_ids())
        _INDEX.save(store, {run_id: saved[run_id] for run_id in saved.keys() & present})
    return [kinds.get(run.id, []) for run in runs]
