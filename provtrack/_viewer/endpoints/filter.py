"""Filters the table of runs."""

import functools
from typing import Any

from provtrack import BadValueError
from provtrack._api import query
from provtrack._viewer.source import StoreSource


def filter_runs(source: StoreSource, where: str, table: str) -> dict[str, Any]:
    """Return the `ids` that pass, or an `error`: a filter that is being typed is often wrong.

    `table` is the page's own name for its copy of the table of runs. The store is listed once
    for each copy, and not at each keystroke.
    """
    try:
        return {"ids": _run_filter(source, table).matching_ids(where)}
    except BadValueError as error:
        return {"error": str(error)}


@functools.lru_cache(maxsize=1)
def _run_filter(source: StoreSource, table: str) -> query.RunFilter:
    return query.RunFilter(source.store)


def textual_params(source: StoreSource) -> dict[str, list[str]]:
    """Return what a report needs, beside the table of runs, to evaluate a filter itself."""
    return query.textual_params(source.store, source.only)
