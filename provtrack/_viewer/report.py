"""A report: the viewer's page, with the responses that its reader is likely to need."""

import itertools
import os
from collections.abc import Iterable, Sequence

from provtrack import BadTypeError, BadValueError, ProvtrackError, RunView, Store, open_store
from provtrack._api.output import writing
from provtrack._api.run_catalog import RunCatalog
from provtrack._api.text import short_repr, warn
from provtrack._viewer import report_groups
from provtrack._viewer.endpoints import call_endpoint
from provtrack._viewer.layout import Layout
from provtrack._viewer.page import Responses, require
from provtrack._viewer.report_contents import Contents, Tier
from provtrack._viewer.source import StoreSource

# These count JSON before it is compressed. The first holds the views, and the second refinements.
MAX_BYTES, _MAX_BYTES_OF_DETAIL = 40_000_000, 8_000_000
_MAX_BYTES_OF_GROUPS = 8_000_000
_MAX_SIMPLE_FILTERS = 500


def write_report(
    path: str | os.PathLike[str],
    runs: Store | RunView | Iterable[RunView],
    *,
    layout: str | None = None,
) -> None:
    """Write the viewer as one HTML file that needs no server, as `provtrack report` does.

    A report holds up to 40 MB of data, and warns if that leaves a view out. Before you share one,
    know that it holds command lines, host names, paths, notes, code diffs, console output, small
    artifacts, the names and params of other runs in the lineage, and the curves that forks inherit.

    Args:
        path: The file to write, or `"-"` for standard output. It appears whole, or stays as it was.
        runs: One or more runs of a store, or a store for all of its runs.
        layout: A link from the viewer. The report opens with its view, filter, groups and charts.
            Of a store, it then has only the runs that the link shows. The token is left out.

    Raises:
        BadValueError: There are no runs, they are in different stores, or `layout` is no link.
        ProvtrackError: The `ui` extra is not installed.
    """
    require_report()
    chosen = Layout("#" if layout is None else layout)
    if layout is not None and isinstance(runs, Store):
        page = report_of_layout(runs, chosen)
    else:
        page = _build(_source_of(runs), chosen)
    with writing(os.fspath(path)) as file:
        file.write(page)


def report_of_layout(store: Store, layout: Layout) -> bytes:
    ids = layout.runs_in(RunCatalog(store))
    if not ids:
        raise BadValueError(
            "The layout shows no run of this store. Tick a run, or clear its filter."
        )
    return _build(StoreSource(store, ids), layout)


def require_report() -> None:
    require("A report", "plotly")


def _source_of(runs: Store | RunView | Iterable[RunView]) -> StoreSource:
    if isinstance(runs, Store):
        return StoreSource(runs)
    views = list(runs) if isinstance(runs, Iterable) else [runs]
    if not all(isinstance(view, RunView) for view in views):
        raise BadTypeError(
            f"A report cannot be made of {short_repr(runs)}. Pass a Store, or runs from its "
            "`run` or `runs`."
        )
    stores = sorted({str(view.path.parent.parent) for view in views})
    if not stores:
        raise BadValueError("A report was asked for no runs. Pass at least one, or a Store.")
    if len(stores) > 1:
        raise BadValueError(
            f"A report cannot mix the runs of {' and '.join(stores)}. Write one for each store, or "
            "sync them into one."
        )
    return StoreSource(open_store(stores[0]), [view.id for view in views])


def _build(source: StoreSource, layout: Layout) -> bytes:
    """What does not fit is left out, the least needed first."""
    responses = Responses(source)
    columns = responses.get("runs", metrics=False)["columns"]
    runs = columns["id"]
    responses.add("figures", {}, call_endpoint(source, "figures", {"wanted": layout.columns}))
    for endpoint in ("errors", "gaps"):
        responses.add(endpoint, {}, call_endpoint(source, endpoint, {"runs": runs}))
    filters = dict(itertools.islice(source.catalog.simple_filters(), _MAX_SIMPLE_FILTERS))
    if layout.where.strip():
        filters[layout.where.strip()] = source.catalog.matching_ids(layout.where)
    responses.add("filters", {}, filters)

    contents = Contents(responses, layout, runs)
    report_groups.add_groups_of_layout(responses, layout)
    # The run that the layout opens is the last to lose anything.
    in_order = sorted(runs, key=lambda run: run != layout.values.get("run"))
    if not _fill(responses, in_order, contents.views, MAX_BYTES):
        remedy = "Name fewer runs, or use" if len(runs) > 1 else "To see them all, use"
        warn(
            f"The report is full at {MAX_BYTES // 10**6} MB of data, so some views are left out. "
            f"{remedy} `provtrack ui`."
        )
    max_bytes = min(responses.size_bytes + _MAX_BYTES_OF_GROUPS, MAX_BYTES)
    groupings = report_groups.add_groups(responses, layout, max_bytes)
    max_bytes = min(responses.size_bytes + _MAX_BYTES_OF_DETAIL, MAX_BYTES)
    _fill(responses, in_order, contents.refinements, max_bytes)
    title = columns["name"][0] if len(runs) == 1 else f"{len(runs):,} runs"
    about = {"groupings": groupings, "layout": layout.fragment}
    return responses.as_page(f"{title} · provtrack", **about).encode()


def _fill(responses: Responses, runs: Sequence[str], tiers: Sequence[Tier], max_bytes: int) -> bool:
    """Add each tier's responses for each run, and tell whether all of them fitted."""
    for tier, run in itertools.product(tiers, runs):
        if responses.size_bytes > max_bytes:
            return False
        try:
            for endpoint, arguments in tier(run):
                if responses.size_bytes > max_bytes:
                    return False
                responses.get(endpoint, **{"run": run} | arguments)
        except (ProvtrackError, OSError) as error:
            warn(f"Part of run {run} is left out of the report. {error}")
    return True
