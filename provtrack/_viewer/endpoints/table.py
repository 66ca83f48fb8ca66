"""The table of runs: its columns, filters and groups, and whether it has changed."""

from typing import Any

from provtrack import BadValueError, NotFoundError
from provtrack._api.run_catalog import Figures, Group, Range
from provtrack._viewer.source import StoreSource


def runs(source: StoreSource, metrics: bool = True) -> dict[str, Any]:
    """List the store anew, and give its runs column by column, with the newest first."""
    stamp = source.stamp()  # first, so that a change during the read is seen by the next poll
    # A page follows only the runs that are running now. Others may have ended while none was open.
    source.drop_snapshots()
    catalog = source.catalog
    return {
        "store": source.store.url or source.root.name,
        "stamp": stamp,
        "columns": catalog.columns | (catalog.figures(whole=True).columns if metrics else {}),
        "about": catalog.about(),
    }


def figures(source: StoreSource, wanted: tuple[str, ...] = (), find: str = "") -> Figures:
    """Give the metrics' columns. They may take long to read, so a page asks only if it must."""
    return source.catalog.figures(wanted, find)


def filter_runs(
    source: StoreSource, where: str = "", ranges: dict[str, Range] | None = None
) -> dict[str, Any]:
    """Return the `ids` that pass, or an `error`: a filter that is being typed is often wrong."""
    try:
        return {"ids": source.catalog.matching_ids(where, ranges)}
    except BadValueError as error:
        return {"error": str(error)}


def groups(
    source: StoreSource,
    by: list[str],
    where: str = "",
    ranges: dict[str, Range] | None = None,
    columns: tuple[str, ...] = (),
) -> list[Group]:
    catalog = source.catalog
    return catalog.groups(by, catalog.matching_ids(where, ranges), columns)


def errors(source: StoreSource, runs: frozenset[str]) -> dict[str, list[str]]:
    return source.catalog.errors(runs)


def poll(source: StoreSource, runs: list[str]) -> dict[str, Any]:
    """Give stamps that say, at little cost, whether the store or these runs have changed."""
    stamps = {}
    for run_id in runs:
        try:
            snapshot = source.run(run_id, afresh=True)
            stamps[run_id] = f"{snapshot.stamp} {snapshot.status}"  # a death changes no file
        except NotFoundError:
            stamps[run_id] = "gone"
    return {"store": source.stamp(), "runs": stamps}
