"""A report: the viewer's page, with the responses that its reader is likely to need."""

import base64
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from provtrack import (
    BadTypeError,
    BadValueError,
    NotFoundError,
    ProvtrackError,
    RunView,
    Store,
    StoreError,
    open_store,
)
from provtrack._api.output import writing
from provtrack._api.series import Metric, evenly_spaced
from provtrack._api.text import short_repr, warn
from provtrack._viewer.downloads import file_name, stored_copy
from provtrack._viewer.endpoints import as_json, call_endpoint
from provtrack._viewer.endpoints.samples import is_small
from provtrack._viewer.page import Request, Responses, require
from provtrack._viewer.source import StoreSource

# These count JSON before it is compressed. The first holds the views, and the second refinements.
MAX_BYTES, _MAX_BYTES_OF_DETAIL = 40_000_000, 8_000_000
_MAX_BYTES_OF_GROUPS = 8_000_000
_MAX_FILE_BYTES = 256_000
_MAX_RUNS_RELATED = 24  # A walk of the lineage reads the whole store.
_MAX_RUNS_PAIRED = 10
_MAX_RUNS_GROUPED = 100  # as many as a chart draws
_GROUPING_FIELDS = ("experiment", "group", "name", "status")
_MAX_AXES = 12
_FRAMES = 12
_FIRST_CHARTS = 100  # of each run; the charts of a thousand layers must leave room for its log


def write_report(path: str | os.PathLike[str], runs: Store | RunView | Iterable[RunView]) -> None:
    """Write the viewer as one HTML file that needs no server, as `provtrack report` does.

    A report holds up to 40 MB of data, and warns if that leaves a view out. Before you share one,
    know that it holds command lines, host names, paths, code diffs, console output, small
    artifacts, the names and params of other runs in the lineage, and the curves that forks inherit.

    Args:
        path: The file to write, or `"-"` for standard output. It appears whole, or stays as it was.
        runs: One or more runs of a store, or a store for all of its runs.

    Raises:
        BadValueError: There are no runs, or they are in different stores.
        ProvtrackError: The `ui` extra is not installed.
    """
    require_report()
    source = _source_of(runs)
    with writing(os.fspath(path)) as file:
        file.write(_build(source).encode())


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


def _build(source: StoreSource) -> str:
    """What does not fit is left out, the least needed first."""
    responses = Responses(source)
    columns = responses.get("runs")["columns"]
    runs = columns["id"]
    responses.get("textual_params")
    tiers = _facts, _first_charts, _inherited, _other_views, _relations, _charts
    if not _fill(responses, runs, tiers, MAX_BYTES):
        remedy = "Name fewer runs, or use" if len(runs) > 1 else "To see them all, use"
        warn(
            f"The report is full at {MAX_BYTES // 10**6} MB of data, so some views are left out. "
            f"{remedy} `provtrack ui`."
        )
    _fill(responses, runs, (_files, _other_axes, _every_step), _MAX_BYTES_OF_DETAIL)
    groupings = _add_group_means(responses, columns)
    title = columns["name"][0] if len(runs) == 1 else f"{len(runs):,} runs"
    return responses.as_page(f"{title} · provtrack", groupings=groupings)


def _fill(
    responses: Responses,
    runs: Sequence[str],
    tiers: Sequence[Callable[[Responses, str], Iterator[Request]]],
    max_bytes: int,
) -> bool:
    """Add each tier's responses for each run, and tell whether all of them fitted."""
    for tier, run in itertools.product(tiers, runs):
        if responses.size_bytes > max_bytes:
            return False
        try:
            for endpoint, arguments in tier(responses, run):
                if responses.size_bytes > max_bytes:
                    return False
                if endpoint == "file":
                    responses.add(endpoint, arguments, _file(responses.source, **arguments))
                else:
                    responses.get(endpoint, run=run, **arguments)
        except (ProvtrackError, OSError) as error:
            warn(f"Part of run {run} is left out of the report. {error}")
    return True


def _facts(responses: Responses, run: str) -> Iterator[Request]:
    yield from (("run", {}), ("metrics", {}), ("artifacts", {}), ("fork", {}))


def _charts(responses: Responses, run: str) -> Iterator[Request]:
    for metric in responses.metrics_of(run):
        yield "series", {"metric": metric}


def _first_charts(responses: Responses, run: str) -> Iterator[Request]:
    """Short names come first, since `loss` matters more than one layer's norm."""
    metrics = sorted(responses.metrics_of(run), key=lambda metric: len(metric[0]))
    yield from (("series", {"metric": metric}) for metric in metrics[:_FIRST_CHARTS])


def _inherited(responses: Responses, run: str) -> Iterator[Request]:
    if responses.get("fork", run=run):
        for metric in responses.metrics_of(run):
            yield "inherited", {"metric": metric}


def _other_views(responses: Responses, run: str) -> Iterator[Request]:
    for endpoint in ("phases", "stragglers", "stats", "outliers", "spikes", "media", "log"):
        yield endpoint, {}
    for name in responses.get("stats", run=run):
        yield "stat", {"name": name}
    for row in responses.get("outliers", run=run)["rows"]:
        yield "visits", {"sample": str(row["sample"])}
    for step in responses.get("spikes", run=run)["steps"]:
        yield "batch", {"step": step}
    yield from _frames(responses, run, _FRAMES)


def _relations(responses: Responses, run: str) -> Iterator[Request]:
    runs = responses.get("runs")["columns"]["id"]
    if run in runs[:_MAX_RUNS_RELATED]:
        yield "lineage", {}
        if run == runs[0] and len(runs) > 1:
            arguments = {"run": run, "others": runs[1:_MAX_RUNS_RELATED]}
            responses.add(
                "merged_lineage", {}, call_endpoint(responses.source, "lineage", arguments)
            )
        paired = runs[: _MAX_RUNS_RELATED if run == runs[0] else _MAX_RUNS_PAIRED]
        others = paired if run in paired else runs[:1]
        yield from (("diff", {"other": other}) for other in others if other != run)


def _files(responses: Responses, run: str) -> Iterator[Request]:
    newest = {row["name"]: row for row in responses.get("artifacts", run=run) if row["stored"]}
    for name, save in newest.items():
        is_small = save["size_bytes"] <= _MAX_FILE_BYTES and save["n_files"] is None
        if is_small and not _holds_a_secret(responses.source, run, name, save["sha256"]):
            yield "file", {"run": run, "name": name, "sha256": save["sha256"]}


def _holds_a_secret(source: StoreSource, run: str, name: str, sha256: str) -> bool:
    view = source.run(run).view
    try:
        return view.artifact_path(name, sha256=sha256, in_store=True, redacted=True).name != sha256
    except NotFoundError:
        return True
    except StoreError:
        return False  # the request for the file reports the damage


def _file(source: StoreSource, run: str, name: str, sha256: str) -> dict[str, str]:
    data = cast(Path, stored_copy(source, run, name, sha256)).read_bytes()  # never a directory
    return {"name": file_name(name), "base64": base64.b64encode(data).decode()}


def _other_axes(responses: Responses, run: str) -> Iterator[Request]:
    metrics = responses.metrics_of(run)
    axes: list[dict[str, Any]] = [{}, {"x": "time"}]
    if len(metrics) <= _MAX_AXES:
        axes += [{"x": metric} for metric in metrics]
    for axis, metric in itertools.product(axes, metrics):
        yield "series", {"metric": metric, **axis}
        if responses.get("series", run=run, metric=metric)["ranks"] > 1:
            yield "series", {"metric": metric, **axis, "apart": True}


def _every_step(responses: Responses, run: str) -> Iterator[Request]:
    yield from _frames(responses, run, 10_000)
    metric = responses.get("spikes", run=run)["metric"]
    if (
        metric
        and responses.get("outliers", run=run)["rows"]
        and is_small(responses.source.run(run))
    ):
        for line in responses.get("series", run=run, metric=metric)["lines"]:
            yield from (("batch", {"step": step}) for step in line["x"])


def _frames(responses: Responses, run: str, max_frames: int) -> Iterator[Request]:
    for media in responses.get("media", run=run):
        for index in reversed(evenly_spaced(media["count"], max_frames)):
            yield "frame", {"kind": media["kind"], "metric": media["metric"], "index": index}


def _add_group_means(responses: Responses, columns: dict[str, Any]) -> dict[str, list[list[str]]]:
    """Add the means of groups for the report's charts, and return the groupings that it can offer.

    A report cannot hold a mean for every choice of runs, so a group in it has all of its runs. A
    grouping is offered if its means by step fit. Those on other axes follow while there is room.
    """
    max_bytes = min(responses.size_bytes + _MAX_BYTES_OF_GROUPS, MAX_BYTES)
    runs_with: dict[Metric, set[str]] = {}
    other_charts: dict[bytes, dict[str, Any]] = {}
    for endpoint, arguments in responses.requests:
        if endpoint == "series":
            chart = {name: value for name, value in arguments.items() if name != "run"}
            runs_with.setdefault(chart["metric"], set()).add(arguments["run"])
            if len(chart) > 1:
                other_charts[as_json(chart)] = chart
    by_step = [{"metric": metric} for metric in runs_with]

    def add(charts: Iterable[dict[str, Any]], groups: list[list[str]]) -> bool:
        for chart, group in itertools.product(charts, groups):
            if responses.size_bytes > max_bytes:
                return False
            runs = sorted(runs_with[chart["metric"]].intersection(group))
            # A group of one line is drawn as that line.
            if len(runs) > 1 or (runs and "apart" in chart):
                responses.get("group", runs=runs, **chart)
        return True

    offered = {key: groups for key, groups in _groupings(columns) if add(by_step, groups)}
    add(other_charts.values(), [group for groups in offered.values() for group in groups])
    return offered


def _groupings(columns: dict[str, Any]) -> Iterator[tuple[str, list[list[str]]]]:
    """Yield each column that runs can be grouped by, with the ids in each of its groups."""
    for key, values in columns.items():
        if key in _GROUPING_FIELDS or key.startswith("params."):
            groups: dict[bytes, list[str]] = {}
            for run, value in zip(columns["id"][:_MAX_RUNS_GROUPED], values, strict=False):
                groups.setdefault(as_json(value), []).append(run)
            yield key, list(groups.values())
